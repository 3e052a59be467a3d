"""A temporary store for a pass over the journal. It keeps the latest records in memory, and the rest on disk."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Protocol

from stateflows_es.cache import RocksCache, open_temporary_cache

_MEMORY_BYTES = 16 << 20
_OVERHEAD_BYTES = 150


class Store(Protocol):
    def get(self, name: str) -> bytes | None: ...

    def put(self, name: str, value: bytes | None) -> None: ...


class Scratch:
    def __init__(self, stack: ExitStack, most_bytes: int) -> None:
        self._stack, self._most_bytes = stack, most_bytes
        self._disk: RocksCache | None = None
        self._recent: dict[str, bytes | None] = {}
        self._bytes = 0

    def get(self, name: str) -> bytes | None:
        value = self._recent.get(name)
        return value if value is not None or self._disk is None or name in self._recent else self._disk.get(name)

    def put(self, name: str, value: bytes | None) -> None:
        old, self._recent[name] = self._recent.get(name), value
        self._bytes += len(value or b"") - (len(old) if old else -_OVERHEAD_BYTES - len(name))
        if self._bytes > self._most_bytes:
            self._flush()

    def scan(self, prefix: str = "") -> Iterator[tuple[str, bytes]]:
        """In the order of the names, as they are now."""
        if self._disk is not None:
            return self._flush().scan(prefix)
        found = ((name, value) for name, value in self._recent.items() if value is not None and name.startswith(prefix))
        return iter(sorted(found))

    def _flush(self) -> RocksCache:
        self._disk = self._disk or self._stack.enter_context(open_temporary_cache())
        self._disk.write(self._recent, None)
        self._recent, self._bytes = {}, 0
        return self._disk


@contextmanager
def open_scratch(*, is_hot: bool = True) -> Iterator[Scratch]:
    """A hot one has its recent records read and written again. Any other needs only enough memory to batch writes."""
    with ExitStack() as stack:
        yield Scratch(stack, _MEMORY_BYTES if is_hot else _MEMORY_BYTES // 16)


class Within:
    """A part of a store, for names that would clash with another's."""

    def __init__(self, store: Store, prefix: str) -> None:
        self._store, self._prefix = store, prefix

    def get(self, name: str) -> bytes | None:
        return self._store.get(self._prefix + name)

    def put(self, name: str, value: bytes | None) -> None:
        self._store.put(self._prefix + name, value)
