"""An activity that is nearly always in the middle of two nested scopes, and says so in its output."""

import asyncio
import json
from collections import Counter
from datetime import timedelta

from pydantic import BaseModel

from stateflows_es import Activity, App, Event
from tests.support.cluster import headers_of

BATCH, SACK, SCOOP = 500, 100, 20


class Grain(BaseModel):
    number: int


class Flour(BaseModel):
    number: int


class Opened(Event): ...


class Filled(Event): ...


class Closed(Event): ...


class Totals(BaseModel):
    ground: int = 0
    total: int = 0


mill = Activity("Mill", data=Totals, publish_info=False, checkpoint_every=timedelta(milliseconds=20))
sacks = mill.iterative("Sacks", Grain, chunk_size=SACK)
scoops = sacks.parallel("Scoops", Grain, chunk_size=SCOOP, max_concurrency=2)
sacks.on_init(lambda ctx: ctx.publish(Opened()))
scoops.on_finalize(lambda ctx: ctx.publish(Filled()))
sacks.on_finalize(lambda ctx: ctx.publish(Closed()))


@scoops.action
async def grind(ctx, grains: list[Grain]) -> list[Flour]:
    await asyncio.sleep(0.005)
    ctx.data.ground += len(grains)
    ctx.data.total += sum(grain.number for grain in grains)
    return [Flour(number=grain.number) for grain in grains]


mill.input(Grain).flow(to=sacks)
sacks.input(Grain).flow(to=scoops)
scoops.input(Grain).flow(to=grind)
grind.flow(to=scoops.output(Flour))
scoops.flow(to=sacks.output(Flour))
sacks.flow(to=mill.output(Flour))

app = App("mills", [mill])


async def feed(handle, numbers):
    """The same numbers again are the same batches."""
    for start in range(0, len(numbers), BATCH):
        batch = numbers[start : start + BATCH]
        await handle.feed([Grain(number=number) for number in batch], id=f"from-{batch[0]}")


def count_types(records):
    return Counter(headers_of(record)["ce_type"] for record in records)


def is_within_a_scope(records):
    """By the notifications of one instance: whether some sacks of a batch are filled, and others are not."""
    return count_types(records)["Filled"] % (BATCH // SACK) > 0


async def assert_exact(stage, fed):
    """`fed` has the numbers by instance. The data would count a completed chunk that ran again."""
    records, stored = await stage.read("notifications"), await stage.export()
    assert {record.key.decode() for record in records} == {mill[instance].key for instance in fed}
    for instance, numbers in fed.items():
        own = [record for record in records if record.key.decode() == mill[instance].key]
        found = Counter(json.loads(each.value)["number"] for each in own if headers_of(each)["ce_type"] == "Flour")
        missing, surplus = Counter(numbers) - found, found - Counter(numbers)
        assert (missing.total(), surplus.total()) == (0, 0), (list(missing)[:10], list(surplus)[:10])
        hooks = {"Opened": len(numbers) // BATCH, "Filled": len(numbers) // SACK, "Closed": len(numbers) // BATCH}
        assert count_types(own) == {"Flour": len(numbers), **hooks}
        assert stored[instance]["data"] == {"ground": len(numbers), "total": sum(numbers)}
    assert len({headers_of(record)["ce_id"] for record in records}) == len(records)
    assert await stage.read("dead-letters") == []
