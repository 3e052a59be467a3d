"""Reads a Turn faster than a general Avro reader, which would take a quarter of a replay's time.

Tests hold the result to fastavro's.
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


def decode_turn(value: bytes) -> dict[str, Any]:
    """What a worker would not have written goes to the general reader, which names what is wrong with it."""
    read = BytesIO(value).read
    try:
        if read(len(_HEADER)) == _HEADER:
            # A length that is too great or negative reads to the end, so the next field fails.
            turn = _turn(read)
            if not read(1):
                return turn
    except (LookupError, ValueError, OverflowError):
        pass
    return TURN.decode(value)


def _turn(read: _Read) -> dict[str, Any]:
    return {
        "time": _long(read),
        "revision": _long(read),
        "version": _long(read),
        "status": _string(read),
        "type": _string(read),
        "data": read(_long(read)),
        "event_time": _long(read),
        "attributes": dict(_array(read, _pair)),
        "marks": dict(_array(read, _pair)),
        "topic": _string(read),
        "topic_id": _string(read),
        "partition": _long(read),
        "offset": _long(read),
        "transitions": _array(read, _string),
        "states": _array(read, _string),
        "published": _array(read, _publication),
        "sent": _array(read, _send),
        "answers": _array(read, _answer),
        "response": read(_long(read)),
        "errors": _array(read, _string),
        "tape": _tape(read) if _IS_PRESENT[read(1)] else None,
        "imposed": _FLAGS[read(1)],
        "changes": _array(read, _change),
    }


def _publication(read: _Read) -> dict[str, Any]:
    return {"type": _string(read), "data": read(_long(read))}


def _send(read: _Read) -> dict[str, Any]:
    return {
        "key": _string(read),
        "type": _string(read),
        "data": read(_long(read)),
        "app": _string(read),
        "attributes": dict(_array(read, _pair)),
    }


def _answer(read: _Read) -> dict[str, Any]:
    return {
        "function": _string(read),
        "value": read(_long(read)),
        "error": _string(read),
        "asked": read(_long(read)),
        "id": _string(read),
        "shape": _string(read),
        "place": _long(read),
    }


def _tape(read: _Read) -> dict[str, Any]:
    return {
        "cues": _array(read, _long),
        "readings": _array(read, _long),
        "ended": _long(read) if _IS_PRESENT[read(1)] else None,
    }


def _change(read: _Read) -> dict[str, Any]:
    return {"record": _string(read), "operation": _OPERATIONS[read(1)], "value": read(_long(read)), "was": _long(read)}


def _pair(read: _Read) -> tuple[str, str]:
    return _string(read), _string(read)


def _array(read: _Read, item: Callable[[_Read], T]) -> list[T]:
    items: list[T] = []
    while count := _long(read):
        if count < 0:
            raise ValueError("a block that states its size")
        while count:
            items.append(item(read))
            count -= 1
    return items


def _string(read: _Read) -> str:
    return read(_long(read)).decode()


def _long(read: _Read) -> int:
    number = read(1)[0]
    if number > 0x7F:
        number, shift = number & 0x7F, 7
        while (byte := read(1)[0]) > 0x7F:
            number |= (byte & 0x7F) << shift
            shift += 7
            if shift > 63:
                raise OverflowError
        number |= byte << shift
    return (number >> 1) ^ -(number & 1)
