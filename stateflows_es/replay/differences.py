"""How a replayed turn differs from the recorded one, and how alike differences are counted together."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec

from stateflows_es.model.keys import class_of
from stateflows_es.model.times import from_datetime, to_text

_LONGEST_VALUE = 300
_EXAMPLES = 5
_MOST_GROUPS = 1000
# The values of these are few, and say what kind of difference it is.
_TELLING = ("status", "lifecycle", "states")
_INDEX = re.compile(r"\[[^\]]*\]")


@dataclass(frozen=True, slots=True)
class Change:
    """`what` is a path, such as `data.lines[2].count`. Each side is JSON, or None where it has no such thing."""

    what: str
    recorded: str | None
    replayed: str | None

    def _line(self, first: str = "recorded", second: str = "replayed") -> dict[str, Any]:
        sides = (first, self.recorded), (second, self.replayed)
        return {"what": self.what} | {name: msgspec.Raw(side) for name, side in sides if side is not None}


@dataclass(frozen=True, slots=True)
class Difference:
    """An instance's first turn that today's code would have taken otherwise. `str()` gives it as a diff."""

    key: str
    revision: int
    time: datetime
    type: str
    data: str
    """The event's JSON."""
    changes: tuple[Change, ...]

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        time = to_text(from_datetime(self.time))
        yield f"{self.key}, revision {self.revision} at {time}: {self.type} {_cut(self.data)}"
        for change in self.changes:
            for sign, value in ("-", change.recorded), ("+", change.replayed):
                if value is not None:
                    yield f"  {sign} {change.what}: {_cut(value)}"

    def _line(self) -> dict[str, Any]:
        changes = [change._line() for change in self.changes]
        turn = {"revision": self.revision, "time": to_text(from_datetime(self.time)), "type": self.type}
        return {"key": self.key, **turn, "data": msgspec.Raw(self.data), "changes": changes}


@dataclass
class Group:
    first: Difference
    count: int = 0
    keys: list[str] = field(default_factory=list)


class Groups:
    """Alike differences are in the same class, event type and paths. It keeps a bounded number."""

    def __init__(self) -> None:
        self._groups: dict[object, Group] = {}
        self.count = 0

    def add(self, difference: Difference) -> None:
        self._add(Group(difference, 1, [difference.key]))

    def merge(self, other: "Groups") -> None:
        self.count += other.count - sum(group.count for group in other.largest_first())
        for group in other.largest_first():
            self._add(group)

    def largest_first(self) -> list[Group]:
        return sorted(self._groups.values(), key=lambda group: (-group.count, group.first.key))

    def _add(self, more: Group) -> None:
        self.count += more.count
        if (kind := _kind_of(more.first)) in self._groups or len(self._groups) < _MOST_GROUPS:
            group = self._groups.setdefault(kind, Group(more.first))
            group.count += more.count
            group.keys += more.keys[: _EXAMPLES - len(group.keys)]


def _kind_of(difference: Difference) -> object:
    """Where another transition was taken, all else follows from that."""
    changes = [each for each in difference.changes if each.what in _TELLING] or difference.changes
    paths = frozenset((*_INDEX.sub("", each.what).split(".")[:2], *_telling_part(each)) for each in changes)
    return class_of(difference.key), difference.type, paths


def _telling_part(change: Change) -> tuple[object, ...]:
    if change.what != "states":
        return (change.recorded, change.replayed) if change.what in _TELLING else ()
    # Other regions' states only happened to be active, so the outermost that each side has alone stands for all.
    recorded, replayed = (msgspec.json.decode(side or "[]") for side in (change.recorded, change.replayed))
    return tuple(
        next((name for name in a if name not in b), None) for a, b in ((recorded, replayed), (replayed, recorded))
    )


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
