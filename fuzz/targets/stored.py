"""What workers write and read back. A damaged record must be named as such, which `UnknownFormat` does."""

from collections.abc import Callable
from typing import Any

from fuzz.target import target
from fuzz.targets.envelopes import arrival_of, envelopes
from stateflows_es.model.calls import CallAnswer, Decision, Inquiry, Party, Probe, Stamp
from stateflows_es.model.entries import Entry
from stateflows_es.model.envelope import Arrival, Origin
from stateflows_es.model.outcome import Answer, Deferred, Instance, Outcome, Publication, Send, Timer, problem
from stateflows_es.model.statuses import Lifecycle, Status
from stateflows_es.model.tape import Tape
from stateflows_es.runtime.snapshots import IMAGE, MARKER, MARKER_KEY, Assembler
from stateflows_es.testing.log import MemoryRecord
from stateflows_es.wire import control, stored
from stateflows_es.wire.avro import UnknownFormat
from stateflows_es.wire.delta import _PATCH, WrongBase, apply_patch, change_between
from stateflows_es.wire.incoming import Undecodable, decode_event, own_event
from stateflows_es.wire.journal import TURN, encode_turn
from stateflows_es.wire.turn_reader import decode_turn

BASE = bytes(range(256)) * 4
EVENT = decode_event(arrival_of(envelopes.seeds[1]))
OWN = own_event(Origin("journal", "topic", 0), EVENT.key, "Pay", b"{}", {"id": "1"}, 5, {"entry": "a"})
INSTANCE = Instance(
    9,
    Lifecycle.INITIALIZED,
    2,
    ("Open", "Unpaid"),
    b'{"cents":5}',
    {"Open": b"{}"},
    {"Open": ("Unpaid",)},
    (Deferred(EVENT, 70), Deferred(decode_event(OWN), 0)),
    (Timer("after 1h", "Open", 3_600_000, "t"),),
    (Entry("Open", "e", "Action/Check", True),),
)
BUSY = Outcome(
    Status.CONSUMED,
    2,
    transitions=["Open -> Paid"],
    publications=[Publication("Paid", b"{}")],
    sends=[Send(EVENT.key, "Ship", b"{}", {"id": "s"})],
    answers=[Answer("charge", b"7")],
    response=b"true",
    errors=[problem("late")],
    tape=Tape([0, 1, 300], [5, 1], 9),
)
CHANGES = [change_between("a", None, b"x"), change_between("b", BASE, BASE[1:]), change_between("c", b"x", None)]


@target(
    [encode_turn(EVENT, BUSY, INSTANCE, 5, CHANGES), encode_turn(EVENT, Outcome(Status.FAILED, 1), INSTANCE, 5, [])]
)
def turns(data: bytes) -> bool:
    def read(decode: Callable[[bytes], Any]) -> Any:
        try:
            return decode(data)
        except UnknownFormat:
            return None

    by_fastavro = read(TURN.decode)
    # The second reading uses what the first has remembered.
    assert read(decode_turn) == read(decode_turn) == by_fastavro
    return by_fastavro is not None


@target([stored.encode_instance(INSTANCE), stored.encode_instance(Instance(1))])
def instances(data: bytes) -> bool:
    try:
        instance = stored.decode_instance(data)
    except UnknownFormat:
        return False
    by_hand, schema = stored.encode_instance(instance), stored.INSTANCE
    assert by_hand == schema.encode(schema.decode(by_hand))
    assert stored.encode_instance(stored.decode_instance(by_hand)) == by_hand
    assert schema.decode(by_hand) | {"deferred": []} == schema.decode(data) | {"deferred": []}
    return True


PARTY, STAMP = Party("shop", EVENT.key), Stamp("id", "1", "digest")
MESSAGES = (
    CallAnswer(STAMP, b"{}", participants=(PARTY,)),
    Decision("attempt", True),
    Inquiry("attempt", PARTY, False),
    Probe("probe", (PARTY, PARTY), STAMP, None),
)


@target([stored.encode_arrival(OWN), stored.encode_arrival(EVENT.arrival), *map(control.encode, MESSAGES)])
def messages(data: bytes) -> bool:
    """The records of `control` and of `internal`."""
    try:
        message = control.decode_message(data)
    except UnknownFormat:
        return False
    if not isinstance(message, Arrival):
        assert control.decode_message(control.encode(message)) == message
        return True
    assert control.decode_message(stored.encode_arrival(message)) == message
    try:
        return bool(decode_event(message).identity)
    except Undecodable:
        return False


@target(change_between("a", BASE, new)["value"] for new in (BASE[5:] + b"end", b"a" + BASE[:400] + b"b" + BASE[500:]))
def patches(data: bytes) -> bool:
    try:
        patched = apply_patch(BASE, data)
    except (UnknownFormat, WrongBase):
        return False
    expected, limit = bytearray(BASE), len(BASE)
    for splice in reversed(_PATCH.decode(data)["splices"]):
        assert 0 <= splice["start"] <= splice["end"] <= limit, "a patch that no worker could have written was applied"
        expected[splice["start"] : splice["end"]], limit = splice["insert"], splice["start"]
    assert patched == expected
    return True


@target([BASE[:300] + b"|||" + BASE[:100] + b"new" + BASE[120:300], b"ab" * 200 + b"|||" + b"ab" * 90 + b"ba" * 100])
def deltas(data: bytes) -> bool:
    old, _, new = data.partition(b"|||")
    change = change_between("a", old, new)
    is_patch = change["operation"] == "Patch"
    assert (apply_patch(old, change["value"]) if is_patch else change["value"]) == new
    assert len(change["value"]) <= len(new)
    return is_patch


def _image(key: bytes, part: int, parts: int, offset: int = 7) -> bytes:
    return key + b"=" + IMAGE.encode({"offset": offset, "covered": 3, "part": part, "parts": parts, "value": b"xy"})


@target(
    [
        b"|||".join([_image(b"i/a", 0, 1), b"i/b", MARKER_KEY + b"=" + MARKER.encode({"covered": 5})]),
        b"|||".join([_image(b"+1/i/a", 1, 2, 6), _image(b"i/a", 0, 2), _image(b"+1/i/a", 1, 2), b"+2/i/a"]),
    ]
)
def snapshots(data: bytes) -> bool:
    """A partition's records, each a key and, unless it is a tombstone, = and a value."""
    assembler, restored = Assembler(), dict[str, bytes | None]()
    for offset, (key, sign, value) in enumerate(record.partition(b"=") for record in data.split(b"|||")):
        covered = assembler.covered
        try:
            assembler.add(MemoryRecord(offset, 0, key, value if sign else None, (), offset), restored)
        except UnknownFormat:
            return False
        assert assembler.covered >= covered
    assert all(restored[name] is not None for name in assembler.ahead)
    assert sum(len(value or b"") for value in restored.values()) <= len(data)
    return True
