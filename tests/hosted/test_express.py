"""The short way must write what the long way writes, byte for byte."""

import asyncio
import json
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from msgspec.structs import fields
from pydantic import BaseModel

from stateflows_es import App, Entity, Event, Request, StateMachine
from stateflows_es.model.outcome import Instance, Outcome
from stateflows_es.model.topics import Topic
from stateflows_es.runtime.express import Express
from stateflows_es.runtime.recorder import Recorder
from stateflows_es.testing import TestHost
from stateflows_es.wire.journal import TURN
from stateflows_es.wire.records import home_of

PARTITIONS = 2


class Do(Event, name="express.Do"):
    what: str = "count"
    size: int = 0


class Flip(Event, name="express.Flip"): ...


class Later(Event, name="express.Later"): ...


class Go(Event, name="express.Go"):
    to: str


class Peek(Request[int], name="express.Peek"): ...


class Brief(Event, name="express.Brief", ttl=timedelta(hours=1)): ...


class Note(Event, name="express.Note"):
    text: str


class Tally(BaseModel):
    count: int = 0
    text: str = ""


def build():
    sink = Entity("Sink", data=Tally)
    machine = StateMachine("Thing", data=Tally, on_unhandled="dead-letter")
    live = machine.state("Live", initial=True)
    even, odd = live.state("Even", initial=True), live.state("Odd")
    even.on(Flip, to=odd)
    odd.on(Flip, to=even)
    odd.defer(Later)
    even.on(Later)
    live.on(Brief)
    live.on(Peek, do=lambda ctx, peek: ctx.respond(peek, ctx.data.count) if ctx.data.count % 2 else None)
    timed, own, nested = machine.state("Timed"), machine.state("Own", data=Tally), machine.state("Nested")
    nested.state("Inner", initial=True)
    timed.after(timedelta(minutes=1), to=live)
    plain = machine.state("Plain")
    own.on(Peek)
    own.on(Later)
    for state in timed, own, nested, plain:
        state.on(Flip, to=live)
    own.on(Do, do=lambda ctx, _: setattr(ctx.data_of(own), "count", 1))
    for name, target in {
        "timed": timed,
        "plain": plain,
        "own": own,
        "past": nested.history("Past"),
        "end": machine.final("End"),
    }.items():
        live.on(Go, to=target, when=lambda _, go, name=name: go.to == name)

    @sink.mutation(Do)
    def add(data, event):
        data.count += 1

    def act(ctx, do):
        ctx.data.count += 1
        match do.what:
            case "write":
                ctx.data.text = "x" * do.size
            case "publish":
                ctx.publish(Note(text="x" * do.size))
            case "keep":
                ctx.publish(Note(text="kept"), retain=True, ttl=timedelta(days=do.size) or None)
            case "at once":
                ctx.publish(Note(text="now"), immediate=True)
            case "send":
                ctx.send(sink[f"from {ctx.instance}"], Do())
            case "schedule":
                ctx.schedule(Flip(), after=timedelta(days=1))
            case "spoil":
                ctx.data.count = "many"
            case "fail":
                raise ValueError("as asked")
            case "async" | "wait" | "run":
                return act_later(ctx, do)
        return None

    async def act_later(ctx, do):
        if do.what == "wait":
            await asyncio.sleep(0)
        elif do.what == "run":
            await ctx.run(asyncio.sleep, 0)
        ctx.data.count += 1

    live.on(Do, do=act)
    return App("express", [machine, sink])


WHATS = ["write", "publish", "keep", "at once", "send", "schedule", "spoil", "fail", "async", "wait", "run"]
ODD_VALUES = [
    b'{"type": "express.Flip"}',
    b'{"data": null, "type": "express.Flip"}',
    b' {"type" : "express\\u002eFlip" , "data" : { } } ',
    b'{"type": "express.Do", "type": "express.Flip", "data": {"size": "x"}, "data": {}}',
    b'{"type": "express.Flip", "id": "same"}',
    b'{"type": "express.Do", "data": {"size": "large"}}',
    b'{"type": "express.Do", "data": [1]}',
    b'{"type": "express.Do", "data": {"what": "\xff"}}',
    b'{"type": "express.Do", "data": ' + b"[" * 400 + b"]" * 400 + b"}",
    b'{"type": "\xff"}',
    b'{"type": "\\ud800"}',
    b'{"type": "Reset"}',
    b'{"type": "Unknown"}',
    b'{"type": ""}',
    b'{"type": 7}',
    b'{"type": "express.Flip"} x',
    b"[]",
    b"",
    None,
]


def records(seed):
    """A key comes by one input only, since the order of two is left to chance."""
    random = Random(seed)
    keys = [f"host/StateMachine/Thing/{n}" for n in range(40)] + [f"host/Entity/Sink/{n}" for n in range(3)]
    keys += ["other/StateMachine/Thing/1", "host/StateMachine/Thing/a%20b", f"host/StateMachine/Thing/{'k' * 1500}"]
    for _ in range(2500):
        what = random.choice(WHATS) if random.random() < 0.5 else "count"
        size = random.choice([0, 0, 0, 1, 1, 150, 200, 300, 2000, 2 << 20 if what == "publish" else 5])
        name, data = random.choices(
            [
                ("Do", {"what": what, "size": size}),
                ("Go", {"to": random.choices(["timed", "own", "plain", "past", "end", "none"], [9, 9, 9, 1, 1, 3])[0]}),
                *((name, {}) for name in ("Flip", "Later", "Peek", "Brief")),
            ],
            [20, 4, 12, 4, 2, 1],
        )[0]
        value = json.dumps({"type": f"express.{name}", "data": data}).encode()
        key, stray = random.choice(keys).encode(), 0
        if random.random() < 0.03:
            key, stray = random.choice(
                [(b"host/StateMachine/Thing/stray", 1), (b"host/Action/No/1", 0), (b"\xff", 0), (b"a/b", 0), (b"", 0)]
            )
        value = random.choice(ODD_VALUES) if random.random() < 0.08 else value
        yield (home_of(key, PARTITIONS) + stray) % PARTITIONS, (key or None, value, [])


async def written(seed):
    """By topic and key. Where one commit ends and the next begins is left out."""
    async with TestHost(build(), now=datetime(2030, 1, 1, tzinfo=UTC), partitions=PARTITIONS) as host:
        for partition, record in records(seed):
            host._log.append((Topic.EVENTS, partition), record)
        await host.settle()
        found = defaultdict(list)
        for record in host._log.committed(Topic.JOURNAL):
            if TURN.wrote(record.value):
                found["turn", record.key].append(record.value)
        for record in host._log.committed(Topic.NOTIFICATIONS):
            is_numbered = b'"now"' in record.value  # among all of its partition
            found["notification", record.key].append((record.value, None if is_numbered else [*record.headers]))
        for record in host._log.committed(Topic.RETAINED):
            found["retained", record.key] = [record.value, [*record.headers]]
        for record in host._log.committed(Topic.DEAD_LETTERS):
            headers = dict(record.headers)
            found["letter", headers["dl_partition"], headers["dl_offset"]] = [headers["dl_status"], headers["dl_error"]]
        await host.restart()  # Recovery checks the count of stored records.
        for cache in host._worker.caches:
            found |= {("instance", name): value for name, value in cache.scan("instance/")}
        return found


@pytest.mark.parametrize("seed", range(4))
async def test_everything_written_is_the_same_with_and_without_it(seed, monkeypatch):
    ways = Counter()

    def count(owner, name):
        real = getattr(owner, name)

        def counted(*arguments):
            ways[name, result := real(*arguments)] += 1
            return result

        monkeypatch.setattr(owner, name, counted)

    count(Express, "take"), count(Express, "_record"), count(Recorder, "record")
    monkeypatch.setattr("stateflows_es.runtime.sequencer._SLICE_TURNS", 8)  # so that few instances are busy
    short = await written(seed)
    assert min(ways[name, result] for name in ("take", "_record") for result in (True, False)) > 20
    assert ways["record", None] > 500

    ways.clear()
    monkeypatch.setattr(Express, "decode_ahead", lambda self, source, records: records)
    long = await written(seed)
    assert set(ways) == {("record", None)}
    assert short.keys() == long.keys()
    for name in long:
        assert short[name] == long[name], name


def test_a_new_field_of_an_outcome_or_an_instance_is_thought_of():
    """`Shortcut.run` must leave a turn that sets it to `lifecycle.conclude`, or else `wire.bare` must write it."""
    assert (len(fields(Outcome)), len(fields(Instance))) == (23, 10)
