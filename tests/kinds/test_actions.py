"""Actions on the test host (AN-1 to AN-11)."""

from stateflows_es import Action, App, Context, Event, Retry, Status
from stateflows_es.testing import TestHost
from tests.hosted.support import START, Note, Noted, Notes, letters, note, stored, texts, turns


def host_of(*behaviors, **options):
    return TestHost(App("acts", behaviors), **{"now": START, "partitions": 1} | options)


def scribe(**options):
    action = Action("Scribe", data=Notes, **options)

    @action.run
    def body(ctx: Context[Notes], event: Event) -> None:
        note(ctx, getattr(event, "text", type(event).__name__))

    return action


async def test_an6_a_stateful_action_keeps_its_data_and_deduplicates():
    action = scribe()
    async with host_of(action) as host:
        handle = host.client[action["1"]]
        assert (await handle.send(Note(text="a"), id="a")).status is Status.CONSUMED
        await host.restart()
        assert (await handle.send(Note(text="a"), id="a")).status is Status.DUPLICATED
        await handle.send(Note(text="b"))
        assert host.data(action["1"]).texts == ["a", "b"]
        assert (await handle.status()).status == "Initialized"


async def test_an7_a_stateless_action_is_journaled_and_stores_nothing():
    action = scribe(stateless=True)
    async with host_of(action) as host:
        for _ in range(2):
            assert (await host.client[action["1"]].send(Note(text="a"), id="a")).status is Status.CONSUMED
            await host.restart()
        assert texts(host) == ["a", "a"]
        assert [turn["status"] for turn in turns(host)] == ["Consumed", "Consumed"]
        assert stored(host) == set()


async def test_on_failure_is_a_turn_of_its_own_after_the_last_attempt():
    for stateless in (False, True):
        action = Action("Mail", data=Notes, stateless=stateless, retry=Retry(attempts=3))

        @action.run
        async def body(ctx: Context[Notes], event: Note) -> None:
            note(ctx, "lost")
            raise ConnectionError("down")

        @action.on_failure
        def give_up(ctx: Context[Notes], event: Note, error: Exception) -> None:
            note(ctx, f"{event.text} {error!r} {ctx.data.texts}")

        async with host_of(action) as host:
            assert (await host.client[action["1"]].send(Note(text="a"))).status is Status.FAILED
            assert [noted.text for noted in host.published(Noted)] == ["a ConnectionError('down') []"]
            assert [turn["status"] for turn in turns(host)] == ["Failed"] * 3 + ["Consumed"]
            assert letters(host) == [("Note", "Failed")]
            assert stored(host) == (set() if stateless else {"instance"})
