"""A host for any behaviors, and a small entity."""

from decimal import Decimal

from pydantic import BaseModel, Field

from stateflows_es import App, Entity, Event, Request
from stateflows_es.model.topics import Topic
from stateflows_es.testing import TestHost
from tests.hosted.support import START


def host_of(*behaviors, **options):
    app = behaviors[0] if isinstance(behaviors[0], App) else App("kinds", behaviors)
    return TestHost(app, **{"now": START, "partitions": 1} | options)


def notifications(host, *skipped):
    """The key, type and data of each."""
    records = host._log.committed(Topic.NOTIFICATIONS)
    found = [(r.key.decode(), dict(r.headers)["ce_type"].decode(), r.value.decode()) for r in records]
    return [item for item in found if item[1] not in skipped]


def errors(result):
    return "; ".join(map(str, result.errors))


class Bin(BaseModel):
    name: str = Field("", max_length=3)


class Shelf(BaseModel):
    count: int = Field(0, ge=0)
    held: int = 0
    price: Decimal = Decimal(0)
    label: str | None = None
    bins: list[Bin] = []
    secret: str = "s"
    free: int = 0


class Stock(Event):
    count: int


class Hold(Event):
    count: int


class Free(Event):
    count: int


class GetFree(Request[Free]): ...


def shelves(name="Shelf", publish=False, **options):
    access = {"readable": ["count", "price", "bins", "free", "label"], "writable": ["count", "price", "label", "bins"]}
    shelf = Entity(name, data=Shelf, **access | options)

    @shelf.mutation(Stock)
    def stock(data, event):
        data.count += event.count

    @shelf.mutation(Hold, when=lambda data, event: data.free >= event.count)
    def hold(data, event):
        data.held += event.count

    shelf.computed("free", do=lambda data: data.count - data.held)
    shelf.projection(Free, publish=publish, do=lambda data: Free(count=data.free))
    return shelf
