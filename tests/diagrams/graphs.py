"""An activity with every feature, and one whose names are all awkward."""

from datetime import timedelta
from types import new_class

from pydantic import BaseModel

from stateflows_es import Activity, App, Event, Target
from tests.diagrams.charts import Approve, Note, Pause, Submit, spelt_out


class Line(BaseModel): ...


class Parcel(BaseModel): ...


class Label(BaseModel): ...


def named(name, function):
    function.__name__ = name
    return function


def hook(name):
    return named(name, lambda ctx: True)


def handler(name):
    return named(name, lambda ctx, value: True)


def wired(activity):
    App("test", [activity])
    return activity._graph


def every_node():
    depot = Activity("Depot")
    depot.initializer(Submit)(handler("open_order"))
    depot.initializer()(hook("open_empty"))
    depot.on_finalize(hook("archive"))

    lines, size, gather = depot.input(Line), depot.decision("Size", Line), depot.merge("Gather")
    shelf = depot.store("Shelf")
    pack = depot.parallel("Pack", Line, chunk_size=10, max_concurrency=4, interleave=True)
    check = pack.iterative("Check", Parcel)

    @depot.action(reentrant=True, fires="any", exclusive=True)
    def split(ctx, lines: list[Line]) -> list[Line]: ...

    @pack.action
    def wrap(ctx, lines: list[Line]) -> Parcel: ...

    @check.action(name="Weigh")
    def put_on_scales(ctx, parcel: Parcel) -> Parcel: ...

    lines.flow(to=size)
    size.flow(to=gather, otherwise=True)
    size.flow(to=split, when=handler("is_large"))
    split.flow(to=gather)
    split.catch(KeyError)(handler("skip"))
    gather.flow(to=pack, weight=10)
    pack.on_init(hook("heat_glue"))
    pack.on_finalize(hook("sweep"))
    pack.catch(TimeoutError)(handler("give_up"))
    pack.input(Line).flow(to=wrap)
    wrap.flow(to=check)
    check.input(Parcel).flow(to=put_on_scales)
    put_on_scales.flow(to=check.output(Parcel, name="Weighed"))
    check.flow(to=pack.output(Parcel))
    pack.flow(to=shelf)
    labels = depot.output(Label, retain=True, ttl=timedelta(days=7))
    pack.flow(to=labels, when=lambda ctx, parcel: parcel.grams > 0).transform(handler("print_label"), into=Label).when(
        handler("is_legible")
    )

    both, ready, rush = depot.fork("Both"), depot.join("Ready"), depot.decision("Rush")
    review = depot.structured("Review")
    approved, expired = review.accept(Approve | Pause), review.after(timedelta(days=3), do=hook("give_notice"))
    noon = depot.cron("0 12 * * *", name="Noon")

    @depot.send(to=Target("host/Action/Van/1", app="fleet"))
    def call_van(ctx, parcels: list[Parcel]) -> Note: ...

    @depot.publish(immediate=True, audience="parent")
    def tell(ctx) -> Note: ...

    depot.initial().then(both)
    both.then(review)
    both.then(noon)
    review.initial("Begin").then(approved)
    approved.then(review.final())
    expired.then(tell)
    review.then(ready)
    noon.then(ready)
    ready.then(rush)
    rush.then(call_van, when=hook("is_urgent"))
    rush.then(depot.final("Done"), otherwise=True)
    shelf.flow(to=call_van, weight=0)
    return depot


def loops():
    """The flows that the tools would lose if they were plain arrows."""
    activity = Activity("Loops")
    again, outer = activity.action(hook("again"), fires="any"), activity.structured("Outer", fires="any")
    inner, last = outer.action(hook("inner")), activity.action(hook("last"), fires="any")
    activity.initial().then(again)
    again.then(again, when=hook("is_first"))
    again.flow(int, to=again, when=handler("is_second"))
    again.then(outer)
    outer.then(outer, when=hook("is_repeated"))
    outer.then(inner, when=hook("is_inward"))
    inner.then(outer, when=hook("is_outward"))
    outer.then(last)
    last.then(last, when=hook("is_only"))
    return activity


def awkward_activity(name):
    """The name is in that of each thing that a diagram names."""
    event = new_class("Awkward", (Event,), {"name": spelt_out(name)})
    activity = Activity(name)
    activity.on_finalize(hook(name))
    action, scope = activity.action(hook(name)), activity.parallel(f"{name}{name}", event)
    decision, store = activity.decision(f"{name}?", event), activity.store(f"{name}1")
    send = activity.send(to=hook(name), name=f"{name}2")(hook(name))
    activity.accept(event).flow(to=decision)
    decision.flow(to=scope, when=handler(name))
    decision.flow(to=store, otherwise=True)
    store.flow(to=action)
    action.then(send, when=hook(name))
    action.catch(type(spelt_out(name), (Exception,), {}))(handler(name))
    scope.on_init(hook(name))
    scope.input(event, name=f"{name}3").flow(to=scope.output(event)).transform(handler(name))
    return activity
