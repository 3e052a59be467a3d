"""A turn that fails leaves nothing behind but its revision."""

import asyncio
import sys

import pytest
from msgspec.structs import replace

from stateflows_es import Event, Status
from stateflows_es.model.outcome import Instance
from tests.behaviors.support import Back, Count, Go, Sketch, boom, bump, cause, handling, published, yes


class Note(Event):
    text: str


def busy_chart(failing):
    """Runs every kind of handler on `Go`. Each changes something, and the named one then raises."""
    chart = Sketch("A* Top(B* Inner.) End.", state_data=Count)

    def handler(role):
        def run(ctx, *_):
            bump(ctx)
            ctx.publish(Note(text=role))
            if role == "guard":
                ctx.data_of(chart.A).n += 1
            return boom() if role == failing else True

        return run

    chart.A.on(Go, to=chart.Top, when=handler("guard"), do=handler("effect"))
    chart.A.on_exit(handler("exit"))
    chart.Top.on_entry(handler("entry"))
    chart.Top.on_init(handler("init hook"))
    chart.B.default(to=chart.Inner, when=handler("default guard"), do=handler("default effect"))
    chart.Top.on_finalize(handler("finalize hook"))
    chart.Top.default(to=chart.End, when=chart.Top.completed)
    chart.machine.on_finalize(handler("finalizer"))
    return chart


ROLES = [
    "guard",
    "exit",
    "effect",
    "entry",
    "init hook",
    "default guard",
    "default effect",
    "finalize hook",
    "finalizer",
]


def test_b_18_b_30_sm_4_a_turn_yields_all_of_its_work_at_once_with_publications_in_order():
    subject = busy_chart(failing=None).started()
    outcome = subject.send(Go())
    assert published(outcome) == [("Note", {"text": role}) for role in ROLES]
    assert (outcome.revision, subject.states, subject.data) == (2, "End", {"n": len(ROLES)})


@pytest.mark.parametrize("role", ROLES)
def test_b_19_b_30_sm_28_an_exception_in_any_handler_discards_the_whole_turn(role):
    subject = busy_chart(failing=role).started()
    before = subject.stored
    outcome = subject.send(Go())
    assert (outcome.status, cause(outcome)) == (Status.FAILED, "RuntimeError: boom")
    assert (published(outcome), outcome.info, list(outcome.transitions)) == ([], None, [])
    assert subject.stored == replace(before, revision=2)
    assert before.state_data == {}


def test_b_19_sm_28_a_failure_undoes_an_implicit_start():
    subject = busy_chart(failing="effect").subject()
    assert (subject.send(Go()).status, subject.stored) == (Status.FAILED, Instance(revision=1))


def test_sm_28_an_initializer_that_raises_starts_nothing():
    chart = Sketch("A*")
    chart.machine.initializer(Go, do=boom)
    subject = chart.subject()
    assert (subject.send(Go()).status, subject.stored) == (Status.FAILED, Instance(revision=1))


def test_sm_28_a_failed_finalize_leaves_the_instance_running():
    subject = busy_chart(failing="finalizer").started()
    assert (subject.send("Finalize").status, subject.states) == (Status.FAILED, "A")
    assert subject.stored.lifecycle == "Initialized"


def test_sm_28_example_after_a_failed_entry_the_next_event_meets_the_old_state():
    chart = Sketch("A* B C")
    chart.B.on_entry(boom)
    chart.A.on(Go, to=chart.B, do=bump)
    chart.A.on(Back, to=chart.C, when=yes)
    subject = chart.started()
    assert (subject.send(Go()).status, chart.trace(), subject.states) == (Status.FAILED, "-A +B", "A")
    assert (subject.send(Back()).status, chart.trace(), subject.data) == (Status.CONSUMED, "-A +C", {"n": 0})


def test_b_19_the_traceback_shows_the_handlers_line():
    assert 'raise RuntimeError("boom")' in handling(Go, boom).send(Go()).traceback


def test_b_19_sys_exit_fails_the_turn_and_not_the_worker():
    outcome = handling(Go, lambda ctx, event: sys.exit(3)).send(Go())
    assert (outcome.status, cause(outcome)) == (Status.FAILED, "SystemExit: 3")


@pytest.mark.parametrize(
    "error", [asyncio.CancelledError(), StopIteration(), RecursionError(), ValueError("\ud800" * 9999)]
)
def test_b_19_unusual_exceptions_fail_the_turn_with_a_cause_that_fits_a_record(error):
    def handler(ctx, event):
        raise error

    outcome = handling(Go, handler).send(Go())
    assert outcome.status is Status.FAILED
    assert type(error).__name__ in cause(outcome)
    assert len(cause(outcome).encode()) <= 1000


def test_ctrl_c_is_not_taken_for_a_failure_of_the_event():
    def interrupted(ctx, event):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        handling(Go, interrupted).send(Go())


def test_an_instance_in_a_state_that_was_removed_fails_by_name_and_is_kept():
    subject = Sketch("Old*").started()
    subject.deploy(Sketch("New*").machine)
    outcome = subject.send(Go())
    assert (outcome.status, subject.states) == (Status.FAILED, "Old")
    assert "the state Old, which version 1 no longer has" in cause(outcome)
