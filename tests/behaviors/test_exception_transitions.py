"""An exception that fails an event comes back to the instance as an event of its own."""

import pytest

from stateflows_es import App, Status
from stateflows_es.testing import TestHost
from tests.behaviors.support import Go, Sketch, bump, no


class Declined(Exception): ...


class Stolen(Declined): ...


def raising(error):
    def handler(*_):
        raise error

    return handler


async def fail(chart, *, start=True, **sending):
    """Sends `Go`, which must fail. Returns the states afterwards and the types of the dead letters."""
    async with TestHost(App("test", [chart.machine])) as host:
        handle = host.client[chart.machine["1"]]
        if start:
            await handle.initialize()
        chart.trace()
        assert (await handle.send(Go(), **sending)).status is Status.FAILED
        await host.settle()
        return " ".join((await handle.status()).states), [letter.type for letter in host.dead_letters()]


async def test_sm_28_sm_29_example_an_entry_raises_and_the_exception_meets_the_rolled_back_state():
    chart = Sketch("A* B C")
    chart.A.on(Go, to=chart.B)
    chart.B.on_entry(raising(Declined()))
    chart.A.on(Declined, to=chart.C)
    assert await fail(chart) == ("C", ["Go"])
    assert chart.trace() == "-A +B" + " -A +C"


@pytest.mark.parametrize(("error", "state"), [(Stolen(), "B"), (Declined(), "C"), (ValueError(), "A")], ids=repr)
async def test_sm_3_sm_29_an_exception_trigger_matches_subclasses_and_the_first_match_wins(error, state):
    chart = Sketch("A* B C D")
    chart.A.on(Go, do=raising(error))
    chart.A.on(Stolen, to=chart.B)
    chart.A.on(Declined, to=chart.C)
    assert (await fail(chart))[0] == state


async def test_sm_29_handlers_get_the_live_exception_the_headers_and_none_of_the_failed_changes():
    chart, error, seen = Sketch("P*(A*)"), Stolen("card 42"), []
    chart.A.on(Go, do=[bump, raising(error)])
    chart.A.on(Declined, when=lambda ctx, caught: seen.append(caught))
    chart.P.on(Exception, do=lambda ctx, caught: seen.append((caught, dict(ctx.headers), ctx.data.n)))
    await fail(chart, headers={"shift": "night"})
    assert seen == [error, (error, {"shift": "night"}, 0)]


async def test_sm_3_sm_29_an_else_covers_the_exceptions_that_a_guarded_base_class_refuses():
    chart = Sketch("A* B C")
    chart.A.on(Go, do=raising(Stolen()))
    chart.A.on(Stolen, to=chart.C, otherwise=True)
    chart.A.on(Declined, to=chart.B, when=no)
    assert (await fail(chart))[0] == "C"


async def test_sm_29_a_failure_of_the_exceptions_own_event_sends_no_further_one():
    chart = Sketch("A*")
    chart.A.on(Go, do=raising(Declined()))
    chart.A.on(Declined, do=[chart.note("caught"), raising(Declined())])
    assert (await fail(chart))[0] == "A"
    assert chart.trace() == "caught"


@pytest.mark.parametrize(("handled", "state"), [(True, "A"), (False, "B")])
async def test_sm_29_a_handler_that_returns_true_keeps_the_exception_from_the_instance(handled, state):
    chart = Sketch("A* B")
    chart.A.on(Go, do=raising(Declined()))
    chart.A.on(Declined, to=chart.B)
    chart.machine.on_exception(lambda ctx, error: handled)
    assert (await fail(chart))[0] == state


async def test_sm_5_sm_29_an_exception_never_starts_an_instance():
    chart = Sketch("A* B")
    chart.A.on(Go, do=raising(Declined()))
    chart.A.on(Declined, to=chart.B)
    assert (await fail(chart, start=False))[0] == ""
