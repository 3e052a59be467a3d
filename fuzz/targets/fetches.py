"""A broker's answer to a fetch."""

import struct

from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from aiokafka.record.util import calc_crc32c

from fuzz.target import target
from stateflows_es.kafka.reader import _records_in, committed_batches
from stateflows_es.runtime.ports import LogError

_CHECKED_FROM, _CONTROL = 21, 0x20
_NAME = b"name"


def batch(offset: int, producer: int, keys: list[bytes], *, is_marker: bool = False, name: bytes = _NAME) -> bytes:
    """Producer 0 has no transactions. `name` is that of each record's header."""
    builder = _DefaultRecordBatchBuilderPy(2, 0, bool(producer), producer or -1, 0, 0, 1 << 20)
    for number, key in enumerate(keys):
        builder.append(number, 0, key, b"value", [(_NAME.decode(), b"")])
    checked = bytearray(builder.build()[_CHECKED_FROM:].replace(_NAME, name))
    checked[1] |= _CONTROL * is_marker
    return struct.pack(">qiibI", offset, len(checked) + 9, 0, 2, calc_crc32c(bytes(checked))) + checked


def marker(offset: int, producer: int, commits: bool) -> bytes:
    return batch(offset, producer, [struct.pack(">hh", 0, commits)], is_marker=True)


@target([batch(0, 0, [b"a", b"b"]) + batch(2, 1, [b"aborted"]) + marker(3, 1, False) + batch(4, 1, [b"c"])])
def fetches(data: bytes) -> bool:
    """Damage is reported, or it has cut the answer short. It never changes a record."""
    try:
        batches, _ = committed_batches(data, [(1, 0)], 0)
    except LogError:
        return False
    records = list(_records_in(batches, 0))
    assert all(record.key in (b"a", b"b", b"c", b"aborted") and record.value == b"value" for record in records)
    return bool(records)


@target([b"\x00\x00" + b"\x01\x02\x09\x00\x0e\x11", b"\x02\x05" + b"\x11\x02\x0a\x21\x0d\x03\x01"])
def transactions(data: bytes) -> bool:
    """Two bytes say where a fetch begins and how it is cut. Each further one is a step of one of four producers."""
    if len(data) < 3:
        return False
    log: list[tuple[range, bytes]] = []
    committed: list[int] = []
    aborted: list[tuple[int, int, int]] = []
    open_ones: dict[int, list[int]] = {}
    for step in [*data[2:66], 0x09, 0x0E, 0x0B]:
        producer, ends, commits, start = step & 3, step & 8, bool(step & 4), log[-1][0].stop if log else 0
        if not (producer and ends):
            offsets = range(start, start + 1 + (step >> 4 & 1))
            name = b"na\xffe" if step & 0x20 else _NAME
            log.append((offsets, batch(start, producer, [b"%d" % offset for offset in offsets], name=name)))
            (open_ones.setdefault(producer, []) if producer else committed).extend(offsets)
        elif written := open_ones.pop(producer, None):
            log.append((range(start, start + 1), marker(start, producer, commits)))
            if commits:
                committed += written
            else:
                aborted.append((producer, written[0], start))
    if not log:
        return False
    begin = data[0] % log[-1][0].stop
    answer = [(offsets, raw) for offsets, raw in log if offsets.stop > begin]
    cut = min(data[1], len(answer[-1][1]))
    end = answer[-1][0].start if cut else answer[-1][0].stop
    whole = b"".join(raw for _, raw in answer)
    told = [(producer, first) for producer, first, last in aborted if last >= begin]
    batches, position = committed_batches(whole[: len(whole) - cut], told, begin)
    assert position == max(begin, end)
    found = [(record.offset, int(record.key or b"")) for record in _records_in(batches, begin)]
    assert found == [(offset, offset) for offset in sorted(committed) if begin <= offset < end]
    return True
