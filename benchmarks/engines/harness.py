"""Times one engine on the cases in a JSON file, and prints its time and results as JSON."""

import gc
import json
import sys
import time
from pathlib import Path
from typing import Any, Protocol

# Few enough that the peers' live objects stay small, so that no engine is timed on the garbage collector.
CASES_AT_ONCE = 100


class Case(Protocol):
    """One fine. Only `send` counts towards the rate."""

    def __init__(self, name: str) -> None: ...

    def prepare(self, activity: str, cents: int, dismissal: str) -> Any: ...

    def send(self, event: Any) -> None: ...

    def result(self) -> dict[str, Any]:
        """`states`, `data` and `receipts`."""


def measure(case_type: type[Case]) -> None:
    stories = list(json.loads(Path(sys.argv[1]).read_text()).items())
    creating, sending, results = 0.0, 0.0, {}
    for first in range(0, len(stories), CASES_AT_ONCE):
        batch = dict(stories[first : first + CASES_AT_ONCE])
        gc.collect()
        gc.freeze()
        start = time.process_time()
        cases = {name: case_type(name) for name in batch}
        creating += time.process_time() - start
        events = [(cases[name], cases[name].prepare(*step)) for name, story in batch.items() for step in story]
        gc.disable()
        start = time.process_time()
        for case, event in events:
            case.send(event)
        sending += time.process_time() - start
        gc.enable()
        results |= {name: case.result() for name, case in cases.items()}
        del cases, events, case, event
    json.dump({"sending": sending, "creating": creating, "results": results}, sys.stdout)
