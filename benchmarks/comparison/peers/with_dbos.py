"""The Fine chart on DBOS: a workflow for each fine, which receives its events as messages."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from dbos import DBOS
from rules import Case, consume, new_case

database_url, stories_file, results_file = sys.argv[1:]
AT_ONCE = 8


@DBOS.workflow()
def fine(events: int) -> tuple[int, Case]:
    case, received = new_case(), 0
    while received < events:
        consume(case, DBOS.recv())
        received += 1
    return received, case


def tell(story: list[dict[str, Any]]) -> tuple[int, Case]:
    handle = DBOS.start_workflow(fine, len(story))
    for event in story:  # `send_bulk` does not keep their order.
        DBOS.send(handle.workflow_id, event)
    return handle.get_result()


stories = json.loads(Path(stories_file).read_text())
DBOS(config={"name": "fines", "system_database_url": database_url, "log_level": "WARNING"})
DBOS.launch()
with ThreadPoolExecutor(AT_ONCE) as pool:
    began = time.perf_counter()
    cases = dict(zip(stories, pool.map(tell, stories.values()), strict=True))
    Path(results_file).write_text(json.dumps({"seconds": time.perf_counter() - began, "cases": cases}))
DBOS.destroy()
