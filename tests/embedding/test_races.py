"""Messages of an earlier entry, children that are paused, and records that pretend."""

import asyncio
import json
import random

import pytest

from stateflows_es import Action, ChildFinalized, Event, Retry, StateMachine, Target
from stateflows_es.model.entries import Errand, Question
from stateflows_es.model.events import Finalize, Initialize, Reset
from stateflows_es.model.topics import Topic
from stateflows_es.runtime import instances
from stateflows_es.wire.stored import decode_instance
from tests.embedding.support import (
    Act,
    Again,
    Leave,
    Pack,
    Risk,
    Scan,
    Seal,
    Shop,
    Traced,
    hosting,
    send,
    stage_of,
    states,
    trace,
    tracing,
)
from tests.hosted.support import DAY, HOUR, SECOND, letters, stored
from tests.support.waiting import until


class Parcel(Event, name="Numbered parcel"):
    number: int
    taker: str


async def behind_a_busy_child(shop, host, *events):
    await send(host, shop.one, Pack())
    await shop.stall(host)
    for event in events:
        await host.client[shop.one].send(event)
    shop.gate.set()
    await host.settle()


async def test_the_end_of_an_earlier_entrys_child_does_not_end_a_later_entry():
    shop = Shop(on_unhandled="dead-letter")
    async with shop.host() as host:
        await behind_a_busy_child(shop, host, Seal(), Again())
        assert (await states(host, shop.one), await states(host, shop.child)) == (["Packing"], ["Open"])
        assert (trace(host), letters(host)) == (["+Open", "-Open", "+Open"], [])


@pytest.mark.parametrize("move", [Again(), Leave(), Reset(), Finalize()], ids=lambda event: type(event).__name__)
async def test_an_event_that_bubbles_after_its_entry_has_ended_is_dead_lettered_and_holds_nothing(move):
    shop = Shop(on_failure="hold")
    async with shop.host() as host:
        await behind_a_busy_child(shop, host, Scan(ok=False), move)
        [letter] = host.dead_letters()
        assert (letter.key, letter.type, letter.data, letter.held) == (shop.one.key, "Scan", {"ok": False}, False)
        assert letter.error == "its child did not take the event, but the instance had left Packing by then"
        assert trace(host, shop.one) == []


async def test_entries_are_told_apart_even_if_one_event_id_makes_them_both():
    shop = Shop()
    again = '{"type": "Again", "id": "same", "flags": "NoDeduplication"}'
    async with shop.host() as host:
        await send(host, shop.one, Pack())
        await host.post_raw(shop.one.key, again)
        await shop.stall(host)
        await host.client[shop.one].send(Seal())
        await host.post_raw(shop.one.key, again)
        assert await states(host, shop.one) == ["Packing"]
        shop.gate.set()
        await host.settle()
        assert await states(host, shop.one) == ["Packing"]


async def test_what_a_child_sends_itself_stays_within_its_entry():
    shop = Shop()
    shop.act = lambda ctx: ctx.send(shop.child, Scan())
    async with shop.host() as host:
        await behind_a_busy_child(shop, host, Act(), Again())
        assert trace(host) == ["+Open", "-Open", "+Open"]
        await send(host, shop.one, Act())
        assert trace(host)[3:] == ["scan"]


async def test_the_timers_of_an_earlier_entry_do_not_fire():
    shop = Shop()
    shop.open.after(2 * HOUR, do=tracing("due"))
    async with shop.host() as host:
        for event in (Pack(), Again()):
            await send(host, shop.one, event)
            await host.advance(HOUR)
        assert "due" not in trace(host)
        await host.advance(DAY)
        assert trace(host).count("due") == 1


PAUSING = pytest.mark.parametrize(
    "policy", [{"on_failure": "hold"}, {"retry": Retry(9, HOUR)}], ids=["held", "retrying"]
)


def first_letter(policy):
    return "Risk", "Cancelled" if "retry" in policy else "Failed"


@PAUSING
@pytest.mark.parametrize("restart", [False, True])
async def test_a_paused_child_ends_with_its_entry_and_what_waited_is_dead_lettered(policy, restart):
    shop = Shop(policy)
    async with shop.host() as host:
        await send(host, shop.one, Pack(), Risk(), Scan(), Scan())
        assert "paused" in stored(host)
        if restart:
            await host.restart()
            host.crash_before_commit()
        await send(host, shop.one, Again(), Scan())
        await host.advance(DAY)
        assert trace(host) == ["+Open", "-Open", "+Open", "scan"]
        assert letters(host) == [first_letter(policy), ("Scan", "Cancelled"), ("Scan", "Cancelled")]
        assert "paused by a failed Risk: ConnectionError: the line is down" in host.dead_letters()[-1].error
        assert shop.attempts == 1 and stored(host).isdisjoint({"paused", "parked"})


@PAUSING
async def test_a_child_that_fails_when_its_host_has_left_already_is_not_paused(policy):
    shop = Shop(policy)
    async with shop.host() as host:
        await behind_a_busy_child(shop, host, Risk(), Again(), Scan(), Risk(), Scan(), Again(), Scan())
        assert trace(host) == ["+Open", "-Open", "+Open", "scan", "-Open", "+Open", "scan"]
        assert letters(host) == [first_letter(policy), first_letter(policy), ("Scan", "Cancelled")]


async def test_a_restart_amid_the_dead_letters_of_a_paused_child_loses_and_repeats_none():
    shop = Shop({"on_failure": "hold"})
    async with shop.host(partitions=1) as host:
        await send(host, shop.one, Pack(), Risk())
        for _ in range(600):
            await host.client[shop.one].post(Scan())
        await host.settle()
        await host.client[shop.one].send(Again())
        while len(host.dead_letters()) == 1:
            await asyncio.sleep(0)
        assert len(host.dead_letters()) < 601
        await host._stop()
        await host._start()
        await host.settle()
        assert (len(host.dead_letters()), trace(host)) == (601, ["+Open", "-Open", "+Open"])


async def test_a_held_child_can_be_resumed_while_its_host_stays():
    shop = Shop({"on_failure": "hold"})
    async with shop.host() as host:
        await send(host, shop.one, Pack(), Risk(), Scan())
        shop.broken = False
        assert await host.client[shop.child].resume()
        await host.settle()
        assert trace(host) == ["+Open", "scan"]


async def test_a_child_whose_exit_action_keeps_failing_is_retried_and_then_reset_and_never_held():
    shop = Shop({"on_failure": "hold", "retry": Retry(2)})
    shop.open.on_exit(shop.risk)
    shop.open.every(HOUR, do=tracing("tick"))
    async with shop.host() as host:
        await send(host, shop.one, Pack(), Leave())
        await host.advance(DAY)
        assert (shop.attempts, letters(host), trace(host)) == (2, [("Finalize", "Failed")], ["+Open"])
        assert await stage_of(host, shop.child) == "NotInitialized"

        await send(host, shop.one, Pack(), Again(), Scan())
        await host.advance(SECOND)
        assert (await states(host, shop.child), host.data(shop.child).scans) == (["Open"], 1)


@pytest.mark.parametrize("seed", range(3))
async def test_leaving_a_state_and_entering_it_at_once_runs_its_child_once_per_entry_through_crashes(seed):
    shop, chance, work = Shop(), random.Random(seed), Action("Work")
    runs = []
    shop.open.on_entry(lambda ctx: runs.append(ctx.key))
    work.run(tracing("work"))
    working = shop.packing.state("Working", initial=True)
    working.embed(work)
    async with shop.host(partitions=8) as host:
        for event in [Pack(), *[Scan(), Again()] * 30]:
            for name in "123":
                await host.client[shop.order[name]].post(event)
            if (draw := chance.random()) < 0.3:
                host.crash_before_commit()
                await host.client[shop.one].status()
            elif draw < 0.35:
                await host.restart()
        await host.settle()
        assert len(runs) > 3 * 31
        for name in "123":
            assert trace(host, shop.order.child(shop.packing)[name]) == ["+Open", *["scan", "-Open", "+Open"] * 30]
            assert trace(host, shop.order.child(working)[name]) == ["work"] * 31
        assert letters(host) == []


def entries_of(host, target):
    values = [cache.get(instances.TABLE + target.key) for cache in host._worker.caches]
    return decode_instance(next(filter(None, values))).entries


async def forge(host, target, name, errand, data=None, **attributes):
    """With the very marks that the real message would have."""
    headers = {f"ce_{key}": text for key, text in {"type": name, "id": errand.kind, **attributes}.items()}
    headers |= {f"sf_{key}": text for key, text in errand.marks.items()}
    await host.post_raw(target.key, json.dumps(data or {}), headers=headers)
    await host.settle()


async def test_an_outside_record_or_a_plain_send_cannot_say_that_a_child_has_ended():
    shop = Shop()
    shop.act = lambda ctx: ctx.send(ctx.parent, ChildFinalized(state="Packing"))
    async with shop.host() as host:
        await send(host, shop.one, Pack(), Act())
        ended = Errand("ended", *entries_of(host, shop.one))
        await forge(host, shop.one, "stateflows.ChildFinalized", ended, {"state": "Packing"}, source=shop.child.key)
        assert await states(host, shop.one) == ["Packing"]
        assert letters(host) == [("Act", "Failed"), ("stateflows.ChildFinalized", "Rejected")]


async def test_an_outside_record_cannot_start_restart_or_end_a_child():
    shop = Shop()
    async with shop.host() as host:
        assert await send(host, shop.child, Initialize(), Scan()) == ["Rejected", "Rejected"]
        await send(host, shop.one, Pack(), Scan())
        [entry] = entries_of(host, shop.one)
        await forge(host, shop.child, "Finalize", Errand("stop", entry), source=shop.one.key)
        await forge(host, shop.child, "Initialize", Errand("start", entry, 1), source=shop.one.key)
        await forge(host, shop.child, "Scan", Errand("start", entry, 1), flags="ForcedReset")
        result = await host.client[shop.child].reset()
        assert result.errors[0].message == "only its host, StateMachine/Order, starts and ends an embedded behavior"
        await shop.stall(host)
        await host.client[shop.child].post(Finalize(mode="Immediate"))
        await host.client[shop.one].send(Scan())
        shop.gate.set()
        await host.settle()
        assert (trace(host), await states(host, shop.child)) == (["+Open", "scan", "scan"], ["Open"])


async def test_an_outside_finalize_does_not_release_a_held_child():
    shop = Shop({"on_failure": "hold"})
    async with shop.host() as host:
        await send(host, shop.one, Pack(), Risk(), Scan())
        await forge(host, shop.child, "Finalize", Errand("stop", *entries_of(host, shop.one)))
        assert (await host.client[shop.child].status()).held and letters(host) == [("Risk", "Failed")]


class Guarded:
    def __init__(self):
        self.verdict, self.asked, self.gate = True, 0, asyncio.Event()
        self.check, self.order = Action("Check"), StateMachine("Order", on_failure="hold")
        self.check.run(self._check)
        waiting = self.order.state("Waiting", initial=True)
        waiting.on(Pack, to=self.order.state("Approved"), when=self.check)
        waiting.on(Again, to=waiting)
        self.one = self.order["1"]

    async def _check(self, ctx, event):
        self.asked += 1
        await self.gate.wait()
        return self.verdict


async def test_a_late_approval_does_not_fire_in_a_later_entry_and_its_dead_letter_has_no_power_when_sent_again():
    guarded = Guarded()
    async with hosting(guarded.order) as host:
        for event in (Pack(), Again()):
            await host.client[guarded.one].send(event)
        guarded.gate.set()
        await host.settle()
        [letter] = host.dead_letters()
        assert (letter.error, letter.held) == (
            "a guard approved the event, but the instance had left Waiting by then",
            False,
        )

        guarded.verdict = False
        [record] = host._log.committed(Topic.DEAD_LETTERS)
        assert "sf_embed" in dict(record.headers)
        await host.post_raw(record.key, record.value, headers=dict(record.headers))
        await host.settle()
        assert (guarded.asked, await states(host, guarded.one), len(host.dead_letters())) == (2, ["Waiting"], 1)


async def test_an_outside_record_cannot_approve_a_guard_or_have_one_asked():
    guarded = Guarded()
    guarded.verdict = False
    guarded.gate.set()
    async with hosting(guarded.order) as host:
        await send(host, guarded.one, Again())
        [entry], question = entries_of(host, guarded.one), Question("Waiting -> Approved #0", 0, frozenset())
        await forge(host, guarded.one, "Pack", Errand("approved", entry, question=question))
        assert guarded.asked == 1
        guarded.verdict = True
        await forge(host, Target("host/Action/Order~Check/1"), "Pack", Errand("ask", entry, 1, question))
        assert (guarded.asked, await states(host, guarded.one)) == (1, ["Waiting"])
        assert letters(host) == [("Pack", "Rejected")]


async def test_a_call_that_waits_behind_a_held_child_is_answered_when_the_entry_ends():
    shop, clerk = Shop({"on_failure": "hold"}), StateMachine("Clerk")

    async def ask(ctx, event):
        result = await ctx.call(shop.child, Scan())
        ctx.publish(Traced(text=result.status))

    clerk.state("Open", initial=True).on(Act, do=ask)
    async with hosting(shop.order, clerk, partitions=1) as host:
        await send(host, shop.one, Pack(), Risk())
        await host.client[clerk["1"]].post(Act())
        await until(lambda: sum(1 for _ in host._worker.caches[0].scan("parked/" + shop.child.key)) == 2, 10)
        await send(host, shop.one, Leave())
        assert trace(host, clerk["1"]) == ["Cancelled"]


@pytest.mark.parametrize("seed", range(4))
async def test_whatever_the_host_does_each_event_is_taken_once_or_dead_lettered_once(seed):
    shop, chance, check = Shop({"on_failure": "hold"}, on_unhandled="dead-letter"), random.Random(seed), Action("Check")
    scale = StateMachine("Scale")
    check.run(lambda ctx, parcel: parcel.taker == "guarded")

    def take(ctx, parcel):
        ctx.publish(Traced(text=str(parcel.number)))

    for name, state in (("scale", scale.state("On", initial=True)), ("packer", shop.open), ("order", shop.packing)):
        state.on(Parcel, when=lambda ctx, parcel, name=name: parcel.taker == name, do=take)
    shop.open.embed(scale)
    shop.open.on(Parcel, when=check, do=take)
    shop.packed.on(Pack, to=shop.packing)
    takers, moves = ["scale", "packer", "order", "guarded", "nobody"], [Again(), Leave(), Seal(), Risk(), Reset()]
    async with shop.host() as host:
        for number in range(150):
            if chance.random() < 0.15:
                await host.client[shop.one].post(chance.choice(moves))
                await host.client[shop.one].post(Pack())
            await host.client[shop.one].post(Parcel(number=number, taker=chance.choice(takers)))
            if chance.random() < 0.1:
                host.crash_before_commit()
            if chance.random() < 0.4:
                await host.settle()
        await send(host, shop.one, Finalize())
        taken = [int(text) for text in trace(host) if text.isdigit()]
        lost = [letter for letter in host.dead_letters() if letter.type == "Numbered parcel"]
        assert sorted(taken + [letter.data["number"] for letter in lost]) == list(range(150))
        assert taken and {"Rejected", "NotConsumed"} <= {letter.status for letter in lost}
        assert stored(host).isdisjoint({"paused", "parked"})
