"""The Fine chart on Quix Streams: plain branches, RocksDB, exactly once, one output record per event."""

import sys
from pathlib import Path
from typing import Any

from quixstreams import Application, State

sys.path.append(str(Path(__file__).parent.parent / "examples" / "fines"))
import oracle

servers, source, sink, state_dir, events = sys.argv[1:]


def handle(event: dict[str, Any], state: State) -> dict[str, Any]:
    case = state.get("case") or oracle.new_case()
    data = event["data"]
    consumed = oracle.apply(case, event["type"], data.get("cents", 0), data.get("dismissal", ""))
    if consumed:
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
)
app.dataframe(app.topic(source)).apply(handle, stateful=True).to_topic(app.topic(sink))
app.run(count=int(events), collect=False)
