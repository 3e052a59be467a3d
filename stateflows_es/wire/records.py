"""Kafka records as plain values: their size, and the partition that a key belongs on."""

from struct import unpack_from

from stateflows_es.model.envelope import Headers

Outgoing = tuple[bytes | None, bytes | None, Headers]
"""Key, value and headers."""

# Upper bounds on what Kafka's format adds: for a batch with one record, and for each header.
_FRAMING_BYTES = 100
_HEADER_FRAMING_BYTES = 10

_MULTIPLIER = 0x5BD1E995
_32_BITS = 0xFFFFFFFF


def size_of(key: bytes | None, value: bytes | None, headers: Headers) -> int:
    """At least the size that a broker compares with `max.message.bytes`."""
    size = _FRAMING_BYTES + len(key or b"") + len(value or b"")
    for name, text in headers:
        size += _HEADER_FRAMING_BYTES + len(name if name.isascii() else name.encode()) + len(text or b"")
    return size


def home_of(key: bytes, partitions: int) -> int:
    """Where Java's default partitioner (murmur2) puts a key. Whole words at a time, as this is a hot path."""
    words, spare = divmod(len(key), 4)
    digest = 0x9747B28C ^ len(key)
    for word in unpack_from(f"<{words}I", key):
        word = word * _MULTIPLIER & _32_BITS
        digest = (digest * _MULTIPLIER ^ (word ^ word >> 24) * _MULTIPLIER) & _32_BITS
    if spare:
        digest = (digest ^ int.from_bytes(key[-spare:], "little")) * _MULTIPLIER & _32_BITS
    digest = (digest ^ digest >> 13) * _MULTIPLIER & _32_BITS
    return ((digest ^ digest >> 15) & 0x7FFFFFFF) % partitions
