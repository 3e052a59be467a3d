"""Events to send, and the result that they must give."""

import itertools
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
from fines import expected_of
from stateflows_es._fines import oracle
from stateflows_es._fines.app import fine

Row = dict[str, str]


class Event(NamedTuple):
    key: bytes
    value: bytes


class Workload:
    def __init__(self, rows: Iterable[Row]) -> None:
        self.rows = list(rows)
        self.expected = expected_of(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def sample(self, events: int) -> "Workload":
        """Whole cases, spread evenly, with at most about that many events."""
        names = set(list(self.expected.instances)[:: math.ceil(len(self) / events)])
        return Workload(row for row in self.rows if row["case_id"] in names)

    def stretched(self, events: int) -> "Workload":
        """Just that many. If they run out, they begin again for other cases."""
        laps = (row | {"case_id": f"{row['case_id']}-{lap}"} for lap in itertools.count() for row in self.rows)
        return Workload(itertools.islice(laps, events))

    @cached_property
    def events(self) -> list[Event]:
        keys = {name: fine[name].key.encode() for name in self.expected.instances}
        return [Event(keys[row["case_id"]], msgspec.json.encode(_event_of(row))) for row in self.rows]

    def stories(self) -> dict[str, list[dict[str, Any]]]:
        stories = defaultdict(list)
        for row in self.rows:
            stories[row["case_id"]].append(_event_of(row))
        return stories

    def require_instances(self, lines: Iterable[Mapping[str, Any]]) -> None:
        """Takes the lines of an export."""
        found = {
            name_in(line["key"]): {
                "revision": line["revision"],
                "states": list(line["states"]),
                "data": msgspec.json.decode(line["data"]),
            }
            for line in lines
        }
        require_same(found, self.expected.instances)

    def require_cases(self, cases: Mapping[str, tuple[int, oracle.Case]]) -> None:
        """Takes a peer's count of events and last state, by case."""
        found = {
            name: {
                "revision": count,
                "states": oracle.active_states(case),
                "data": {"amount": case["amount"], "expenses": case["expenses"], "paid": case["paid"]},
            }
            for name, (count, case) in cases.items()
        }
        require_same(found, self.expected.instances)


class WorkloadWithIds(Workload):
    @cached_property
    def events(self) -> list[Event]:
        bare = enumerate(super().events)
        return [Event(key, b'{"id":"%d",%b' % (number, value.removeprefix(b"{"))) for number, (key, value) in bare]


def _event_of(row: Row) -> dict[str, Any]:
    """With every column that has a value, as `stateflows load` sends it."""
    cells = ((column, cell) for column, cell in row.items() if cell and column not in ("case_id", "activity"))
    return {"type": row["activity"], "data": {name: int(cell) if name == "cents" else cell for name, cell in cells}}


def name_in(key: str) -> str:
    return key.rpartition("/")[2]


def require_same(found: Mapping[str, object], expected: Mapping[str, object]) -> None:
    if found != expected:
        name = next(name for name in (*expected, *found) if found.get(name) != expected.get(name))
        sys.exit(f"A run gave the wrong result: {name} is {found.get(name)}, not {expected.get(name)}.")
