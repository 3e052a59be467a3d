"""What a rebuild makes of a history that today's code takes otherwise, and what it carries over."""

import pytest
from pydantic import BaseModel

from stateflows_es import Action, App, Event, Retry, StateMachine, Status, Target
from stateflows_es.model.topics import Topic
from stateflows_es.replay.rebuilding.consent import ChangedOutside
from stateflows_es.testing import TestHost
from tests.replay.support import DAY, HOUR, START, export, history, rebuilt


class Add(Event, name="rebuilt.Add"):
    n: int


class Follow(Event, name="rebuilt.Follow"):
    whom: str


class Level(Event, name="rebuilt.Level", retain=True):
    n: int


class Rang(Event, name="rebuilt.Rang"):
    what: str


class Sum(BaseModel):
    n: int = 0
    heard: list[int] = []


POT = StateMachine("Pot")
A, B = POT["a"], POT["b"]


def pots(factor=1, lasts=DAY, fails_on=13, tells=False, asks=False, **options):
    pot = StateMachine("Pot", data=Sum, **options)
    open_, closed = pot.state("Open", initial=True), pot.state("Closed")

    @open_.on(Add)
    async def add(ctx, event):
        assert event.n != fails_on
        ctx.data.n += factor * event.n
        ctx.publish(Level(n=ctx.data.n))
        if tells:
            ctx.send(pot["other"], Rang(what="added"))
        if asks:
            await ctx.run(int)
        if event.n == 7:
            ctx.schedule(Target(ctx.key), Rang(what="scheduled"), every=10 * HOUR)

    open_.on(Follow, do=lambda ctx, event: ctx.subscribe(pot[event.whom], Level))
    open_.on(Level, do=lambda ctx, event: ctx.data.heard.append(event.n))
    open_.on(Rang, do=lambda ctx, event: ctx.publish(event))
    open_.after(lasts, to=closed, do=lambda ctx: ctx.publish(Rang(what="closed")))
    return App("pots", [pot])


async def add(host, target, *numbers):
    return [(await host.client[target].send(Add(n=n), id=f"{n}")).status for n in numbers]


def rang(host):
    return sorted(each.what for each in host.published(Rang))


@pytest.mark.parametrize("partitions", [1, 5])
async def test_the_same_code_gives_the_same_deployment_which_emits_nothing_and_carries_on(partitions):
    async with TestHost(pots(), now=START) as old:
        await old.client[B].send(Follow(whom="a"))
        await add(old, A, 1, 7, 13)
        await old.advance(11 * HOUR)
        async with rebuilt(old, partitions=partitions) as new:
            assert await export(new) == await export(old)
            assert [await history(new, each) for each in (A, B)] == [await history(old, each) for each in (A, B)]
            assert [new._log.committed(each) for each in (Topic.NOTIFICATIONS, Topic.DEAD_LETTERS)] == [[], []]
            retained = [{each.key: each.value for each in host._log.committed(Topic.RETAINED)} for host in (old, new)]
            assert retained[0] == retained[1] != {}

            assert await add(new, A, 1, 2) == [Status.DUPLICATED, Status.CONSUMED]
            await new.client[POT["c"]].send(Follow(whom="a"))
            await new.advance(14 * HOUR)
            assert (new.data(B).heard, new.data(POT["c"]).heard) == ([1, 8, 10], [10])
            assert rang(new) == ["closed", "closed", "scheduled"]
            await new.advance(2 * DAY)
            assert await add(new, A, 1) == [Status.NOT_CONSUMED]


async def test_an_instance_goes_on_from_its_replayed_state():
    async with TestHost(pots(), now=START) as old:
        await add(old, A, 1, 7, 3)
        async with rebuilt(old, pots(factor=2)) as new:
            assert [turn["after"]["data"]["n"] for turn in await history(new, A)] == [2, 16, 22]
            await add(new, A, 4)
            await new.advance(10 * HOUR)
            assert (new.published(Level), rang(new)) == ([Level(n=30)], ["scheduled"])


async def test_a_timer_that_is_now_shorter_fires_where_it_would_have_and_its_info_follows():
    async with TestHost(pots(), now=START) as old:
        await add(old, A, 1)
        await old.advance(2 * HOUR)
        await add(old, A, 2)
        async with rebuilt(old, pots(lasts=HOUR), accept=True) as new:
            assert [(turn["time"][11:16], turn["status"], *turn["states"]) for turn in await history(new, A)] == [
                ("09:00", "Consumed", "Open"),
                ("10:00", "Consumed", "Closed"),
                ("11:00", "NotConsumed", "Closed"),
            ]
            infos = [each.value for each in new._log.committed(Topic.RETAINED) if each.key.endswith(b"Info")]
            assert b'"states":["Closed"]' in infos[-1]
            await new.advance(2 * DAY)
            assert rang(new) == []


async def test_a_timer_that_is_now_longer_is_pending_again():
    async with TestHost(pots(), now=START) as old:
        await add(old, A, 1)
        await old.advance(DAY)
        async with rebuilt(old, pots(lasts=2 * DAY)) as new:
            assert [(await export(new))[A.key][name] for name in ("states", "revision")] == [["Open"], 2]
            await new.advance(3 * DAY)
            assert rang(new) == ["closed"]


@pytest.mark.parametrize("changed", [{"tells": True}, {"asks": True}, {"fails_on": 2}], ids=str)
async def test_a_new_send_a_new_question_and_a_new_failure_each_need_consent(changed):
    async with TestHost(pots(), now=START) as old:
        await add(old, A, 1, 2)
        with pytest.raises(ChangedOutside, match=f"(?s){A}, revision .*--accept-changes"):
            async with rebuilt(old, pots(**changed)):
                pass
        if "asks" not in changed:
            async with rebuilt(old, pots(**changed), accept=True) as new:
                assert list(await export(new)) == [A.key]
                assert new.data(A).n == (3 if "tells" in changed else 1)


@pytest.mark.parametrize("factor", [1, 2])
async def test_an_event_that_failed_runs_once_with_the_mended_code_when_it_is_resumed(factor):
    options = {"on_failure": "hold", "retry": Retry(attempts=2)}
    async with TestHost(pots(**options), now=START) as old:
        for n in 1, 13, 2:
            await old.client[A].post(Add(n=n))
        await old.advance(HOUR)
        async with rebuilt(old, pots(factor, fails_on=None, **options)) as new:
            assert new.data(A).n == factor and (await new.client[A].status()).held
            await new.client[A].resume()
            await new.settle()
            assert [each.n for each in new.published(Level)] == [14 * factor, 16 * factor]


async def test_a_timer_that_failed_and_was_given_up_is_not_pending_in_an_instance_that_differs():
    def build(factor):
        pot = StateMachine("Pot", data=Sum)
        state = pot.state("Open", initial=True)
        state.on(Add, do=lambda ctx, event: setattr(ctx.data, "n", factor * event.n))
        state.after(HOUR, do=lambda ctx: 1 / 0)
        state.every(2 * HOUR, do=lambda ctx: 1 / 0)
        return App("pots", [pot])

    async with TestHost(build(1), now=START) as old:
        await add(old, A, 1)
        await old.advance(3 * HOUR)
        async with rebuilt(old, build(2)) as new:
            await new.advance(HOUR)
            assert [letter.data["name"] for letter in new.dead_letters()] == ["Open.every"]


async def test_a_held_caller_gets_the_first_answer_of_its_call_in_the_new_deployment():
    def build(is_mended):
        caller, counter = Action("Caller", on_failure="hold"), Action("Counter", data=Sum)
        counter.run(lambda ctx, event: setattr(ctx.data, "n", ctx.data.n + event.n))

        @caller.run
        async def call(ctx, event):
            await ctx.call(counter["1"], event)
            assert is_mended

        return App("calls", [caller, counter])

    caller, counter = Action("Caller")["1"], Action("Counter")["1"]
    async with TestHost(build(False), now=START) as old:
        await old.client[caller].post(Add(n=5))
        async with rebuilt(old, build(True)) as new:
            await new.client[caller].resume()
            await new.settle()
            assert (new.data(counter).n, (await new.client[caller].status()).held) == (5, None)
