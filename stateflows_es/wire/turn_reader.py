"""Reads a Turn faster than a general Avro reader, which would take a quarter of a replay's time.

Most of a turn's fields are empty, short, or as in many other turns, so each of those has a shortcut. Tests hold the
result to fastavro's.
"""

from collections.abc import Callable
from io import BytesIO
from typing import Any, TypeVar

from stateflows_es.wire.journal import TURN

T = TypeVar("T")
_Read = Callable[[int], bytes]

_HEADER = TURN.header
_OPERATIONS = {b"\x00": "Put", b"\x02": "Patch", b"\x04": "Delete"}
_FLAGS = {b"\x00": False, b"\x01": True}
_IS_PRESENT = {b"\x00": False, b"\x02": True}
# A first byte with neither bit is a whole number, from 0 to 63.
_MORE_OR_NEGATIVE = 0x81
_MOST_KNOWN, _LONGEST_KNOWN = 4096, 1024

_known_names: dict[bytes, list[str]] = {}
"""Lists of transitions and of states, by their encodings."""


def decode_turn(value: bytes) -> dict[str, Any]:
    """What a worker would not have written goes to the general reader, which names what is wrong with it."""
    body = BytesIO(value)
    try:
        if body.read(len(_HEADER)) == _HEADER:
            # A length that is too great or negative reads to the end, so the next field fails.
            turn = _turn(value, body)
            if not body.read(1):
                return turn
    except (LookupError, ValueError, OverflowError):
        pass
    return TURN.decode(value)


def _turn(value: bytes, body: BytesIO) -> dict[str, Any]:
    read = body.read
    return {
        "time": _long(read, read(1)[0]),
        "revision": _long(read, read(1)[0]),
        "version": _long(read, read(1)[0]),
        "status": _string(read),
        "type": _string(read),
        "data": _bytes(read),
        "event_time": _long(read, read(1)[0]),
        "attributes": dict(_array(read, first, _pair)) if (first := read(1)[0]) else {},
        "marks": dict(_array(read, first, _pair)) if (first := read(1)[0]) else {},
        "topic": _string(read),
        "topic_id": _string(read),
        "partition": _long(read, read(1)[0]),
        "offset": _long(read, read(1)[0]),
        "transitions": _names(value, body),
        "states": _names(value, body),
        "published": _array(read, first, _publication) if (first := read(1)[0]) else [],
        "sent": _array(read, first, _send) if (first := read(1)[0]) else [],
        "answers": _array(read, first, _answer) if (first := read(1)[0]) else [],
        "response": read(_long(read, first)) if (first := read(1)[0]) else b"",
        "errors": _array(read, first, _string) if (first := read(1)[0]) else [],
        "tape": _tape(read) if _IS_PRESENT[read(1)] else None,
        "imposed": _FLAGS[read(1)],
        "changes": _array(read, read(1)[0], _change),
    }


def _names(value: bytes, body: BytesIO) -> list[str]:
    """A list ends with a zero. If an earlier zero is taken for that, the piece is no list, so it is not known."""
    start = body.tell()
    if (names := _known_names.get(value[start : (end := value.index(0, start) + 1)])) is not None:
        body.seek(end)
        return names.copy()
    names = _array(body.read, body.read(1)[0], _string)
    if body.tell() == end and end - start <= _LONGEST_KNOWN:
        if len(_known_names) >= _MOST_KNOWN:
            _known_names.clear()
        _known_names[value[start:end]] = names.copy()
    return names


def _publication(read: _Read) -> dict[str, Any]:
    return {"type": _string(read), "data": _bytes(read)}


def _send(read: _Read) -> dict[str, Any]:
    return {
        "key": _string(read),
        "type": _string(read),
        "data": _bytes(read),
        "app": _string(read),
        "attributes": dict(_array(read, read(1)[0], _pair)),
    }


def _answer(read: _Read) -> dict[str, Any]:
    return {
        "function": _string(read),
        "value": _bytes(read),
        "error": _string(read),
        "asked": _bytes(read),
        "id": _string(read),
        "shape": _string(read),
        "place": _number(read),
    }


def _tape(read: _Read) -> dict[str, Any]:
    return {
        "cues": _array(read, read(1)[0], _number),
        "readings": _array(read, read(1)[0], _number),
        "ended": _number(read) if _IS_PRESENT[read(1)] else None,
    }


def _change(read: _Read) -> dict[str, Any]:
    return {
        "record": _string(read),
        "operation": _OPERATIONS[read(1)],
        "value": _bytes(read),
        "was": _long(read, read(1)[0]),
    }


def _pair(read: _Read) -> tuple[str, str]:
    return _string(read), _string(read)


def _array(read: _Read, first: int, item: Callable[[_Read], T]) -> list[T]:
    items: list[T] = []
    while first:
        if (count := _long(read, first) if first & _MORE_OR_NEGATIVE else first >> 1) <= 0:
            raise ValueError("a block that states its size, or an end that is spelt oddly")
        while count:
            items.append(item(read))
            count -= 1
        first = read(1)[0]
    return items


def _string(read: _Read) -> str:
    first = read(1)[0]
    return read(_long(read, first) if first & _MORE_OR_NEGATIVE else first >> 1).decode()


def _bytes(read: _Read) -> bytes:
    first = read(1)[0]
    return read(_long(read, first) if first & _MORE_OR_NEGATIVE else first >> 1)


def _number(read: _Read) -> int:
    return _long(read, read(1)[0])


def _long(read: _Read, first: int) -> int:
    """`first` is its first byte, which has been read."""
    number = first
    if first > 0x7F:
        number, shift = first & 0x7F, 7
        while (byte := read(1)[0]) > 0x7F:
            number |= (byte & 0x7F) << shift
            shift += 7
            if shift > 63:
                raise OverflowError
        number |= byte << shift
    return (number >> 1) ^ -(number & 1)
