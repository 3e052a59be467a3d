"""The Fine chart on Quix Streams: plain branches, RocksDB, exactly once, one output record per event."""

import sys
from typing import Any

from quixstreams import Application, State
from rules import consume, new_case

servers, source, sink, state_dir, events = sys.argv[1:]


def handle(event: dict[str, Any], state: State) -> dict[str, Any]:
    case = state.get("case") or new_case()
    if consumed := consume(case, event):
        state.set("case", case)
    return {"consumed": consumed, "case": case}


app = Application(
    broker_address=servers,
    consumer_group=sink,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=1.0,
    state_dir=state_dir,
    loglevel="WARNING",
    producer_extra_config={"linger.ms": 100},
    consumer_extra_config={"fetch.queue.backoff.ms": 10},
)
app.dataframe(app.topic(source)).apply(handle, stateful=True).to_topic(app.topic(sink))
app.run(count=int(events), collect=False)
