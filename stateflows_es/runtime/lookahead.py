"""Decodes bare events before their turn comes, since many in a row cost less than one at a time."""

from collections.abc import Iterator
from itertools import chain, islice

import msgspec

from stateflows_es.model.envelope import Arrival, Envelope, Origin
from stateflows_es.model.keys import is_plain_key
from stateflows_es.model.times import LATEST
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.ports import Record
from stateflows_es.wire.bare import MAX_BYTES, decode_bare
from stateflows_es.wire.records import home_of

_AT_ONCE = 128


class Lookahead:
    def __init__(self, origin: Origin, partitions: int, live: Instances) -> None:
        self._origin = origin
        self._partitions = partitions
        self._live = live

    def decode(self, records: Iterator[Record]) -> Iterator[Record | Envelope]:
        """One that is small, bare and at home becomes what `decode_event` would give. Any other stays as it is."""
        return chain.from_iterable(iter(lambda: self._decode(islice(records, _AT_ONCE)), []))

    def _decode(self, records: Iterator[Record]) -> list[Record | Envelope]:
        items: list[Record | Envelope] = []
        keys: dict[bytes | None, str] = {}
        for record in records:
            raw_key, value, time, key = record.key, record.value, record.timestamp, ""
            if not record.headers and value and len(value) <= MAX_BYTES and 0 <= time <= LATEST:
                try:
                    bare = decode_bare(value)
                    key = keys.get(raw_key) or keys.setdefault(raw_key, self._key_at_home(raw_key))
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                    pass
            if key and (data := bytes(bare.data)) != b"null":
                arrival = Arrival(self._origin, record.offset, time, raw_key, value, record.headers)
                items.append(Envelope(arrival, key, bare.type, data, time, {}))
            else:
                items.append(record)
        return items

    def _key_at_home(self, raw: bytes | None) -> str:
        """Nothing, unless it is short and canonical, and belongs on this partition."""
        if not raw or len(raw) > MAX_BYTES:
            return ""
        if (key := raw.decode()) in self._live.young:
            return key
        return key if is_plain_key(key) and home_of(raw, self._partitions) == self._origin.partition else ""
