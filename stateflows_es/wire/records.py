"""Kafka records as plain values: their size, and the partition that a key belongs on."""

from functools import lru_cache
from struct import Struct

from stateflows_es.model.envelope import Headers

Outgoing = tuple[bytes | None, bytes | None, Headers]
"""Key, value and headers."""

# Upper bounds on what Kafka's format adds: for a batch with one record, and for each header.
_FRAMING_BYTES = 100
_HEADER_FRAMING_BYTES = 10

_MULTIPLIER = 0x5BD1E995
_32_BITS = 0xFFFFFFFF
_words_in = Struct("<I").iter_unpack


def size_of(key: bytes | None, value: bytes | None, headers: Headers) -> int:
    """At least the size that a broker compares with `max.message.bytes`."""
    size = _FRAMING_BYTES + len(key or b"") + len(value or b"")
    for name, text in headers:
        size += _HEADER_FRAMING_BYTES + len(name if name.isascii() else name.encode()) + len(text or b"")
    return size


def home_of(key: bytes, partitions: int) -> int:
    """Where Java's default partitioner (murmur2) puts a key. The words up to its last slash are seldom new."""
    size, shared = len(key), key.rfind(b"/") + 1 & ~3
    digest = _mix(_mix_shared(0x9747B28C ^ size, key[:shared]), key[shared : size & ~3])
    if spare := size & 3:
        digest = (digest ^ int.from_bytes(key[-spare:], "little")) * _MULTIPLIER & _32_BITS
    digest = (digest ^ digest >> 13) * _MULTIPLIER & _32_BITS
    return ((digest ^ digest >> 15) & 0x7FFFFFFF) % partitions


def _mix(digest: int, words: bytes) -> int:
    for (word,) in _words_in(words):
        word = word * _MULTIPLIER & _32_BITS
        digest = (digest * _MULTIPLIER ^ (word ^ word >> 24) * _MULTIPLIER) & _32_BITS
    return digest


_mix_shared = lru_cache(maxsize=256)(_mix)
