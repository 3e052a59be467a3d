"""What counts as a difference, for each kind of behavior, and how it is shown."""

import pytest
from pydantic import BaseModel

from stateflows_es import Action, Activity, App, Entity, Event, Request, StateMachine, Target
from stateflows_es.model.topics import Topic
from stateflows_es.replay.differences import Groups
from stateflows_es.replay.review import Tally
from stateflows_es.testing import TestHost
from tests.replay.support import DAY, HOUR, START, changes, differences


class Charge(Event, name="diff.Charge"):
    cents: int


class Charged(Event, name="diff.Charged"):
    cents: int


class Total(Request[int], name="diff.Total"): ...


class Later(Event, name="diff.Later"): ...


class Tab(BaseModel):
    cents: int = 0
    lines: list[int] = []


class RicherTab(Tab):
    tip: int = 0


TAB = StateMachine("Tab")["1"]
LIMITS = {"limit": 100, "fee": 0, "told": 0, "sent": 0, "reply": 0}
DELAYS = {"closes": DAY, "reminds": HOUR, "nudges": HOUR}


def tabs(version=1, data=Tab, defers=True, **changed):
    rules = LIMITS | DELAYS | changed
    tab = StateMachine("Tab", data=data, version=version)
    open_, closed = tab.state("Open", initial=True), tab.state("Closed")

    @open_.on(Charge, when=lambda ctx, charge: charge.cents <= rules["limit"])
    def charge(ctx, event):
        ctx.data.cents += event.cents + rules["fee"]
        ctx.data.lines.append(event.cents)
        ctx.publish(Charged(cents=event.cents + rules["told"]))
        ctx.send(tab["house"], Charged(cents=event.cents + rules["sent"]))
        ctx.schedule(Target(ctx.key), Charged(cents=0), after=rules["reminds"])
        ctx.schedule(tab["house"], Charged(cents=0), after=rules["nudges"])

    @open_.on(Total)
    def total(ctx, request):
        ctx.data.lines.append(0)
        ctx.respond(request, ctx.data.cents + rules["reply"])

    open_.after(lambda ctx: rules["closes"] if ctx.instance != "house" else None, to=closed)
    if defers:
        open_.defer(Later)
    return tab


def app(*versions, **changed):
    return App("bar", versions or [tabs(**changed)])


@pytest.fixture
async def host():
    async with TestHost(app(), now=START) as host:
        await host.client[TAB].initialize()
        for event in Charge(cents=50), Total(), Later(), Charge(cents=80):
            await host.client[TAB].send(event)
        await host.advance(2 * DAY)
    return host


async def test_unchanged_code_and_a_new_field_with_a_default_make_no_difference(host):
    assert await differences(host, app()) == []
    assert await differences(host, app(data=RicherTab)) == []


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ({"fee": 1}, ("data.cents", "50", "51")),
        ({"told": 1}, ("published[0] diff.Charged.cents", "50", "51")),
        ({"sent": 1}, ("sent[0] diff.Charged.cents", "50", "51")),
        ({"reply": 1}, ("response", "50", "51")),
    ],
)
async def test_a_changed_value_is_named_by_its_path(host, changed, expected):
    assert await changes(host, app(**changed)) == [expected]


@pytest.mark.parametrize(
    ("changed", "paths", "shown"),
    [
        ({"closes": 2 * DAY}, ["timers"], "2030-01-09T09:00:00.000Z"),
        ({"reminds": 2 * HOUR}, ["scheduled"], "2030-01-07T11:00:00.000Z"),
        ({"nudges": 2 * HOUR}, ["sent"], '"scheduleafter":"7200"'),
        ({"defers": False}, ["status", "deferred"], "NotConsumed"),
    ],
)
async def test_timers_schedules_and_deferred_events_count(host, changed, paths, shown):
    found = await changes(host, app(**changed))
    assert [what.partition("[")[0].partition(".")[0] for what, _, _ in found] == paths and shown in found[0][2]


async def test_only_the_first_difference_of_an_instance_is_given_and_reads_as_a_diff(host):
    [difference] = await differences(host, app(limit=60))
    assert (difference.key, difference.revision, difference.time) == (TAB.key, 5, START)
    lines = str(difference).splitlines()
    assert lines[:3] == [
        'host/StateMachine/Tab/1, revision 5 at 2030-01-07T09:00:00.000Z: diff.Charge {"cents":80}',
        '  - status: "Consumed"',
        '  + status: "NotConsumed"',
    ]
    assert lines[-3:] == ["  - data.cents: 130", "  + data.cents: 50", "  - data.lines[2]: 80"]
    assert [each.revision for each in await differences(host, app(limit=10))] == [2]


async def test_alike_differences_are_one_group_whatever_their_values():
    async with TestHost(app(), now=START) as host:
        for number in range(9):
            await host.client[Target(f"{TAB}{number}")].send(Charge(cents=10 * number))
    halves = Groups(), Groups()
    for number, difference in enumerate(await differences(host, app(limit=65, fee=1))):
        halves[number % 2].add(difference)
    halves[0].merge(halves[1])
    groups = halves[0].largest_first()
    assert [(group.count, len(group.keys), group.first.changes[0].what) for group in groups] == [
        (7, 5, "data.cents"),
        (2, 2, "status"),
    ]
    assert halves[0].count == 9


async def test_a_turn_runs_on_its_own_version_unless_the_newest_is_asked_for(host):
    both = app(tabs(), tabs(2, fee=1))
    assert await differences(host, both) == []
    assert await changes(host, both, newest=True) == [("data.cents", "50", "51")]
    assert await differences(host, app(tabs(), tabs(2)), newest=True) == []


async def test_a_version_that_is_gone_is_passed_over_unless_instances_are_still_on_it():
    def migrating(**changed):
        first, second = tabs(), tabs(2, **changed)
        second.migrate(first)
        return app(first, second)

    async with TestHost(app(), now=START) as host:
        await host.client[TAB].send(Charge(cents=50))
        assert await changes(host, app(tabs(2, fee=1)), stranded={("StateMachine/Tab", 1)}) == [
            ("data.cents", "50", "51")
        ]
        await host.restart(migrating())
        await host.migrate(tabs(2))
        await host.client[TAB].send(Charge(cents=7))
    assert await differences(host, migrating()) == []
    assert await changes(host, app(tabs(2, fee=1)), tally=(tally := Tally())) == [("data.cents", "57", "58")]
    assert tally.gone["StateMachine/Tab", 1] >= 2


async def test_what_retention_has_cut_is_passed_over_and_the_rest_replayed():
    async with TestHost(app(), now=START, partitions=1) as host:
        await host.client[TAB].send(Charge(cents=1))
        cut = host._log.stable((Topic.JOURNAL, 0))
        for cents in 2, 3:
            await host.client[TAB].send(Charge(cents=cents))
    host._log.delete_before((Topic.JOURNAL, 0), cut)
    assert await changes(host, app(fee=1), tally=(tally := Tally())) == [("data.cents", "6", "7")]
    assert tally.baseless


def of_other_kinds(fee):
    purse, job, line = Entity("Purse", data=Tab), Action("Job", stateless=True), Activity("Line", data=Tab)

    def add(data, event):
        data.cents += event.cents + fee

    purse.mutation(Charge)(add)
    purse.projection(Charged, publish=True)(lambda data: Charged(cents=data.cents))
    job.run(lambda ctx, event: ctx.publish(Charged(cents=event.cents + fee)))
    line.accept(Charge, do=lambda ctx, event: add(ctx.data, event))
    host, child = StateMachine("Host"), StateMachine("Child", data=Tab)
    child.state("Open", initial=True).on(Charge, do=lambda ctx, event: add(ctx.data, event))
    host.state("Hosting", initial=True).embed(child)
    return App("kinds", [purse, job, line, host]), [each["1"] for each in (purse, job, line, host)]


async def test_entities_actions_activities_and_embedded_behaviors_are_replayed_too():
    same, targets = of_other_kinds(0)
    async with TestHost(same) as host:
        for target in 2 * targets:
            await host.client[target].send(Charge(cents=5))
        await host.settle()
    assert await differences(host, of_other_kinds(0)[0]) == []
    found = await differences(host, of_other_kinds(1)[0])
    assert [(each.key.split("/")[1], each.changes[-1].replayed) for each in found] == [
        ("Action", "6"),
        ("Activity", "6"),
        ("Entity", "6"),
        ("StateMachine", "6"),
    ]
