"""A replay gives a turn the answers, the clock and the random values that it had, and causes nothing."""

import asyncio
import itertools
import time
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel

from stateflows_es import Action, App, Entity, Event, OutcomeUnknown, Refused, Request, Retry, StateMachine, Status
from stateflows_es.model.topics import Topic
from stateflows_es.replay import replay_saved
from stateflows_es.replay.review import Tally
from stateflows_es.testing import TestHost
from tests.replay.support import HOUR, SECOND, START, changes, differences, save


class Go(Event, name="replay.Go"):
    n: int = 0


class Ask(Request[int], name="replay.Ask"):
    n: int


class Seen(BaseModel):
    notes: list[str] = []


class Quote(BaseModel):
    price: Decimal
    on: date


@dataclass
class Point:
    x: int


class Colour(Enum):
    RED = "red"


class Declined(Exception):
    def __init__(self, code, *, reason):
        super().__init__(f"{code}: {reason}")
        self.code, self.reason = code, reason


class Gateway:
    fee = 3

    def __init__(self):
        self.charges = []

    def charge(self, cents):
        self.charges.append(cents)
        return str(uuid4())


def app_with(body, **options):
    job, echo = Action("Job", data=Seen, **options), Action("Echo")
    job.run(body)
    echo.run(lambda ctx, event: ctx.respond(event, event.n + 1) if isinstance(event, Ask) else None)
    return App("jobs", [job, echo])


JOB, ECHO = Action("Job")["1"], Action("Echo")["1"]


async def ran(body, *events, services=(), status=Status.CONSUMED, turn_timeout=60, **options):
    async with TestHost(app_with(body, **options), now=START, services=services, turn_timeout=turn_timeout) as host:
        for event in events or [Go()]:
            assert (await host.client[JOB].send(event)).status is status
        await host.settle()
    return host


@pytest.mark.parametrize(
    "value",
    [
        None,
        [1, 2.5, "x", {"a": None}],
        Decimal("1.10"),
        float("inf"),
        b"\xff\x00",
        datetime(2030, 1, 1, tzinfo=UTC),
        UUID(int=7),
        (1, Decimal(2), [date(2030, 1, 1)]),
        {1: Colour.RED, 2: Point(3)},
        {"only": frozenset({7})},
        [Quote(price=Decimal("0.1"), on=date(2030, 1, 1))] * 2,
    ],
    ids=repr,
)
async def test_an_answer_comes_back_as_the_value_that_it_was(value, tmp_path):
    runs = []

    async def body(ctx, event):
        answer = await ctx.run(lambda: runs.append(1) or value)
        ctx.data.notes.append(f"{answer == value} {type(answer)} {await ctx.run(str, answer) == str(answer)}")

    host = await ran(body)
    assert await differences(host) == []
    assert await replay_saved(app_with(body), await save(host, tmp_path / "saved", JOB)) == []
    assert runs == [1]


@pytest.mark.parametrize(
    "error",
    [Declined(51, reason="no funds"), FileNotFoundError(2, "gone", "a.txt"), KeyError("k"), TimeoutError()],
    ids=repr,
)
async def test_an_exception_is_raised_again_with_its_class_its_text_and_its_attributes(error):
    def fail():
        raise error

    async def body(ctx, event):
        try:
            await ctx.run(fail)
        except (Declined, OSError, LookupError) as caught:
            facts = type(caught).__name__, str(caught), getattr(caught, "code", 0), getattr(caught, "errno", 0)
            ctx.data.notes.append(repr(facts))

    assert await differences(await ran(body)) == []


async def test_the_clock_random_values_and_ids_are_the_recorded_ones_and_nothing_is_written():
    def body(ctx, event):
        ctx.data.notes += map(str, (ctx.now, ctx.event_time, ctx.random.random(), ctx.new_id(), ctx.idempotency_key))
        ctx.schedule(ECHO, Go(), after=HOUR)

    host = await ran(body, Go(), Go())
    written = [len(host._log.committed(topic)) for topic in Topic]
    assert await differences(host) == []
    assert [len(host._log.committed(topic)) for topic in Topic] == written


async def test_a_delay_counts_from_the_moment_of_the_turn_that_it_did():
    clock = []

    async def body(ctx, event):
        if event.n == 0:
            await ctx.run(lambda: setattr(clock[0], "now", clock[0].now + 1234))
            ctx.schedule(JOB, Go(n=1), every=HOUR)

    async with TestHost(app_with(body), now=START) as host:
        clock.append(host._clock)
        await host.client[JOB].send(Go())
        await host.advance(3 * HOUR)
    assert await differences(host, tally=(tally := Tally())) == []
    assert tally.replayed == 4


async def test_answers_come_in_the_order_that_they_did():
    counter = itertools.count()

    def fetch(delay):
        time.sleep(delay)
        return next(counter)

    async def body(ctx, event):
        async def note(delay):
            number = await ctx.run(fetch, delay)
            ctx.data.notes.append(f"{delay} {number} {await ctx.request(ECHO, Ask(n=number))}")

        await asyncio.gather(*map(note, (0.06, 0.03, 0, 0.03)))

    assert await differences(await ran(body)) == []


async def test_a_race_and_a_timeout_end_as_they_did_and_no_wait_takes_time():
    async def never():
        await asyncio.Event().wait()

    async def body(ctx, event):
        await asyncio.sleep(waits[0])
        for attempt in asyncio.wait_for(ctx.run(never), 0.01), ctx.run(never, timeout=0.01):
            try:
                await attempt
            except TimeoutError as error:
                ctx.data.notes.append(str(error))
        ctx.data.notes.append(await asyncio.to_thread(lambda: time.sleep(0.03) or "computed"))

    waits = [0]
    host = await ran(body)
    waits[0] = 5000
    assert await differences(host, patience=10_000) == []


async def test_a_service_is_not_needed_for_outside_work_and_is_never_reached():
    async def body(ctx, event):
        ctx.data.notes.append(await ctx.run(ctx.service(Gateway).charge, event.n))

    host = await ran(body, Go(n=5), services=[gateway := Gateway()])
    assert await differences(host) == [] == await differences(host, services=[gateway])
    assert gateway.charges == [5]


@pytest.mark.parametrize("use", [lambda gateway: gateway.charge(1) and "", lambda gateway: f"{gateway.fee + 1}"])
async def test_a_service_that_is_used_directly_is_named_unless_it_is_given(use):
    def body(ctx, event):
        ctx.data.notes.append(use(ctx.service(Gateway)))

    host = await ran(body, services=[Gateway()])
    (what, _, said), *_ = await changes(host, app_with(body))
    assert what == "service" and "Gateway." in said and "outside ctx.run()" in said
    assert await differences(host, services=[Gateway()]) == []


async def test_what_has_no_recorded_answer_is_a_difference_even_if_the_handler_swallows_it():
    runs = []

    async def new(ctx, event):
        for attempt in ctx.run(runs.append, 1), ctx.call(ECHO, Go(n=2)):
            try:
                await attempt
            except Exception:
                continue

    found = await changes(await ran(lambda ctx, event: None), app_with(new))
    assert [what for what, _, _ in found] == ["ran, with no recorded answer", "called, with no recorded answer"]
    assert found[1][2] == f'{{"what":"call of replay.Go to {ECHO}","data":{{"n":2}}}}' and runs == []


async def test_other_arguments_and_a_call_that_is_gone_are_differences():
    def asking(cents, calls):
        async def body(ctx, event):
            await ctx.run(ctx.service(Gateway).charge, {"cents": cents, "tags": {"a", "b"}})
            for n in calls:
                await ctx.call(ECHO, Go(n=n))

        return body

    host = await ran(asking(5, [1]), services=[Gateway()])
    assert [what for what, _, _ in await changes(host, app_with(asking(6, [1])))] == ["ran", "ran"]
    call = f'{{{{"what":"call of replay.Go to {ECHO}","data":{{{{"n":{{}}}}}}}}}}'.format
    assert await changes(host, app_with(asking(5, [2]))) == [("called", call(1), None), ("called", None, call(2))]
    assert await changes(host, app_with(asking(5, []))) == [("called", call(1), None)]


async def test_a_call_that_was_refused_or_not_answered_is_so_again():
    stuck = Action("Stuck", on_failure="hold")
    stuck.run(lambda ctx, event: 1 / 0)

    async def body(ctx, event):
        for target in JOB, Entity("Nowhere", data=Seen)["1"], stuck["1"]:
            try:
                await ctx.call(target, Go(), timeout=SECOND)
            except (Refused, OutcomeUnknown) as error:
                ctx.data.notes.append(repr((type(error).__name__, str(error))))

    (job := Action("Job", data=Seen)).run(body)
    async with TestHost(App("jobs", [job, stuck]), now=START) as host:
        await host.client[stuck["1"]].post(Go())
        await host.settle()
        await host.client[JOB].send(Go())
        assert len(host.data(job["1"]).notes) == 3
    assert await differences(host) == []


async def test_retries_and_the_exception_event_replay_and_exception_handlers_are_not_told_again():
    told, attempts = [], itertools.count()

    def flaky():
        raise Declined(next(attempts), reason="down")

    machine = StateMachine("Job", data=Seen, retry=Retry(attempts=2))
    working = machine.state("Working", initial=True)
    machine.on_exception(lambda ctx, error: told.append(error))

    @working.on(Go)
    async def work(ctx, event):
        await ctx.run(flaky)

    working.on(Declined, to=machine.state("Broken"), do=lambda ctx, error: ctx.data.notes.append(str(error.code)))
    async with TestHost(App("jobs", [machine]), now=START) as host:
        await host.client[machine["1"]].initialize()
        await host.client[machine["1"]].send(Go())
        assert host.data(machine["1"]).notes == ["1"]
    assert await differences(host, tally=(tally := Tally())) == []
    assert (tally.replayed, len(told)) == (4, 1)


async def test_a_turn_that_missed_its_deadline_is_taken_as_it_is_and_what_follows_it_is_replayed():
    job = Action("Job", data=Seen)
    job.run(lambda ctx, event: asyncio.sleep(5))
    job.on_failure(lambda ctx, event, error: ctx.data.notes.append(f"{isinstance(error, TimeoutError)} {error}"))
    async with TestHost(App("jobs", [job]), turn_timeout=0.02) as host:
        assert (await host.client[JOB].send(Go())).status is Status.FAILED
    assert await differences(host, tally=(tally := Tally())) == []
    assert (tally.imposed, tally.replayed) == (1, 1)


async def test_a_turn_that_now_hangs_is_a_difference():
    async def poll(ctx, event):
        while True:
            await asyncio.sleep(1)

    host = await ran(lambda ctx, event: None)
    for body in poll, lambda ctx, event: asyncio.Event().wait():
        assert ("error", None, '"the turn did not end"') in await changes(host, app_with(body))


async def test_an_immediate_finalize_interrupts_the_same_turn():
    machine = StateMachine("Job", data=Seen)
    began = asyncio.Event()

    @machine.state("Working", initial=True).on(Go)
    async def work(ctx, event):
        began.set()
        while not ctx.cancelled:
            ctx.data.notes.append("once more")
            await asyncio.sleep(0.001)
        ctx.data.notes.append("stopped")

    async with TestHost(App("jobs", [machine])) as host:
        sending = asyncio.create_task(host.client[machine["1"]].send(Go()))
        await began.wait()
        await host.client[machine["1"]].finalize(mode="Immediate")
        assert (await sending).status is Status.CANCELLED
    assert await differences(host) == []
