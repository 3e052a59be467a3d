"""Changes to stored records. A large value is journaled as a patch, so one field costs about one field.

Patches are on bytes and know nothing of what the value holds.
"""

from collections.abc import Iterator
from typing import Literal, TypedDict
from zlib import crc32

from stateflows_es.wire.avro import Schema, UnknownFormat

_PATCH = Schema("Patch")

# Below this size a patch saves less than it costs.
SMALL = 256
_ANCHOR = 24
# Bounds the work on values that differ all over.
_MAX_SEARCHES = 200


class Change(TypedDict):
    record: str
    operation: Literal["Put", "Patch", "Delete"]
    value: bytes
    was: int


class WrongBase(Exception):
    """A patch met a value other than the one it was made from."""


def change_between(record: str, old: bytes | None, new: bytes | None) -> Change:
    was = 0 if old is None else len(old)
    if new is None:
        return {"record": record, "operation": "Delete", "value": b"", "was": was}
    if old is not None and len(new) > SMALL:
        splices = [{"start": start, "end": end, "insert": insert} for start, end, insert in _splices(old, new)]
        patch = _PATCH.encode({"base_crc": crc32(old), "splices": splices})
        if len(patch) < len(new):
            return {"record": record, "operation": "Patch", "value": patch, "was": was}
    return {"record": record, "operation": "Put", "value": new, "was": was}


def apply_patch(old: bytes, encoded: bytes) -> bytes:
    patch = _PATCH.decode(encoded)
    if crc32(old) != patch["base_crc"]:
        raise WrongBase
    pieces: list[bytes] = []
    kept_from = 0
    for splice in patch["splices"]:
        if not kept_from <= splice["start"] <= splice["end"] <= len(old):
            raise UnknownFormat("it is a damaged Patch record (a splice is out of order, or outside the value)")
        pieces += old[kept_from : splice["start"]], splice["insert"]
        kept_from = splice["end"]
    return b"".join((*pieces, old[kept_from:]))


def _splices(old_value: bytes, new_value: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Trims what two ranges share at their ends, splits the rest at a piece found in both, and repeats."""
    searches = _MAX_SEARCHES
    ranges = [(0, old_value, new_value)]
    while ranges:
        start, old, new = ranges.pop()
        head = _shared_head(old, new)
        tail = _shared_tail(old, new, min(len(old), len(new)) - head)
        start, old, new = start + head, old[head : len(old) - tail], new[head : len(new) - tail]
        if searches and (anchor := _find_anchor(old, new)):
            searches -= 1
            in_old, in_new = anchor
            ranges.append((start + in_old, old[in_old:], new[in_new:]))
            ranges.append((start, old[:in_old], new[:in_new]))
        elif old or new:
            yield start, start + len(old), new


def _find_anchor(old: bytes, new: bytes) -> tuple[int, int] | None:
    if min(len(old), len(new)) < 2 * _ANCHOR:
        return None
    for eighths in (4, 2, 6, 1, 7):
        at = (len(old) - _ANCHOR) * eighths // 8
        piece = old[at : at + _ANCHOR]
        # Data repeats itself, so the nearest match is the likeliest to be the same place.
        matches = (new.find(piece, at), new.rfind(piece, 0, at + _ANCHOR))
        if found := [match for match in matches if match >= 0]:
            return at, min(found, key=lambda match: abs(match - at))
    return None


def _shared_head(old: bytes, new: bytes) -> int:
    shared, most = 0, min(len(old), len(new))
    while shared < most:
        middle = (shared + most + 1) // 2
        if old[shared:middle] == new[shared:middle]:
            shared = middle
        else:
            most = middle - 1
    return shared


def _shared_tail(old: bytes, new: bytes, most: int) -> int:
    shared = 0
    while shared < most:
        middle = (shared + most + 1) // 2
        if old[len(old) - middle : len(old) - shared] == new[len(new) - middle : len(new) - shared]:
            shared = middle
        else:
            most = middle - 1
    return shared
