"""The table of instances. The most recently used stay decoded in memory."""

from stateflows_es.model.outcome import Instance
from stateflows_es.runtime.ledger import Ledger
from stateflows_es.wire.stored import decode_instance

TABLE = "instance/"
MAX_INSTANCE_BYTES = 16 << 20

Stored = tuple[Instance, bytes | None]
"""An instance with its stored value, which the next change is worked out against."""

_NEW: Stored = (Instance(), None)
_OVERHEAD_BYTES = 400


class Instances:
    """Two generations stand in for an LRU list: when the young one is full, the old one is dropped."""

    def __init__(self, ledger: Ledger, memory_bytes: int) -> None:
        self._ledger = ledger
        self._generation_bytes = memory_bytes // 2
        self._room = self._generation_bytes
        self.young: dict[str, Stored] = {}
        """To be here proves that a key is canonical, and that this partition is its home."""
        self._old: dict[str, Stored] = {}

    def get(self, key: str) -> Stored:
        if stored := self.young.get(key) or self._old.get(key):
            return stored
        value = self._ledger.get(TABLE + key)
        return _NEW if value is None else (decode_instance(value), value)

    def forget(self, key: str) -> None:
        self.young.pop(key, None)
        self._old.pop(key, None)

    def remember(self, key: str, instance: Instance, value: bytes) -> None:
        previous = self.young.get(key)
        self.young[key] = instance, value
        # The data is held twice: in the instance and in its value.
        if previous is None:
            self._room -= _OVERHEAD_BYTES + len(key) + 2 * len(value)
        else:
            self._room -= 2 * (len(value) - len(previous[1] or b""))
        if self._room < 0:
            self._old, self.young, self._room = self.young, {}, self._generation_bytes
