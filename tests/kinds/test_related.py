"""A behavior's own entities, and calls to entities (EN-15, EN-25 to EN-28)."""

import pytest

from stateflows_es import Action, Refused, StateMachine, Status, TokensInput
from tests.hosted.support import Act, Desk, Note
from tests.kinds.support import Free, Hold, Stock, errors, host_of, notifications, shelves


def desk_with_shelf(**options):
    desk, shelf = Desk(), shelves(**options)
    return desk, shelf, desk.machine.entity(shelf)


def hosting(body):
    """A machine with a shelf, which hosts a machine with a shelf, which hosts an action."""
    shelf, action, root, middle = shelves(), Action("Inner"), StateMachine("Root"), StateMachine("Middle")
    action.run(lambda ctx, event: body(ctx, shelf))
    middle.state("Busy", initial=True).embed(action)
    root.state("Busy", initial=True).embed(middle)
    for machine in root, middle:
        machine.entity(shelf)
    return root


async def test_en_25_en_28_a_related_entity_is_an_instance_of_its_own_that_outlives_a_reset():
    desk, shelf, placed = desk_with_shelf()
    desk.act = lambda ctx: ctx.send(ctx.entity(shelf), Stock(count=2))
    assert placed["1"].key == "host/Entity/Desk.entity.Shelf/1"
    async with desk.host() as host:
        for target in desk.one, desk.one, desk.one.in_tenant("acme"):
            await host.client[target].send(Act())
        assert (await host.client[desk.one].reset()).status is Status.CONSUMED
        await host.settle()
        assert [host.data(target).count for target in (placed["1"], placed["1"].in_tenant("acme"))] == [4, 2]
        assert (await host.client[shelf["1"]].initialize()).status is Status.UNDELIVERED


async def test_en_25_an_extension_has_the_entities_of_its_base_under_its_own_name():
    desk, shelf, _ = desk_with_shelf()
    desk.act = lambda ctx: ctx.send(ctx.entity(shelf), Stock(count=2))
    bigger = StateMachine("Big/Desk", extends=desk.machine)
    async with host_of(bigger) as host:
        await host.client[bigger["1"]].send(Act())
        await host.settle()
        assert "host/Entity/Big%2FDesk.entity.Shelf/1" in {key for key, _, _ in notifications(host)}


@pytest.mark.parametrize(
    ("scopes", "publishers"),
    [
        (["self"], ["Entity/Desk.entity.Outer.entity.Shelf"]),
        (["parent"], ["Entity/Desk.entity.Outer"]),
        (["root", "self"], ["Entity/Desk.entity.Outer.entity.Shelf", "StateMachine/Desk"]),
    ],
)
async def test_en_15_a_projection_is_published_under_each_key_of_its_scope(scopes, publishers):
    desk, _, outer = desk_with_shelf(name="Outer")
    inner = outer.entity(shelves(publish=scopes))
    async with desk.host() as host:
        await host.client[inner["1"]].send(Stock(count=1))
        await host.settle()
        found = [key for key, name, _ in notifications(host) if name == "Free"]
        assert sorted(found) == [f"host/{publisher}/1" for publisher in publishers]


async def test_en_15_a_parent_that_is_also_the_root_publishes_once():
    desk, _, placed = desk_with_shelf(publish=["parent", "root"])
    async with desk.host() as host:
        await host.client[placed["1"]].send(Stock(count=1))
        await host.settle()
        assert host.published(Free) == host.published(Free, by=desk.one) == [Free(count=1)]


async def test_en_26_a_handler_mutates_writes_and_reads_its_entity():
    desk, shelf, _ = desk_with_shelf()
    found = []

    async def act(ctx):
        own = ctx.entity(shelf)
        found.append((await ctx.set_field(own, "count", 5)).status)
        found.extend([(await ctx.call(own, Hold(count=count))).status for count in (2, 9)])
        found.extend([await ctx.get_field(own, "count", int), await ctx.projection(own, Free)])
        with pytest.raises(Refused, match="not listed in readable="):
            await ctx.get_field(own, "secret", str)

    desk.act = act
    async with desk.host() as host:
        assert errors(await host.client[desk.one].send(Act())) == ""
    assert found == ["Consumed", "Consumed", "NotConsumed", 5, Free(count=3)]


async def test_en_26_a_call_to_an_entity_or_a_parent_that_does_not_exist_reports_failure():
    desk, shelf, _ = desk_with_shelf()
    found = []

    async def act(ctx):
        for target in ctx.entity(shelves("Other")), ctx.entity(shelf, of="parent"):
            found.append((await ctx.call(target, Stock(count=1))).status)

    desk.act = act
    async with desk.host() as host:
        assert (await host.client[desk.one].send(Act())).status is Status.CONSUMED
    assert found == [Status.UNDELIVERED] * 2


async def test_en_26_an_embedded_behavior_reaches_the_entities_of_its_parent_and_its_root():
    found = {}

    async def body(ctx, shelf):
        for of, count in ("parent", 1), ("root", 2):
            target = ctx.entity(shelf, of=of)
            await ctx.call(target, Stock(count=count))
            found[target.key] = await ctx.get_field(target, "count", int)

    root = hosting(body)
    async with host_of(root) as host:
        await host.client[root["1"]].initialize()
        await host.settle()
    assert list(found.values()) == [1, 2] and list(found)[1] == "host/Entity/Root.entity.Shelf/1"


@pytest.mark.parametrize(("join", "count"), [(False, 5), (True, 0)])
async def test_en_27_a_call_outlasts_its_callers_failure_unless_it_is_joined(join, count):
    desk, shelf, placed = desk_with_shelf()

    async def act(ctx):
        own = ctx.entity(shelf)
        await ctx.set_field(own, "count", 4, join=join)
        await ctx.call(own, Stock(count=1), join=join)
        raise LookupError(await ctx.projection(own, Free, join=join))

    desk.act = act
    async with desk.host() as host:
        assert "count=5" in errors(await host.client[desk.one].send(Act()))
        assert await host.client[placed["1"]].get_field("count", int) == count


async def test_an_4_a_handler_gives_an_action_tokens_and_a_stateless_callee_runs_once():
    desk, double, runs, found = Desk(), Action("Double", stateless=True), [], []
    double.run(lambda ctx, event: runs.append(event) or [2 * number for number in ctx.tokens(int)])

    async def act(ctx):
        found.append((await ctx.request(double["1"], TokensInput.of([1, 2]))).of(int))
        if len(found) == 1:
            host.crash_before_commit()

    desk.act = act
    async with host_of(desk.machine, double) as host:
        await host.client[desk.one].post(Act())
        await host.settle()
    assert found == [[2, 4], [2, 4]] and len(runs) == 1


async def test_an_1_an_action_subscribes_to_an_entitys_projection():
    shelf, action, seen = shelves(publish=True), Action("Watcher"), []

    @action.run
    def body(ctx, event: Note | Free):
        seen.append(event)
        if isinstance(event, Note):
            ctx.subscribe(shelf["1"], Free)

    async with host_of(shelf, action) as host:
        await host.client[action["1"]].send(Note())
        await host.settle()
        assert (await host.client[shelf["1"]].status()).status == "NotInitialized"  # EN-9
        await host.client[shelf["1"]].send(Stock(count=1))
        await host.settle()
    assert seen == [Note(), Free(count=1)]
