"""Avro's binary encoding, for the few records that turns write all the time.

Joining these pieces is several times faster than a general writer, as most of them repeat and are remembered.
Tests hold the result to fastavro's, byte for byte.
"""

from collections.abc import Collection
from functools import lru_cache

EMPTY = b"\x00"
"""An array, map, string or bytes with nothing in it."""


_FIRST_OF_SEVERAL = tuple(bytes([low << 1 | 0x80]) for low in range(64))


def long(number: int) -> bytes:
    if number >= 64:  # Offsets and times come in runs that differ only in their first byte.
        return _FIRST_OF_SEVERAL[number & 63] + _varint(number >> 6)
    return _varint((number << 1) ^ (number >> 63))


@lru_cache(maxsize=1024)
def _varint(rest: int) -> bytes:
    encoded = bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    encoded.append(rest)
    return bytes(encoded)


common_long = lru_cache(maxsize=4096)(long)


def sized(data: bytes) -> bytes:
    return common_long(len(data)) + data


def string(text: str) -> bytes:
    return sized(text.encode())


common_string = lru_cache(maxsize=1024)(string)


def array(items: Collection[bytes]) -> bytes:
    """Also a map, whose items are each a key and a value."""
    return b"".join((common_long(len(items)), *items, EMPTY)) if items else EMPTY


@lru_cache(maxsize=4096)
def common_strings(*texts: str) -> bytes:
    return array([string(text) for text in texts])
