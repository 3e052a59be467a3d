"""Deferred events, and their release."""

import asyncio

import pytest

from stateflows_es import Event, Status
from tests.behaviors.support import Back, Go, Sketch, Stray, boom, bump, cause, no


class Job(Event):
    n: int = 0


def waiting(text="A* B"):
    """A defers jobs until `Go`, and B notes each."""
    chart = Sketch(text)
    chart.A.defer(Job)
    chart.A.on(Go, to=chart.B)
    chart.B.on(Job, do=lambda ctx, job: chart.note(f"job{job.n}")())
    return chart


def dropped(outcome):
    return [(item.envelope.type, item.status, str(item.reason)) for item in outcome.dropped]


def test_sm_24_sm_25_example_a_deferred_event_runs_once_its_state_is_left():
    chart = Sketch("A* B C")
    chart.A.defer(Back)
    chart.A.on(Go, to=chart.B)
    chart.B.on(Back, to=chart.C)
    subject = chart.started()
    assert (subject.send(Back()).status, chart.trace(), subject.deferred) == (Status.DEFERRED, "", "Back")
    assert (subject.send(Go()).status, chart.trace(), subject.deferred) == (Status.CONSUMED, "-A +B -B +C", "")


def test_sm_24_an_event_is_queued_with_its_id_and_headers():
    chart, seen = waiting(), []
    chart.B.amend(Job, do=lambda ctx, job: seen.append((ctx.event_id, dict(ctx.headers), ctx.event, ctx.trigger)))
    subject = chart.started()
    subject.send(Job(n=7), id="job-7", attributes={"shift": "night"})
    subject.send(Go(), id="go")
    assert seen == [("job-7", {"shift": "night"}, Job(n=7), Job(n=7))]


def test_b_27_sm_24_a_deferred_event_leaves_a_receipt_and_its_release_is_no_duplicate():
    chart = waiting()
    subject = chart.started()
    assert [subject.send(Job(), id="job").status for _ in range(2)] == [Status.DEFERRED, Status.DUPLICATED]
    subject.send(Go())
    assert chart.trace() == "-A +B job0"


def test_sm_24_deferral_beats_every_transition_even_an_inner_states_or_another_regions():
    chart = Sketch("O*(P*(A* B) | C* D)")
    chart.P.defer(Go)
    chart.A.on(Go, to=chart.B)
    chart.C.on(Go, to=chart.D)
    assert (chart.started().send(Go()).status, chart.trace()) == (Status.DEFERRED, "")


def test_sm_24_only_the_exact_type_is_deferred():
    class Urgent(Job): ...

    assert waiting().started().send(Urgent()).status is Status.NOT_CONSUMED


def test_sm_24_a_deferral_whose_guard_refuses_lets_the_event_through():
    chart = Sketch("A* B")
    chart.A.defer(Job, when=[lambda ctx, job: job.n > 0, lambda ctx, job: job.n < 9])
    chart.A.on(Job)
    subject = chart.started()
    assert [subject.send(Job(n=n)).status for n in (0, 1, 9)] == [Status.CONSUMED, Status.DEFERRED, Status.CONSUMED]


def test_sm_5_sm_24_an_event_that_starts_the_instance_may_be_deferred():
    subject = waiting().subject()
    assert (subject.send(Job()).status, subject.states, subject.deferred) == (Status.DEFERRED, "A", "Job")


def test_sm_10_a_deferred_event_ends_there():
    chart = Sketch("A* B")
    chart.A.defer(Job, when=chart.note("defer?", True))
    chart.A.default(to=chart.B, when=chart.note("default?", False))
    subject = chart.started()
    subject.send(Job())
    subject.send(Job())
    assert chart.trace() == "defer? defer?"


def test_sm_25_events_are_released_oldest_first_each_with_its_default_transitions():
    chart = Sketch("A* B Busy")
    chart.A.defer(Job)
    chart.A.on(Go, to=chart.B)
    chart.B.on(Job, to=chart.Busy, do=lambda ctx, job: chart.note(f"job{job.n}")())
    chart.Busy.default(to=chart.B)
    subject = chart.started()
    for event in Job(n=1), Job(n=2), Go():
        subject.send(event)
    assert chart.trace() == "-A +B -B job1 +Busy -Busy +B -B job2 +Busy -Busy +B"


def test_sm_25_guards_run_again_and_each_release_rescans_from_the_oldest():
    chart = Sketch("A*")
    chart.A.defer(Job, when=lambda ctx, job: job.n != ctx.data.n)
    chart.A.on(Job, do=[bump, lambda ctx, job: chart.note(f"job{job.n}")()])
    subject = chart.started()
    for n in 2, 5, 3, 1, 0:
        subject.send(Job(n=n))
    assert (chart.trace(), subject.deferred) == ("job0 job1 job2 job3", "Job")


def test_sm_25_the_rescan_finds_an_older_event_that_a_release_has_freed():
    chart = Sketch("A* B C")
    chart.A.defer(Job)
    chart.A.defer(Back)
    chart.A.on(Go, to=chart.B)
    chart.B.defer(Job)
    chart.B.on(Back, to=chart.C)
    chart.C.on(Job, do=chart.note("job"))
    chart.C.on(Back, do=chart.note("back"))
    subject = chart.started()
    for event in Job(), Back(), Back(), Go():
        subject.send(event)
    assert chart.trace() == "-A +B -B +C job back"


def test_sm_25_an_event_that_fires_nothing_still_releases_and_its_status_stands():
    chart = Sketch("A*")
    subject_started = []
    chart.A.defer(Job, when=lambda ctx, job: ctx.now.timestamp() * 1000 <= subject_started[0])
    chart.A.on(Job, do=chart.note("job"))
    subject = chart.started()
    subject_started.append(subject.now)
    assert subject.send(Job()).status is Status.DEFERRED
    subject.now += 1
    assert (subject.send(Stray()).status, chart.trace()) == (Status.NOT_CONSUMED, "job")


def test_sm_25_a_released_event_that_nothing_consumes_is_dropped():
    chart = waiting()
    chart.B.amend(Job, when=no)
    subject = chart.started()
    subject.send(Job())
    outcome = subject.send(Go())
    assert (outcome.status, subject.deferred) == (Status.CONSUMED, "")
    assert dropped(outcome) == [("Job", Status.NOT_CONSUMED, "no transition took the event once it was released")]


def test_sm_25_a_released_event_that_fails_rolls_back_everything_queue_included():
    chart = waiting()
    chart.B.amend(Job, do=lambda ctx, job: job.n and boom())
    subject = chart.started()
    subject.send(Job(n=0))
    subject.send(Job(n=1))
    assert (subject.send(Go()).status, subject.states, subject.deferred) == (Status.FAILED, "A", "Job Job")


def test_sm_13_sm_25_a_loop_that_a_released_event_starts_fails_the_outer_event_at_the_step_limit():
    chart = Sketch("A* B Spin")
    chart.A.defer(Job)
    chart.A.on(Go, to=chart.B)
    chart.B.on(Job, to=chart.Spin)
    chart.Spin.default(to=chart.Spin)
    subject = chart.started()
    subject.send(Job())
    assert ("after 1000 rounds" in cause(subject.send(Go())), subject.states, subject.deferred) == (True, "A", "Job")


def test_sm_25_a_queue_longer_than_the_step_limit_is_no_loop():
    chart = Sketch("A* B", max_default_rounds=2)
    chart.A.defer(Job)
    chart.A.on(Go, to=chart.B)
    chart.B.on(Job, do=bump)
    subject = chart.started()
    for _ in range(50):
        subject.send(Job())
    assert (subject.send(Go()).status, subject.data) == (Status.CONSUMED, {"n": 50})


async def test_sm_25_a_long_release_lets_other_work_run():
    chart = Sketch("A*")
    chart.A.defer(Job, when=lambda ctx, job: job.n != ctx.data.n)
    chart.A.on(Job, do=[bump, chart.note("job")])
    subject = chart.started()
    for n in range(100, 0, -1):
        subject.send(Job(n=n))
    asyncio.get_running_loop().call_soon(chart.note("other"))
    await subject.run(Job(n=0))
    trace = chart.trace().split()
    assert (trace.count("job"), trace.index("other") < 100) == (101, True)


def test_b_28_sm_25_an_expired_deferred_event_never_runs():
    chart = waiting()
    subject = chart.started()
    subject.send(Job(n=1), ttl_ms=1000)
    subject.send(Job(n=2), ttl_ms=1001)
    subject.now += 1000
    ((_, status, reason),) = dropped(subject.send(Go()))
    assert (chart.trace(), status, "expired" in reason) == ("-A +B job2", Status.INVALID, True)


@pytest.mark.parametrize("ending", [Back(), "Finalize", "Reset"], ids=str)
def test_sm_8_sm_9_events_still_deferred_at_the_end_are_dropped(ending):
    chart = waiting("A* B End.")
    chart.A.on(Back, to=chart.End)
    subject = chart.started()
    subject.send(Job())
    ((name, status, reason),) = dropped(subject.send(ending))
    assert (name, status, "still deferred" in reason, subject.deferred) == ("Job", Status.NOT_CONSUMED, True, "")


def test_sm_25_release_stops_when_a_released_event_ends_the_instance():
    chart = waiting("A* B End.")
    chart.A.defer(Back)
    chart.B.on(Back, to=chart.End)
    subject = chart.started()
    for event in Job(n=1), Back(), Job(n=2):
        subject.send(event)
    assert [name for name, _, _ in dropped(subject.send(Go()))] == ["Job"]
    assert chart.trace() == "-A +B job1 -B finalizer"


@pytest.mark.parametrize("keeps_the_type", [True, False])
def test_sm_25_a_deferred_event_that_new_code_cannot_read_is_dropped_as_invalid(keeps_the_type):
    class Task(Event): ...

    class StricterTask(Event, name="Task"):
        owner: str

    old, new = Sketch("A* B"), Sketch("A* B")
    old.A.defer(Task)
    new.A.on(Go, to=new.B)
    new.B.on(StricterTask if keeps_the_type else Back, do=boom)
    subject = old.started()
    subject.send(Task())
    subject.deploy(new.machine)
    outcome = subject.send(Go())
    assert (outcome.status, [status for _, status, _ in dropped(outcome)]) == (Status.CONSUMED, [Status.INVALID])
