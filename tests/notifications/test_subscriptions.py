import asyncio
import json
import random

import pytest

from stateflows_es import Action, App, Context, Event, Retry, StateMachine, Status, Target
from stateflows_es.behaviors import publishing
from stateflows_es.model.events import Reset
from stateflows_es.runtime.notifications.outboxes import Outboxes
from stateflows_es.runtime.notifications.subscriptions import Subscriptions
from tests.hosted.support import DAY, HOUR, MINUTE, SECOND, START, letters, stored, turns
from tests.notifications.support import NEWS, Advisory, Bargain, Flash, Forecast, Headline, Press, Retire, headlines

UNDER_WAY = {"outbox", "fanout", "inbox", "redelivery", "parked", "ended"}
SUBSCRIPTIONS = {"subscriber", "subscription", "audience"}


def times_of(press, instance, text):
    return [time for *attempt, time in press.attempts if attempt == [instance, text]]


async def test_b_34_a_subscription_is_durable_and_repeating_it_does_nothing():
    press, seen = Press(), []
    press.on_news = lambda ctx, news: seen.append((ctx.event_id, ctx.sender))
    async with press.open() as host:
        await press.publish(*headlines("before"), Forecast(text="old"), Forecast(text="rain"), Bargain(text="cheap"))
        for _ in range(2):
            await press.subscribe(press.ann, Headline, Forecast, Forecast)
            await host.restart()
        await press.publish(*headlines(1, 2), Bargain(text="unwanted"))
        await press.publish(*headlines("elsewhere"), by=press.papers["2"])
        assert press.heard(press.ann) == ["rain", "1", "2"]
        published = [press.records("Forecast")[1], *press.records("Headline")[1:3]]
        assert seen == [(record["ce_id"], press.paper.key) for record in published]
        assert not (UNDER_WAY | {"receipt"}) & stored(host)


async def test_b_30_a_delivery_that_is_retried_keeps_its_id_time_and_headers():
    press, seen = Press(), []
    app = press.app()
    app.on_publish(lambda ctx, news: {"desk": "sport"})

    def hear(ctx, news):
        seen.append((ctx.event_id, ctx.event_time, ctx.headers["desk"]))
        assert len(seen) > 1

    press.on_news = hear
    async with press.open(app) as host:
        await press.subscribe(press.ann, Headline)
        await press.publish(*headlines(1))
        await host.restart(after=MINUTE)
        assert seen == [(press.records("Headline")[0]["ce_id"], START, "sport")] * 2


async def test_b_34_a_turn_that_fails_subscribes_to_nothing():
    press = Press()
    async with press.open() as host:
        await press.do(press.ann, lambda ctx: (ctx.subscribe(press.paper, Headline), 1 / 0))
        await press.publish(*headlines(1))
        assert press.attempts == [] and stored(host) == {"instance"}


async def test_b_34_what_the_subscribing_turn_sends_next_is_heard():
    press = Press()
    request = press.perform(lambda ctx: ctx.publish(Headline(text="answer")))
    async with press.open():
        await press.do(press.ann, lambda ctx: (ctx.subscribe(press.paper, Headline), ctx.send(press.paper, request)))
        assert press.heard(press.ann) == ["answer"]


async def test_b_34_a_retained_value_keeps_its_place_among_what_is_on_its_way():
    press = Press()
    publish = press.perform(lambda ctx: [ctx.publish(item) for item in (*headlines(1, 2), Forecast(text="rain"))])
    async with press.open(partitions=1):
        await press.subscribe(press.ann, Headline)
        await press.subscribe(press.bob, Forecast)
        await press.do(press.ann, lambda ctx: (ctx.send(press.paper, publish), ctx.subscribe(press.paper, Forecast)))
        assert (press.heard(press.ann), press.heard(press.bob)) == (["1", "2", "rain"], ["rain"])


async def test_b_34_a_new_subscription_is_sent_the_info():
    class Standing(Event, name="StateMachineInfo"):
        states: list[str]

    press, seen = Press(), []
    monitor = StateMachine("Monitor")
    state = monitor.state("On", initial=True)
    state.on_entry(lambda ctx: ctx.subscribe(press.paper, Standing))
    state.on(Standing, do=lambda ctx, info: seen.append(info.states))
    async with press.open(App("press", [press.papers, monitor])) as host:
        await press.publish()
        await host.client[monitor[""]].initialize()
        await host.settle()
        await host.client[press.paper].send(Retire())
        await host.settle()
        assert seen == [["Open"], host.published(Standing, by=press.paper)[-1].states] and seen[1] != ["Open"]


async def test_b_34_unsubscribing_cancels_what_is_pending_and_leaves_nothing_stored():
    press = Press()
    press.on_news = lambda ctx, news: news.text == "2" and ctx.unsubscribe(press.paper, Headline)
    async with press.open() as host:
        await press.subscribe(press.ann, Headline, Bargain)
        await press.publish(*headlines(1, 2, 3), Bargain(text="cheap"))
        assert press.heard(press.ann) == ["1", "2", "cheap"]
        await press.unsubscribe(press.ann, *NEWS)
        await host.advance(HOUR)
        assert not (UNDER_WAY | SUBSCRIPTIONS) & stored(host) and host.dead_letters() == []


async def test_b_34_subscribing_anew_gets_the_retained_value_and_none_of_the_old_deliveries():
    press = Press()

    def anew(ctx, news):
        if news.text == "1":
            ctx.unsubscribe(press.paper, Headline, Forecast)
            ctx.subscribe(press.paper, Headline, Forecast)

    press.on_news = anew
    async with press.open():
        await press.subscribe(press.ann, Headline, Forecast)
        await press.publish(*headlines(1, 2), Forecast(text="rain"))
        await press.publish(*headlines(3))
        assert press.heard(press.ann) == ["1", "rain", "3"]


@pytest.mark.parametrize("options", [{}, {"on_failure": "hold"}])
async def test_b_35_a_dead_subscriber_holds_back_only_its_own_deliveries_from_that_publisher(options):
    press = Press(**options)
    other = press.papers["2"]
    press.refusals["ann"] = {"1"}
    async with press.open(partitions=1) as host:
        await press.subscribe(press.ann, Headline)
        await press.subscribe(press.ann, Headline, to=other)
        await press.subscribe(press.bob, Headline)
        await press.publish(*headlines(1, 2))
        await press.publish(*headlines("other"), by=other)
        await host.client[press.ann].send(Headline(text="direct"))
        assert (press.heard(press.ann), press.heard(press.bob)) == (["other", "direct"], ["1", "2"])
        await host.advance(10 * SECOND)
        await host.restart()
        await host.advance(DAY)
        assert times_of(press, "ann", "1") == [0, 1, 3, 7, 15, 31, 63, 123, 183, 243]
        assert press.heard(press.ann) == ["other", "direct", "2"] and letters(host) == [("Headline", "Failed")]
        assert not (UNDER_WAY | {"paused", "due"}) & stored(host)


async def test_b_35_a_subscriber_that_recovers_gets_all_in_order_by_its_own_retry():
    press = Press(retry=Retry(attempts=3, delay=MINUTE))
    press.refusals["ann"] = {"1"}
    async with press.open() as host:
        await press.subscribe(press.ann, Headline)
        await press.publish(*headlines(1, 2))
        await host.advance(MINUTE)
        assert (await host.client[press.ann].send(Headline(text="direct"))).status is Status.CONSUMED
        press.refusals.clear()
        await press.publish(*headlines(3))
        await host.advance(DAY)
        assert times_of(press, "ann", "1") == [0, 60, 180] and host.dead_letters() == []
        assert press.heard(press.ann) == ["direct", "1", "2", "3"]


async def test_b_6_b_35_a_refusal_does_not_confirm_and_not_consumed_does():
    press = Press()
    app, refusing = press.app, [True]

    @press.readers.interceptor
    async def refuse(ctx, event, proceed):
        return Status.REJECTED if refusing and isinstance(event, Headline) else await proceed()

    async with press.open(app()) as host:
        await press.subscribe(press.ann, Headline)
        await press.publish(*headlines(1))
        assert "redelivery" in stored(host)
        refusing.clear()
        await host.advance(SECOND)
        assert press.heard(press.ann) == ["1"]
        await host.client[press.ann].send(Retire())
        await press.publish(*headlines(2))
        assert not UNDER_WAY & stored(host) and host.dead_letters() == []


@pytest.mark.parametrize("status", [Status.DEFERRED, Status.INVALID, Status.INITIALIZED])
async def test_b_6_b_35_a_delivery_that_is_deferred_is_invalid_or_initializes_is_confirmed(status):
    press, picky = Press(), StateMachine("Picky")
    idle = picky.state("Idle", initial=True)
    idle.on(Retire, do=lambda ctx, event: ctx.subscribe(press.paper, Headline))
    idle.defer(Headline)
    picky.initializer()
    picky.initializer(Headline)
    app = App("press", [press.papers, picky])
    app.validator(Headline)(lambda news: "is unfit" if status is Status.INVALID else None)
    async with press.open(app) as host:
        await host.client[picky["1"]].send(Retire())
        if status is Status.INITIALIZED:
            await host.client[picky["1"]].reset("KeepSubscriptions")
        await host.settle()
        await press.publish(*headlines(1))
        assert not UNDER_WAY & stored(host)
        await host.advance(DAY)
        assert [turn["status"] for turn in turns(host) if turn["type"] == "Headline"] == [status]


@pytest.mark.parametrize("mode", ["Full", "KeepSubscriptions", "KeepVersionAndSubscriptions"])
async def test_b_15_pending_deliveries_and_history_survive_their_publishers_reset(mode):
    press = Press()
    press.refusals["ann"] = {"1"}
    async with press.open() as host:
        await press.subscribe(press.ann, Bargain)
        await press.publish(Bargain(text="1"), Bargain(text="2"))
        assert (await host.client[press.paper].reset(mode)).status is Status.CONSUMED
        assert press.heard(press.ann) == []
        press.refusals.clear()
        await host.advance(MINUTE)
        assert press.heard(press.ann) == await press.query(Bargain, since=START) == ["1", "2"]


async def test_b_32_b_35_a_newer_retained_value_cancels_the_retries_of_an_older_one():
    press = Press()
    press.refusals["ann"] = {"a", "b"}
    async with press.open() as host:
        await press.subscribe(press.ann, Forecast, Headline)
        await press.publish(Forecast(text="a"), *headlines(1))
        assert press.heard(press.ann) == []
        await press.publish(*(Forecast(text=text) for text in "bcd"))
        assert press.heard(press.ann) == ["1", "c", "d"]
        assert not (UNDER_WAY | {"due"}) & stored(host) and host.dead_letters() == []


async def test_b_35_an_expired_delivery_is_cancelled():
    press = Press(retry=Retry(delay=DAY))
    press.refusals["ann"] = {"stuck"}
    async with press.open() as host:
        await press.subscribe(press.ann, *NEWS)
        await press.publish(Bargain(text="stuck"), Advisory(text="behind"), *headlines(1))
        await host.advance(HOUR)
        assert [text for _, text, _ in press.attempts] == ["stuck", "1"] and host.dead_letters() == []


async def test_b_35_unsubscribing_ends_the_retries():
    press = Press()
    press.refusals["ann"] = {"1"}
    async with press.open() as host:
        await press.subscribe(press.ann, Headline, Forecast)
        await press.publish(*headlines(1, 2), Forecast(text="rain"))
        await press.unsubscribe(press.ann, Headline)
        assert press.heard(press.ann) == ["rain"] and not (UNDER_WAY | {"due"}) & stored(host)


async def test_b_35_a_delivery_that_waits_in_a_held_mailbox_runs_once_after_takeovers():
    press = Press(on_failure="hold")
    async with press.open() as host:
        await press.subscribe(press.ann, Headline)
        await host.client[press.ann].post(press.perform(lambda ctx: 1 / 0))
        await press.publish(*headlines(1, 2))
        for _ in range(2):
            await host.restart()
        assert {"parked", "inbox"} <= stored(host) and await host.client[press.ann].discard()
        await host.settle()
        assert press.heard(press.ann) == ["1", "2"] and not UNDER_WAY & stored(host)


async def test_b_35_a_subscriber_whose_behavior_is_gone_gets_dead_letters():
    press = Press()
    press.refusals["ann"] = {"1"}
    async with press.open() as host:
        await press.subscribe(press.ann, Headline)
        await press.publish(*headlines(1, 2))
        await host.restart(App("press", [press.papers]), after=SECOND, accept=True)
        await press.publish(*headlines(3))
        assert letters(host) == 3 * [("Headline", "Undelivered")] and not UNDER_WAY & stored(host)


@pytest.mark.parametrize("seed", range(4))
async def test_b_35_each_is_delivered_once_and_in_order_through_failures_crashes_and_slow_handlers(seed):
    press, chance = Press(retry=Retry(attempts=100)), random.Random(seed)

    async def dawdle(ctx, news):
        for _ in range(chance.randrange(10)):
            await asyncio.sleep(0)
        if chance.random() < 0.1:
            host.crash_before_commit()
        if chance.random() < 0.2:
            raise ValueError

    press.on_news = lambda ctx, news: dawdle(ctx, news) if chance.random() < 0.5 else None
    readers = [press.readers[str(number)] for number in range(5)]
    async with press.open() as host:
        for reader in readers:
            await press.subscribe(reader, Headline)
        for number in range(30):
            await host.client[press.paper].post(press.perform(lambda ctx, n=number: ctx.publish(Headline(text=str(n)))))
            if chance.random() < 0.2:
                await (host.restart() if chance.random() < 0.5 else host.advance(SECOND))
        await host.advance(DAY)
        assert len(press.attempts) > 5 * 30 and not UNDER_WAY & stored(host)
        assert [press.heard(reader) for reader in readers] == 5 * [list(map(str, range(30)))]


async def test_b_30_a_publishers_turn_does_not_wait_for_its_subscribers_and_a_crash_midway_loses_none(monkeypatch):
    press, sent = Press(), []
    readers = [press.readers[str(number)] for number in range(200)]
    send = Outboxes._send
    monkeypatch.setattr(
        Outboxes, "_send", lambda *arguments: (sent.append(len(host.published(Headline))), send(*arguments))
    )
    monkeypatch.setattr("stateflows_es.runtime.sequencer._SLICE_TURNS", 1)
    midway = asyncio.Event()

    async def hang_midway(records):
        if "fanout" in stored(host):
            midway.set()
            await asyncio.Event().wait()

    async with press.open(partitions=1) as host:
        for reader in readers:
            await host.client[reader].post(press.perform(lambda ctx: ctx.subscribe(press.paper, Headline)))
        await host.settle()
        usual, host._log.before_commit = host._log.before_commit, hang_midway
        await host.client[press.paper].post(press.perform(lambda ctx: ctx.publish(Headline(text="1"))))
        await midway.wait()
        await host._worker.stop()
        assert set(sent) == {1} and {"fanout", "outbox"} <= stored(host)
        host._log.before_commit = usual
        await host._worker.start(press.app())
        await host.settle()
        assert [press.heard(reader) for reader in readers] == 200 * [["1"]]


@pytest.mark.parametrize(
    ("mode", "heard"), [("Full", []), ("KeepSubscriptions", ["1"]), ("KeepVersionAndSubscriptions", ["1"])]
)
async def test_b_15_subscribers_survive_a_reset_and_the_instances_own_subscriptions_all_but_a_full_one(mode, heard):
    press = Press()
    async with press.open() as host:
        await press.publish()
        await press.subscribe(press.ann, Headline, Forecast)
        await press.subscribe(press.bob, Headline)
        for target in press.paper, press.ann:
            assert (await host.client[target].reset(mode)).status is Status.CONSUMED
        await press.publish(*headlines(1))
        assert press.heard(press.bob) == ["1"] and [text for name, text, _ in press.attempts if name == "ann"] == heard


@pytest.mark.parametrize("stateless", [True, False])
async def test_b_15_an_actions_subscriptions_end_with_a_full_reset_even_if_it_has_no_state(stateless):
    press, action, heard = Press(), Action("Clipper", stateless=stateless), []

    @action.run
    def clip(ctx: Context[None], news: Headline) -> None:
        heard.append(news.text)
        ctx.subscribe(press.paper, Headline)

    async with press.open(App("press", [press.papers, action])) as host:
        clipper = host.client[action["1"]]
        await clipper.send(Headline(text="first"))
        await clipper.reset("KeepSubscriptions")
        await host.settle()
        await press.publish(*headlines("kept"))
        for mode in "KeepSubscriptions", "Full":
            await clipper.reset(mode)
        await press.publish(*headlines("unwanted"))
        assert heard == ["first", "kept"] and not SUBSCRIPTIONS & stored(host)


async def test_b_34_a_finalized_subscriber_confirms_its_deliveries():
    press = Press()
    async with press.open() as host:
        await press.subscribe(press.ann, Headline)
        await host.client[press.ann].send(Retire())
        await press.publish(*headlines(1))
        assert press.attempts == [] and host.dead_letters() == [] and not UNDER_WAY & stored(host)


async def test_b_15_many_subscriptions_end_at_once_and_are_removed_a_few_at_a_time_through_a_takeover(monkeypatch):
    press = Press()
    papers = [press.papers[f"{number:03d}"] for number in range(200)]
    async with press.open(partitions=1) as host:
        await press.publish(Forecast(text="rain"), by=papers[-1])
        await press.do(press.ann, lambda ctx: [ctx.subscribe(paper, Headline, Forecast) for paper in papers])
        with monkeypatch.context() as stalled:
            stalled.setattr(Subscriptions, "sweep", lambda self: self.sweeps.clear() or [])
            await host.client[press.ann].reset()
            await host.restart()
            await press.subscribe(press.ann, Forecast, to=papers[-1])
            await press.publish(*headlines("unwanted"), by=papers[-1])
            assert "ended" in stored(host) and press.heard(press.ann) == ["rain"]
        await host.restart()
        await press.publish(*headlines("unwanted"), Forecast(text="sun"), by=papers[-1])
        assert press.heard(press.ann) == ["rain", "sun"]
        await press.do(press.ann, lambda ctx: ctx.unsubscribe(papers[-1], Forecast))
        assert not (UNDER_WAY | SUBSCRIPTIONS) & stored(host)


@pytest.mark.parametrize("options", [{"keep_finalized": MINUTE}, {"reset_on_finalize": True}])
async def test_an_instance_that_is_deleted_or_resets_itself_is_not_revived_by_its_subscriptions(options):
    press = Press(**options)
    async with press.open() as host:
        await press.subscribe(press.ann, Headline, Bargain)
        await host.client[press.ann].send(Retire())
        await host.advance(MINUTE)
        await press.publish(*headlines(1))
        assert press.attempts == [] and not (UNDER_WAY | SUBSCRIPTIONS) & stored(host)


async def test_b_34_a_publisher_in_another_app():
    press = Press()
    abroad = App("abroad", [press.papers])
    async with press.open(neighbours=[abroad]) as host:
        foreign = abroad[press.paper]
        await press.publish(Forecast(text="sun"), by=foreign)
        await press.subscribe(press.ann, Headline, Forecast, to=foreign)
        await press.subscribe(press.ann, Headline)
        await host.restart()
        await press.publish(*headlines("far"), by=foreign)
        await press.do(press.ann, lambda ctx: ctx.unsubscribe(foreign, Headline))
        await press.publish(*headlines("unwanted"), by=foreign)
        await press.publish(*headlines("near"))
        assert press.heard(press.ann) == ["sun", "far", "near"]
        assert await host.client[foreign].notifications(Forecast) == [Forecast(text="sun")]


async def test_b_37_subscribing_on_behalf_of_another_instance():
    press = Press()
    async with press.open() as host:
        await press.publish(Forecast(text="rain"))
        await press.do(press.bob, lambda ctx: publishing.subscribe(ctx._turn, press.paper, NEWS, press.ann.key))
        await press.publish(*headlines(1))
        await press.do(press.bob, lambda ctx: publishing.unsubscribe(ctx._turn, press.paper, NEWS, press.ann.key))
        await press.publish(*headlines(2))
        assert (press.heard(press.ann), press.heard(press.bob)) == (["rain", "1"], [])
        assert not SUBSCRIPTIONS & stored(host)


@pytest.mark.parametrize("commits", [True, False])
async def test_b_30_b_34_a_joined_call_publishes_and_subscribes_only_if_its_transaction_commits(commits):
    press, prepared, decided = Press(), asyncio.Event(), asyncio.Event()
    root, other = press.readers["root"], press.papers["2"]

    def take_part(ctx):
        ctx.subscribe(other, Headline)
        ctx.publish(Flash(text="at once"))
        ctx.publish(Advisory(text="joined"))

    async def transact(ctx):
        await ctx.call(press.paper, press.perform(take_part), join=True)
        prepared.set()
        await decided.wait()
        assert commits

    async with press.open() as host:
        await press.subscribe(press.ann, *NEWS)
        await host.client[root].post(press.perform(transact))
        await prepared.wait()
        await host.client[press.bob].send(press.perform(lambda ctx: ctx.subscribe(press.paper, Advisory)))
        decided.set()
        await host.settle()
        await press.publish(*headlines(1), by=other)
        joined = ["joined"] * commits
        assert (press.heard(press.ann), press.heard(press.bob)) == (["at once", *joined], joined)
        assert await press.query(Advisory) == joined
        assert [text for name, text, _ in press.attempts if name == "1"] == ["1"] * commits


async def test_b_34_what_a_call_made_after_subscribing_publishes_is_heard():
    press = Press()

    async def ask(ctx):
        await ctx.call(press.paper, press.perform(lambda ctx: ctx.publish(Headline(text="answer"))))

    async with press.open() as host:
        await host.client[press.ann].post(press.perform(lambda ctx: ctx.subscribe(press.paper, Headline)))
        await press.do(press.ann, ask)
        assert press.heard(press.ann) == ["answer"]


async def test_b_2_a_subscription_stays_in_its_tenant():
    press = Press()
    async with press.open():
        await press.subscribe(press.ann.in_tenant("acme"), Headline)
        await press.publish(*headlines("host's"))
        await press.publish(*headlines("acme's"), by=press.paper.in_tenant("acme"))
        assert press.heard(press.ann.in_tenant("acme")) == ["acme's"]


async def test_names_with_separators_stay_apart():
    class Odd(Event, name="Headline|host/StateMachine/Reader/ann", retain=True): ...

    press = Press()
    paper, reader = press.papers["a|b/c"], press.readers["|"]
    async with press.open() as host:
        await press.subscribe(reader, Odd, Headline, to=paper)
        await press.publish(Odd(), *headlines(1), by=paper)
        await host.restart()
        await host.client[reader].reset()
        await host.settle()
        assert [attempt[:2] for attempt in press.attempts] == [("|", "1")] and "subscriber" not in stored(host)


@pytest.mark.parametrize(
    ("target", "types", "cause"),
    [
        (Target("host/StateMachine/Paper/1"), (), "at least one Event class"),
        (Target("host/StateMachine/Paper/1"), ("Headline",), "takes Event classes, not 'Headline'"),
        (Target("host/StateMachine/Paper/1"), (Reset,), "Reset is a built-in event"),
        (Target("host/StateMachine/Papre/1"), (Headline,), "no behavior StateMachine/Papre"),
        (Target("host/StateMachine/Paper/1", app="nowhere"), (Headline,), "cannot reach the app 'nowhere'"),
        ("host/StateMachine/Paper/1", (Headline,), "a target is an instance"),
    ],
)
async def test_a_wrong_subscription_fails_its_turn_and_names_the_cause(target, types, cause):
    press = Press()
    async with press.open():
        result = await press.do(press.ann, lambda ctx: ctx.subscribe(target, *types))
        assert result.status is Status.FAILED and cause in result.errors[0].message


async def test_an_outside_record_has_none_of_the_powers_of_a_delivery_a_subscription_or_a_relay():
    press = Press()
    press.refusals["ann"] = {"1"}
    async with press.open() as host:
        await press.subscribe(press.ann, Headline)
        await press.publish(*headlines(1, 2))
        copied = {"ce_type": "Headline", "ce_id": press.records("Headline")[0]["ce_id"], "ce_source": press.paper.key}
        marks = {"sf_notify": "delivery", "sf_notify-token": "1", "sf_notify-app": ""}
        await host.post_raw(press.ann.key, '{"text": "plain"}', headers=copied | marks)
        await host.post_raw(press.paper.key, '{"text": "plain"}', headers=copied | {"sf_notify": "relay"})
        interest = json.dumps({"subscriber": press.bob.key, "publisher": press.paper.key, "types": ["Headline"]})
        for key, role in (press.paper.key, "publisher"), (press.bob.key, "subscriber"):
            await host.post_raw(key, interest, headers={"ce_type": "stateflows.Subscribe", "sf_notify": role})
        await host.settle()
        assert press.heard(press.ann) == ["plain"] and letters(host) == 2 * [("stateflows.Subscribe", "Undelivered")]
        press.refusals.clear()
        await press.publish(*headlines(3))
        await host.advance(SECOND)
        assert press.heard(press.ann) == ["plain", "1", "2", "3"] and len(host.published(Headline)) == 3
        assert "bob" not in [name for name, *_ in press.attempts]
