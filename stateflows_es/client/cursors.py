"""Where a watch has got to, as text that a user can store."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from stateflows_es.model.errors import UsageError, excerpt

_FORM = re.compile(r"([^:]+):(\d{1,9}=\d{1,19}(?:,\d{1,9}=\d{1,19})*)(?::(\d{1,19})(?::(\d{1,14}))?)?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Cursor:
    topic_id: str
    offsets: Mapping[int, int]
    """Where to read next in each partition of the notifications topic."""
    after: int | None = None
    """While the answer to the first query is being given: the sequence of the last of it that was."""
    since: int | None = None
    """That query's."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (isinstance(text, str) and (parts := _FORM.fullmatch(text))):
            raise UsageError(f"{excerpt(str(text))} is not the cursor of a watch")
        offsets = {int(number): int(offset) for number, offset in re.findall(r"(\d+)=(\d+)", parts[2])}
        if max(offsets.values()) >= 2**63:
            raise UsageError(f"{excerpt(text)} is not the cursor of a watch: Kafka has no such offset")
        after, since = (None if number is None else int(number) for number in parts.group(3, 4))
        return cls(parts[1], offsets, after, since)

    def __str__(self) -> str:
        offsets = ",".join(f"{partition}={offset}" for partition, offset in self.offsets.items())
        query = () if self.after is None else (self.after,) if self.since is None else (self.after, self.since)
        return ":".join(map(str, (self.topic_id, offsets, *query)))

    def at(self, partition: int, offset: int) -> Self:
        return replace(self, offsets={**self.offsets, partition: offset})
