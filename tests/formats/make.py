"""Writes the fixture of the present format, if there is none: `make fixtures`.

It runs the app on a real broker, leaves work of every kind pending, and dumps all topics with their offsets and ids.
"""

import asyncio
import logging
import sys
import tempfile
import time
from decimal import Decimal
from pathlib import Path

import msgspec
import pytest

from stateflows_es.local.broker import Broker
from stateflows_es.model.topics import Topic
from stateflows_es.wire.catalog import FORMAT
from tests.formats.app import PREFIX, Note, Pay, Ship, app, instance
from tests.formats.dump import Dump, Record, Shelf, fixture_of
from tests.support.stage import Stage
from tests.support.waiting import until

PARTITIONS = 2


async def live(stage):
    (file := stage.directory / "notes.csv").write_text("order,type,text\n1,formats.Note,loaded\n")
    columns = "--instance-column", "order", "--type-column", "type"
    await stage.run("load", file, "--behavior", "StateMachine/Order", *columns)

    async def has_settled():
        lines = await stage.export()
        texts = [lines.get(name, {"data": {"texts": []}})["data"]["texts"] for name in ("1", "2", "line")]
        return ["till 12.51" in texts[0], "till 12.51" in texts[1], texts[2]] == [True, True, ["a", "b"]]

    async with stage.worker(), stage.client() as client:
        first, second, line = (client[instance(name)] for name in ("Order/1", "Order/2", "Line/line"))
        await client[instance("Purse/till")].initialize()
        await first.send(Note(text="long " * 60))
        await first.send(Ship())
        await second.send(Pay(euros=Decimal("12.50")), id="pay-2")
        await stage.produce((None, "0.01"), topic="takings", partition=0)
        await stage.produce((instance("Order/1").key, "not an event"))
        await line.input([Note(text=text) for text in "ab"], stream=True, id="first")
        for name in "Held/held", "Retried/retried", "Skipped/skipped":
            await client[instance(name)].post(Note(text="filed"))
        await client[instance("Held/held")].post(Note(text="behind"))
        await client[instance("Order/3")].pause("audit")
        await client[instance("Order/3")].post(Note(text="after the audit"))
        await stage.expect("dead-letters", 3)
        await until(has_settled)
    # Its snapshots cover all that, and the turns that follow are the tail.
    async with stage.worker(), stage.client() as client:
        await client[instance("Order/1")].send(Note(text="in the tail"))
    await stage.produce((instance("Order/1").key, {"type": "formats.Note", "data": {"text": "unread"}}))
    await stage.produce((None, "1.00"), topic="takings", partition=0)


async def make(servers, directory):
    with pytest.MonkeyPatch.context() as environment:
        async with Stage(servers, directory, environment) as stage:
            stage.prefix = PREFIX
            stage.set(prefix=PREFIX)
            stage.use(app, "tests.formats.app:app")
            await stage.create(PARTITIONS)
            await stage.create_topic("takings")
            await live(stage)
            return Dump(
                time.time_ns() // 1_000_000, PARTITIONS, (await stage.run("export")).lines, await shelves(stage)
            )


async def shelves(stage):
    found = []
    async with stage.log() as log:
        for topic in *Topic, "takings":
            records, name = await stage.read(topic), stage.name(topic)
            topic_id = (await log.connection.describe([name]))[name].id
            async with stage.consumer(topic) as (consumer, places):
                for place, end in (await consumer.end_offsets(places)).items():
                    own = (each for each in records if each.partition == place.partition)
                    kept = [Record(e.offset, e.timestamp, e.key, e.value, list(e.headers)) for e in own]
                    found.append(Shelf(name, topic_id, place.partition, end, kept))
    return found


def main():
    if (path := fixture_of(FORMAT)).exists():
        sys.exit(f"{path.name} exists. A fixture is never made again once it is released: a new format gets its own.")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="stateflows-") as directory:
        broker = Broker(Path(directory, "kafka"))
        try:
            broker.start()
            dump = asyncio.run(make(broker.address(), Path(directory)))
        finally:
            broker.stop(wipe=True)
    path.write_bytes(msgspec.json.encode(dump).replace(b'{"offset":', b'\n{"offset":') + b"\n")


if __name__ == "__main__":
    main()
