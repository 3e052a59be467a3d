"""The Fine chart on Faust: plain branches, a RocksDB table, `exactly_once`, one output record per event."""

import asyncio
import logging
import os
import sys
from typing import Any

import faust
import uvloop
from rules import consume, new_case

servers, source, sink, state_dir, events = sys.argv[1:]

# Its options for these two come too late: it would keep asyncio's loop, and build debug records for each event.
asyncio.set_event_loop(uvloop.new_event_loop())
logging.disable(logging.INFO)

app = faust.App(
    sink,
    broker=f"kafka://{servers}",
    store="rocksdb://",
    datadir=state_dir,
    processing_guarantee="exactly_once",
    topic_partitions=4,
    topic_disable_leader=True,
    web_enabled=False,
    broker_commit_interval=1.0,
    broker_max_poll_records=2000,
    producer_linger=0.05,
    producer_max_batch_size=256 * 1024,
)
outputs = app.topic(sink, key_serializer="raw")
cases = app.Table("cases", key_type=bytes)


@app.agent(app.topic(source, key_serializer="raw"))
async def handle(stream: faust.Stream[dict[str, Any]]) -> None:
    left = int(events)
    async for key, event in stream.items():
        case = cases.get(key) or new_case()
        if consumed := consume(case, event):
            cases[key] = case
        await outputs.send(key=key, value={"consumed": consumed, "case": case})
        if not (left := left - 1):
            await app.producer.flush()
            await app.consumer.commit()
            os._exit(0)  # Its own shutdown sometimes crashes.


sys.argv[1:] = "worker", "--loglevel", "warn"
app.main()
