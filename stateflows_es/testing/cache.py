"""The cache port in memory."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, Mapping

from stateflows_es.runtime.ports import Mark


class MemoryCache:
    def __init__(self) -> None:
        self._records: dict[str, bytes] = {}
        # Python orders text by code point, as RocksDB orders its UTF-8.
        self._names: list[str] = []
        self._mark: Mark | None = None

    def mark(self) -> Mark | None:
        return self._mark

    def get(self, name: str) -> bytes | None:
        return self._records.get(name)

    def write(self, records: Mapping[str, bytes | None], mark: Mark | None) -> None:
        for name, value in records.items():
            if value is not None:
                if name not in self._records:
                    insort(self._names, name)
                self._records[name] = value
            elif self._records.pop(name, None) is not None:
                del self._names[bisect_left(self._names, name)]
        self._mark = mark

    def scan(self, prefix: str, start: str = "") -> Iterator[tuple[str, bytes]]:
        names = self._names
        index = bisect_left(names, max(prefix, start))
        while index < len(names) and (name := names[index]).startswith(prefix):
            yield name, self._records[name]
            index = bisect_right(names, name)

    def clear(self) -> None:
        self._records.clear()
        self._names.clear()
        self._mark = None
