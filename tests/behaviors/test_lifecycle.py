"""Starting, finalizing and resetting an instance."""

import json

import pytest

from stateflows_es import Event, Status
from stateflows_es.model.outcome import Instance
from tests.behaviors.support import Back, Count, Go, Sketch, Stray, Subject, bump, cause


class Open(Event):
    n: int = 0


class Peek(Event, implicit_initialization=False): ...


def two_states(**options):
    chart = Sketch("A* B", **options)
    chart.A.on(Go, to=chart.B, do=bump)
    return chart


def test_b_11_sm_4_an_instance_passes_through_three_stages():
    subject = two_states().subject()
    stages = [subject.info()["status"]]
    for event in ("Initialize", "Finalize", "Reset"):
        subject.send(event)
        stages.append(subject.info()["status"])
    assert stages == ["NotInitialized", "Initialized", "Finalized", "NotInitialized"]


def test_sm_5_a_start_runs_the_initializer_then_entries_then_defaults():
    chart = Sketch("Top*(A* B)")
    chart.machine.initializer(do=chart.note("initializer", True))
    chart.A.default(to=chart.B)
    assert chart.subject().send("Initialize").status is Status.INITIALIZED
    assert chart.trace() == "initializer +Top init:Top +A -A +B"


def test_b_12_sm_5_an_event_with_an_initializer_starts_the_instance_and_is_not_dispatched():
    chart = two_states()
    chart.machine.initializer(Open, do=lambda event: Count(n=event.n))
    chart.machine.initializer(do=chart.note("default initializer", True))
    chart.A.on(Open, to=chart.B)
    subject = chart.subject()
    assert subject.send(Open(n=7)).status is Status.INITIALIZED
    assert (chart.trace(), subject.data) == ("+A", {"n": 7})
    assert (subject.send(Open(n=8)).status, subject.states, subject.data) == (Status.CONSUMED, "B", {"n": 7})


@pytest.mark.parametrize("answer", [False, None])
@pytest.mark.parametrize("event", [Open(), "Initialize", Go()])
def test_b_12_sm_5_an_initializer_may_decline(event, answer):
    chart = two_states()
    chart.machine.initializer(Open, do=lambda event: answer)
    chart.machine.initializer(do=lambda: answer)
    subject = chart.subject()
    assert subject.send(event).status is Status.NOT_INITIALIZED
    assert (chart.trace(), subject.stored) == ("", Instance(revision=1))


def test_b_12_an_initializer_without_a_function_starts_with_the_default_data():
    chart = two_states()
    chart.machine.initializer(Open)
    subject = chart.subject()
    assert (subject.send(Open(n=7)).status, subject.data) == (Status.INITIALIZED, {"n": 0})


def test_b_12_an_initializer_that_returns_something_else_fails_the_turn():
    chart = two_states()
    chart.machine.initializer(Open, do=lambda event: {"n": 1})
    outcome = chart.subject().send(Open())
    assert outcome.status is Status.FAILED
    assert "an initializer returns Count, True, False or None" in cause(outcome)


def test_b_13_sm_5_any_other_event_starts_the_instance_and_is_then_handled():
    chart = two_states()
    subject = chart.subject()
    outcome = subject.send(Go())
    assert (outcome.status, outcome.revision, chart.trace()) == (Status.CONSUMED, 1, "+A -A +B")


def test_b_13_the_default_initializer_serves_an_implicit_start():
    chart = two_states()
    chart.machine.initializer(Open)
    chart.machine.initializer(do=lambda: Count(n=10))
    subject = chart.subject()
    assert (subject.send(Go()).status, subject.data) == (Status.CONSUMED, {"n": 11})


def test_b_13_an_implicit_start_stands_when_the_event_is_not_consumed():
    subject = two_states().subject()
    assert (subject.send(Stray()).status, subject.states) == (Status.NOT_CONSUMED, "A")


@pytest.mark.parametrize("event", [Go(), Stray(), "Initialize"])
def test_b_13_sm_5_a_machine_with_only_typed_initializers_rejects_other_events(event):
    chart = two_states()
    chart.machine.initializer(Open)
    subject = chart.subject()
    outcome = subject.send(event)
    assert (outcome.status, subject.stored) == (Status.REJECTED, Instance(revision=1))
    assert cause(outcome).endswith("did not initialize the instance")


@pytest.mark.parametrize("typed_only", [False, True])
@pytest.mark.parametrize(("event", "flags"), [(Peek(), ()), (Go(), ["NoImplicitInitialization"])])
def test_b_8_b_13_sm_5_no_implicit_initialization_as_a_marker_or_a_flag(event, flags, typed_only):
    chart = two_states()
    chart.A.on(Peek)
    chart.machine.initializer(Open if typed_only else None)
    subject = chart.subject()
    assert (subject.send(event, flags=flags).status, chart.trace()) == (Status.NOT_INITIALIZED, "")
    subject.send(Open() if typed_only else "Initialize")
    assert subject.send(event, flags=flags).status is Status.CONSUMED


def test_sm_5_an_events_own_initializer_comes_before_its_marker():
    chart = two_states()
    chart.machine.initializer(Peek)
    assert chart.subject().send(Peek()).status is Status.INITIALIZED


@pytest.mark.parametrize("event", ["Finalize", "Reset"])
def test_b_15_b_24_sm_5_finalize_and_reset_are_rejected_before_the_start(event):
    chart = two_states()
    subject = chart.subject()
    assert subject.send(event).status is Status.REJECTED
    assert (chart.trace(), subject.stored) == ("", Instance(revision=1))


@pytest.mark.parametrize("before", [Go(), "Finalize"])
def test_b_12_sm_6_a_second_initialize_changes_nothing_and_says_why(before):
    chart = two_states()
    subject = chart.started()
    subject.send(before)
    chart.trace()
    states, data = subject.states, subject.data
    outcome = subject.send("Initialize")
    assert (outcome.status, chart.trace(), subject.states, subject.data) == (Status.NOT_INITIALIZED, "", states, data)
    assert "already" in cause(outcome)


def test_sm_8_a_root_final_state_runs_the_finalizer_and_stays_active():
    chart = Sketch("Top*(A*) End.")
    chart.A.on(Go, to=chart.End, do=chart.note("effect"))
    chart.machine.on_finalize(bump)
    subject = chart.started()
    assert (subject.send(Go()).status, chart.trace()) == (Status.CONSUMED, "-A -Top effect finalizer")
    assert (subject.stored.lifecycle, subject.states, subject.data) == ("Finalized", "End", {"n": 1})


def test_sm_8_an_implicit_start_may_run_to_the_end_before_the_event_is_dispatched():
    chart = Sketch("A* End.")
    chart.A.default(to=chart.End)
    chart.A.on(Go, do=bump)
    subject = chart.subject()
    assert (subject.send(Go()).status, chart.trace()) == (Status.NOT_CONSUMED, "+A -A finalizer")
    assert (subject.stored.lifecycle, subject.data) == ("Finalized", {"n": 0})


def test_b_14_sm_8_finalize_exits_every_state_and_keeps_the_data():
    chart = two_states()
    subject = chart.subject()
    subject.send(Go())
    chart.trace()
    assert (subject.send("Finalize", b'{"mode": "Queued"}').status, chart.trace()) == (Status.CONSUMED, "-B finalizer")
    assert (subject.stored.lifecycle, subject.states, subject.data) == ("Finalized", "", {"n": 1})


@pytest.mark.parametrize("ending", [Back(), "Finalize"])
def test_b_14_sm_8_a_finalized_instance_serves_only_status_and_reset(ending):
    chart = Sketch("A* End.")
    chart.A.on(Back, to=chart.End)
    chart.A.on(Go, do=chart.note("effect"))
    subject = chart.started()
    subject.send(ending)
    chart.trace()
    assert [subject.send(event).status for event in (Go(), "Finalize")] == [Status.NOT_CONSUMED] * 2
    assert (chart.trace(), subject.info()["status"]) == ("", "Finalized")
    assert subject.send("Reset").status is Status.CONSUMED


def test_b_15_sm_9_reset_clears_everything_but_the_revision_and_runs_no_actions():
    chart = two_states(state_data=Count)
    chart.B.on_entry(lambda ctx: ctx.data_of(chart.B))
    subject = chart.subject()
    subject.send(Go())
    chart.trace()
    assert (subject.send("Reset").status, chart.trace(), subject.stored) == (Status.CONSUMED, "", Instance(revision=2))
    assert (subject.send(Go()).revision, subject.data) == (3, {"n": 1})


@pytest.mark.parametrize(
    ("reset", "version"),
    [
        ({}, 2),
        ({"mode": "Full"}, 2),
        ({"mode": "KeepSubscriptions"}, 2),
        ({"mode": "KeepVersionAndSubscriptions"}, 1),
    ],
)
def test_b_15_sm_9_the_mode_decides_the_version_of_the_next_start(reset, version):
    old, new = Sketch("V1*"), Sketch("V2*", version=2)
    subject = old.started()
    subject.deploy(old.machine, new.machine)
    assert subject.info()["version"] == 1
    subject.send("Reset", json.dumps(reset).encode())
    subject.send("Initialize")
    assert (subject.stored.version, subject.states) == (version, f"V{version}")


def test_b_15_an_unknown_mode_is_invalid():
    subject = two_states().started()
    assert (subject.send("Reset", b'{"mode": "Soft"}').status, subject.states) == (Status.INVALID, "A")


def test_b_8_forced_reset_runs_the_event_on_a_blank_instance():
    chart = two_states()
    subject = chart.subject()
    subject.send(Go(), id="first")
    chart.trace()
    outcome = subject.send(Go(), flags=["ForcedReset"])
    assert (outcome.status, outcome.revision, chart.trace(), subject.data) == (Status.CONSUMED, 2, "+A -A +B", {"n": 1})
    assert subject.send(Go(), id="first", flags=["ForcedReset"]).status is Status.DUPLICATED


def test_b_8_forced_reset_starts_on_the_newest_version():
    old, new = Sketch("V1*"), Sketch("V2*", version=2)
    subject = old.started()
    subject.deploy(old.machine, new.machine)
    assert json.loads(subject.send("StateMachineInfoRequest", flags=["ForcedReset"]).response)["states"] == ["V1"]
    assert subject.send("Initialize", flags=["ForcedReset"]).status is Status.INITIALIZED
    assert (subject.stored.version, subject.states) == (2, "V2")


def test_b_8_a_forced_reset_that_does_not_start_keeps_the_instance():
    chart = two_states()
    chart.machine.initializer(Open)
    subject = Subject(chart.machine)
    subject.send(Open())
    assert (subject.send(Go(), flags=["ForcedReset"]).status, subject.states) == (Status.REJECTED, "A")
