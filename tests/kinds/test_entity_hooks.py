"""Interceptors, observers and exception handlers around an entity (EN-19 to EN-24)."""

import asyncio

import pytest

from stateflows_es import App, Entity, Status, per_event
from tests.hosted.support import Note, Risk
from tests.kinds.support import Free, Shelf, Stock, errors, host_of, shelves


async def test_en_19_hooks_nest_from_the_app_inwards_and_a_factory_runs_once_for_each_event():
    shelf, log, made = shelves(), [], []
    shelf.mutation(Risk, do=lambda data, event: 1 / 0)
    app = App("kinds", [shelf])

    def wrapper(name):
        async def hook(ctx, subject, proceed):
            log.append(name)
            return await proceed()

        return hook

    async def make(ctx):
        await asyncio.sleep(0)
        made.append(type(ctx.trigger).__name__)
        return wrapper("made observer")

    shelf.observer(per_event(make))
    shelf.observer(wrapper("own observer"))
    shelf.interceptor(per_event(lambda ctx: wrapper("made interceptor")))
    shelf.on_exception(per_event(lambda ctx: lambda ctx, error: log.append("made handler")))
    app.observer(wrapper("app observer"))
    app.interceptor(wrapper("app interceptor"))
    app.on_exception(lambda ctx, error: log.append("app handler"))
    async with host_of(app) as host:
        await host.client[shelf["1"]].send(Stock(count=1))
        log.clear()
        await host.client[shelf["1"]].send(Risk())
    assert made == ["Stock", "Risk"]
    assert log == [
        *("app interceptor", "made interceptor"),
        *("app observer", "made observer", "own observer"),
        *("app handler", "made handler"),
    ]


async def test_en_20_an_interceptor_wraps_everything_and_may_skip_or_replace_but_not_repeat():
    shelf, seen = shelves(), []

    @shelf.interceptor
    async def around(ctx, event, proceed):
        wish = ctx.headers.get("wish")
        if wish == "skip":
            return Status.NOT_CONSUMED
        seen.append(status := await proceed())
        return await proceed() if wish == "repeat" else Status.REJECTED if wish == "replace" else status

    async with host_of(shelf) as host:
        handle = host.client[shelf["1"]]
        await handle.set_field("count", -1)
        await handle.initialize()
        await handle.projection(Free)
        assert seen == ["Invalid", "Initialized", "Consumed"]
        results = [await handle.send(Stock(count=1), headers={"wish": wish}) for wish in ("skip", "replace", "repeat")]
        assert [result.status for result in results] == ["NotConsumed", "Rejected", "Failed"]
        assert host.data(shelf["1"]) == Shelf()


async def test_en_21_observers_wrap_four_operations_and_see_their_values():
    shelf, log = shelves(publish=True), []

    @shelf.observer
    async def watch(ctx, step, proceed):
        log.append(f"{step.kind} {step.name} {step.value} {sorted(step.publish)} (")
        log.append(f") {await proceed()} {ctx.data.count}")
        return 99

    def computed(count):
        return ["computed free None [] (", f") {count} {count}"]

    def projected(count):
        return ["projection Free None ['self'] (", f") count={count} {count}"]

    async with host_of(shelf) as host:
        handle = host.client[shelf["1"]]
        await handle.send(Stock(count=1))
        await handle.set_field("count", 2)
        await handle.get_field("count", int)
        assert await handle.projection(Free) == Free(count=2)
        await handle.reset()
    assert log == [
        *(*computed(0), *projected(0)),
        *("mutation Stock None [] (", ") None 1", *computed(1), *projected(1)),
        *("field count 2 [] (", *computed(2), *projected(2), ") None 2"),
        *projected(2),
    ]


@pytest.mark.parametrize("times", [0, 2])
async def test_en_22_an_observer_must_proceed_exactly_once(times):
    shelf = shelves()

    @shelf.observer
    async def watch(ctx, step, proceed):
        for _ in range(times if step.kind == "mutation" else 1):
            await proceed()

    async with host_of(shelf) as host:
        result = await host.client[shelf["1"]].send(Stock(count=1))
        assert result.status is Status.FAILED and "proceed()" in errors(result)


async def test_en_23_handlers_are_told_which_steps_failed():
    broken, told = set(), []
    entity = Entity("Frail", data=Shelf)

    def unless_broken(name, value):
        return 1 / 0 if name in broken else value

    entity.initializer(do=lambda data: unless_broken("initializer", None))
    entity.mutation(Note, do=lambda data, event: unless_broken("mutation", setattr(data, "count", 1)))
    entity.computed("free", do=lambda data: unless_broken("computed", data.count))
    entity.projection(Free, publish=True, do=lambda data: unless_broken("projection", Free(count=data.free)))
    entity.on_exception(lambda ctx, error: told.append([(s.kind, s.name, s.implicit) for s in ctx.failed_steps]))
    async with host_of(entity) as host:
        await host.client[entity["started"]].initialize()
        for instance, name in [("new", "initializer"), ("new", "computed")] + [
            ("started", name) for name in ("mutation", "computed", "projection")
        ]:
            broken = {name}
            await host.client[entity[instance]].send(Note())
        await host.client[entity["new"]].initialize()
    computed, projection = ("computed", "free", False), ("projection", "Free", False)
    assert told == [
        [("initializer", "Frail", True)],
        [computed, ("initializer", "Frail", True)],
        [("mutation", "Note", False)],
        [computed],
        [projection],
        [projection, ("initializer", "Frail", False)],
    ]


async def test_en_24_every_handler_is_called_and_the_first_error_stands_with_a_rollback():
    shelf, called = shelves(publish=True), []
    shelf.mutation(Risk, do=lambda data, event: setattr(data, "count", 9) or 1 / 0)
    shelf.on_exception(lambda ctx, error: called.append(1) or True)
    shelf.on_exception(lambda ctx, error: called.append(2) or [][0])
    shelf.on_exception(lambda ctx, error: called.append(3))
    async with host_of(shelf) as host:
        await host.client[shelf["1"]].initialize()
        result = await host.client[shelf["1"]].send(Risk())
        assert result.status is Status.FAILED and called == [1, 2, 3]
        assert "ZeroDivisionError" in result.errors[0].message and "IndexError" in result.errors[1].message
        assert host.data(shelf["1"]) == Shelf() and host.published(Free) == []
