"""Projects a stage's journal, asks its read model, and holds both to what the tools on Kafka say."""

import asyncio
import json
from collections import Counter
from contextlib import asynccontextmanager, suppress

import asyncpg
import msgspec
from msgspec.structs import asdict

from stateflows_es.model.keys import class_of
from stateflows_es.readmodel.database import Unavailable, schema_of
from stateflows_es.readmodel.index import read_indexed
from stateflows_es.readmodel.projector import open_projector
from stateflows_es.readmodel.queries import Filter, open_read_model
from stateflows_es.replay.export import export_partition
from stateflows_es.replay.inspection import restored_copy
from stateflows_es.replay.letters import open_events
from stateflows_es.replay.past import read_history
from stateflows_es.settings import Settings
from tests.support.waiting import until

EXPORTED = "key", "status", "version", "revision", "states", "data", "held", "waiting", "paused"
IN_HISTORY = "revision", "time", "type", "data", "status", "errors", "transitions", "states", "version", "changed"


async def project(stage, *, until_idle=True):
    async with stage.log() as log, open_projector(log, list(stage.app._projections.values())) as projector:
        await projector.run(until_idle=until_idle)


@asynccontextmanager
async def projecting(stage):
    task = asyncio.create_task(project(stage, until_idle=False))
    try:
        yield task
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


@asynccontextmanager
async def read_model(stage):
    async with stage.log() as log, open_read_model(log.settings, log, await log.layout()) as model:
        yield model


@asynccontextmanager
async def connected(stage):
    """As a user would, to the stage's schema."""
    path = {"search_path": f'"{schema_of(stage.prefix)}"'}
    connection = await asyncpg.connect(Settings.read().database_url.get_secret_value(), server_settings=path)
    try:
        yield connection
    finally:
        connection.terminate()


async def sql(stage, query, *arguments):
    async with connected(stage) as connection:
        return [tuple(row) for row in await connection.fetch(query, *arguments)]


async def lag_of(stage):
    """None while there is no read model."""
    with suppress(Unavailable):
        async with read_model(stage) as model:
            return await model.lag()


async def caught_up(stage):
    async def has_no_lag():
        lag = await lag_of(stage)
        names = {each.name for each in lag.projections if not each.behind} if lag else None
        return lag and not lag.behind and names == stage.app._projections.keys()

    await until(has_no_lag)


async def listed(model, limit=1000, **filter):
    found, after = [], None
    while True:
        page = await model.page(Filter(**filter), after, limit)
        found += page.instances
        if (after := page.next) is None:
            return found


async def names(model, **filter):
    return [each.key.rpartition("/")[2] for each in await listed(model, **filter)]


async def all_turns(model, key, limit=50):
    """The oldest first."""
    turns, before = [], None
    while True:
        page = await model.history(key, before, limit)
        turns += page.turns
        if (before := page.next) is None:
            return turns[::-1]


async def all_letters(model, tenant=None, limit=2):
    found, after = [], None
    while True:
        page = await model.letters(tenant, after=after, limit=limit)
        found += page.letters
        if (after := page.next) is None:
            return found


def plain(value):
    return json.loads(msgspec.json.encode(value))


def spelt(line, fields):
    """Byte for byte."""
    return msgspec.json.encode({name: line[name] for name in fields if line.get(name) is not None})


async def assert_mirrors_kafka(stage):
    """The instances, their counts and the open letters are what a worker would restore."""
    async with stage.log() as log, read_model(stage) as model:
        layout, exported, letters = await log.layout(), [], []
        for partition in range(layout.partitions):
            exported += [line async for line in export_partition(log, layout, partition)]
            async with restored_copy(log, layout, partition) as (cache, _):
                letters += map(asdict, open_events(cache, 0))
        everything = await listed(model, limit=3)
        started = [asdict(each) for each in everything if each.status != "NotInitialized"]
        assert sorted(spelt(line, EXPORTED) for line in started) == sorted(spelt(line, EXPORTED) for line in exported)

        found = [{name: getattr(each, name) for name in letters[0]} for each in await all_letters(model)]
        assert sorted(map(msgspec.json.encode, found)) == sorted(map(msgspec.json.encode, letters))

        expected = Counter((class_of(it.key), name) for it in everything for name in (it.status, *it.states))
        expected += Counter((class_of(letter["address"]), None) for letter in letters)
        counted = {
            (class_key, name): count
            for class_key, counts in (await model.counts(None)).items()
            for name, count in (counts.statuses | counts.states | {None: counts.letters}).items()
            if name or count
        }
        assert counted == expected
        return everything


async def assert_history_mirrors_journal(stage, keys):
    async with stage.log() as log, read_model(stage) as model:
        layout = await log.layout()
        for key in keys:
            lines = [line async for line in read_history(log, layout, key)]
            indexed = read_history(log, layout, key, index=lambda *arguments: read_indexed(model, *arguments))
            assert msgspec.json.encode([line async for line in indexed]) == msgspec.json.encode(lines)

            lines = [line for line in lines if isinstance(line, dict)]
            turns = await all_turns(model, key, limit=7)
            fields = *IN_HISTORY, "published", "sent"
            assert [spelt(asdict(turn), fields) for turn in turns] == [spelt(line, fields) for line in lines]
            afters = [line["after"] and (line["after"]["status"], line["after"]["data"]) for line in lines]
            assert [turn.lifecycle and (turn.lifecycle, turn.after) for turn in turns] == afters
