"""The cache port in memory."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping

from stateflows_es.runtime.ports import Mark


class MemoryCache:
    def __init__(self) -> None:
        self._records: dict[str, bytes] = {}
        # Python orders text by code point, as RocksDB orders its UTF-8.
        self._names: list[str] = []
        self._mark: Mark | None = None
        self._memo: bytes | None = None
        self._scans = 0

    def mark(self) -> Mark | None:
        return self._mark

    def get(self, name: str) -> bytes | None:
        name.encode()  # fails where RocksDB's would
        return self._records.get(name)

    def write(self, records: Mapping[str, bytes | None], mark: Mark | None) -> None:
        if self._scans:  # they go on with what they began on
            self._records, self._names, self._scans = self._records.copy(), self._names.copy(), 0
        for name, value in records.items():
            if value is not None:
                if name not in self._records:
                    insort(self._names, name)
                self._records[name] = value
            elif self._records.pop(name, None) is not None:
                del self._names[bisect_left(self._names, name)]
        self._mark = mark

    def scan(self, prefix: str, start: str = "") -> Iterator[tuple[str, bytes]]:
        records, names = self._records, self._names
        self._scans += 1
        try:
            for index in range(bisect_left(names, max(prefix, start)), len(names)):
                if not (name := names[index]).startswith(prefix):
                    break
                yield name, records[name]
        finally:
            if names is self._names:
                self._scans -= 1

    def memo(self) -> bytes | None:
        return self._memo

    def set_memo(self, memo: bytes) -> None:
        self._memo = memo

    def clear(self) -> None:
        self._records, self._names, self._mark, self._memo, self._scans = {}, [], None, None, 0
