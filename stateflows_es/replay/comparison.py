"""Compares what a replayed turn has done with the journal. Values count, not how their JSON happens to be spelt."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache, partial
from itertools import zip_longest
from typing import Any

import msgspec

from stateflows_es.behaviors.activities.engine import ActivityEngine
from stateflows_es.behaviors.behavior import Engine
from stateflows_es.behaviors.machines.engine import MachineEngine
from stateflows_es.model.events import BUILT_INS, Event, Request, defined_as, response_type, wire_name
from stateflows_es.model.fields import FieldState
from stateflows_es.model.outcome import Answer, Instance, Outcome
from stateflows_es.model.scheduling import Scheduled
from stateflows_es.model.statuses import ROLLS_BACK
from stateflows_es.model.times import to_text
from stateflows_es.model.tokens import TokensInput, tokens_in
from stateflows_es.model.values import codec_of
from stateflows_es.replay.differences import Change
from stateflows_es.replay.likeness import is_alike, unordered
from stateflows_es.replay.recorded import Schedules
from stateflows_es.replay.rerun.port import ANY_ARGUMENTS, Fields, ReplayPort, subject_of
from stateflows_es.replay.rerun.revival import loaded_class
from stateflows_es.wire.journal import journaled_attributes

# An instance's info is not journaled, except under the second name that an entity's has.
SECOND_INFO = "BehaviorInfo"

_ABSENT: Any = object()
_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode

_Reader = Callable[[bytes], object]
_Item = tuple[dict[str, Any], bytes]
"""A publication or a send: what it is, and its data."""
_Question = tuple[str, str, bytes]
"""Its function, its id if it is a call, and what it was given."""
_CALLED = re.compile(r"call of (.+?) to ")


def compare_results(fields: Fields, outcome: Outcome, schedules: Schedules, port: ReplayPort) -> Iterator[Change]:
    """All but the instance and the calls."""
    if fields["status"] != outcome.status:
        yield Change("status", _text(fields["status"]), _text(outcome.status))
        if outcome.status in ROLLS_BACK and not (port.unanswered or port.misused or port.lacking):
            yield Change("error", None, _text("; ".join(map(str, outcome.errors))))
    if fields["status"] in ROLLS_BACK and outcome.status in ROLLS_BACK:
        return
    if fields["published"] or outcome.publications:
        recorded = [({"type": each["type"]}, each["data"]) for each in fields["published"]]
        replayed = [({"type": each.type}, each.data) for each in outcome.publications]
        if recorded != replayed:
            lists = ([item for item in items if item[0]["type"] != SECOND_INFO] for items in (recorded, replayed))
            yield from _compare_lists("published", *lists)
    if fields["sent"] or outcome.sends:
        yield from _compare_lists(
            "sent",
            [_send(e["key"], e["type"], e["data"], e["app"], e["attributes"]) for e in fields["sent"]],
            [_send(e.key, e.type, e.data, e.app or "", journaled_attributes(e)) for e in outcome.sends],
        )
    if schedules or outcome.schedules:
        made = {name: each for name, each in (outcome.schedules or {}).items() if each or name in schedules}
        yield from _compare_values("scheduled", _schedules(schedules, {}), _schedules(made, schedules))
    if fields["response"] != (outcome.response or b"") and fields["type"] not in BUILT_INS:
        request = defined_as(fields["type"]) or Event
        reader = codec_of(response_type(request)).from_wire if issubclass(request, Request) else None
        yield from _compare_json("response", fields["response"] or None, outcome.response, reader)


def compare_questions(recorded: Sequence[Fields], replayed: Sequence[Answer], port: ReplayPort) -> Iterator[Change]:
    for name in dict.fromkeys(port.misused):
        yield Change("service", None, _text(f"{name} is used outside ctx.run(), so the replay needs the services"))
    for name in dict.fromkeys(port.lacking):
        yield Change("ran, and used what was not recorded", None, _text(f"the journal does not have {name}"))
    asked = [(each.function, each.id, each.asked) for each in replayed]
    earlier = [(each["function"], each["id"], each["asked"]) for each in recorded]
    gone, new = _unmatched(earlier, asked)
    missing = Counter(subject_of(each.function, each.id) for each in port.unanswered)
    for function, call_id, data in gone:
        yield Change("called" if call_id else "ran", _question(function, data), None)
    for function, call_id, data in new:
        lacks_answer = missing[subject := subject_of(function, call_id)] > 0
        missing[subject] -= 1
        what = ("called" if call_id else "ran") + ", with no recorded answer" * lacks_answer
        yield Change(what, None, _question(function, data))


def compare_states(recorded: Instance, replayed: Instance, engine: Engine | None, kind: str) -> Iterator[Change]:
    if recorded.lifecycle is not replayed.lifecycle:
        yield Change("lifecycle", _text(recorded.lifecycle), _text(replayed.lifecycle))
    if recorded.states != replayed.states:
        yield Change("states", _text(recorded.states), _text(replayed.states))
    codec = engine and engine.data_codec
    yield from _compare_json("data", recorded.data, replayed.data, codec.load if codec else None, may_grow=True)
    if kind == "StateMachine":  # An entity keeps its own books there.
        for name in sorted(recorded.state_data.keys() | replayed.state_data.keys()):
            sides = recorded.state_data.get(name), replayed.state_data.get(name)
            yield from _compare_json(f"state_data.{name}", *sides, _state_reader(engine, name), may_grow=True)
        yield from _compare_values("history", dict(recorded.history), dict(replayed.history))
    elif kind == "Activity":
        yield from _compare_json("marking", _marking(recorded), _marking(replayed), partial(_read_marking, engine))
    for name, view in ("timers", _timers), ("deferred", _deferred), ("embedded", _entries):
        yield from _compare_values(name, view(recorded), view(replayed))


def changed_fields(path: str, before: bytes, after: bytes) -> Iterator[Change]:
    return _compare_json(path, before, after, None)


def _compare_lists(path: str, recorded: Sequence[_Item], replayed: Sequence[_Item]) -> Iterator[Change]:
    """Only the first place where they part: all that follows may just have shifted."""
    for index, (old, new) in enumerate(zip_longest(recorded, replayed)):
        where = f"{path}[{index}]"
        if old is None or new is None or old[0] != new[0]:
            shown = (item and _text(item[0] | {"data": _decode(item[1])}) for item in (old, new))
            yield Change(where, *shown)
            return
        name = old[0]["type"]
        if changes := list(_compare_json(f"{where} {name}", old[1], new[1], partial(_read_as, name))):
            yield from changes
            return


def _compare_json(
    path: str, recorded: bytes | None, replayed: bytes | None, reader: _Reader | None, *, may_grow: bool = False
) -> Iterator[Change]:
    if recorded == replayed or (recorded and replayed and reader and _is_excused(recorded, replayed, reader, may_grow)):
        return
    yield from _compare_values(path, *(_ABSENT if side is None else _decode(side) for side in (recorded, replayed)))


def _is_excused(recorded: bytes, replayed: bytes, reader: _Reader, may_grow: bool = False) -> bool:
    """Only its model knows a list from a set, whose order changes with the hash seed, and a new field's default.

    That it reads both as equal is not enough: it may drop a field, or its validator may change one.
    """
    with suppress(Exception):  # The recorded value may no longer fit.
        value = reader(replayed)
        return is_alike(_decode(recorded), _decode(replayed), value, may_grow) and reader(recorded) == value
    return False


def _compare_values(path: str, recorded: Any, replayed: Any) -> Iterator[Change]:
    if isinstance(recorded, dict) and isinstance(replayed, dict):
        for name in {**recorded, **replayed}:
            step = f".{name}" if name.isidentifier() else f"[{_text(name)}]"
            yield from _compare_values(path + step, recorded.get(name, _ABSENT), replayed.get(name, _ABSENT))
    elif isinstance(recorded, list) and isinstance(replayed, list):
        for index, pair in enumerate(zip_longest(recorded, replayed, fillvalue=_ABSENT)):
            yield from _compare_values(f"{path}[{index}]", *pair)
    elif recorded != replayed or isinstance(recorded, bool) != isinstance(replayed, bool):
        yield Change(path, *(None if side is _ABSENT else _text(side) for side in (recorded, replayed)))


def _unordered(data: bytes) -> bytes:
    """Also reads what has no known model, where any list may be a set."""
    return unordered(_decode(data))


def _state_reader(engine: Engine | None, name: str) -> _Reader | None:
    state = engine._chart.states.get(name) if isinstance(engine, MachineEngine) else None
    kind: Any = state and state._data_type
    return codec_of(kind).load if kind else None


def _read_marking(engine: Engine | None, data: bytes) -> object:
    image = _decode(data)
    if isinstance(engine, ActivityEngine):
        for token in image.get("tokens", ()):
            token[1] = codec_of(engine.catalog.kinds.named(token[0])).load(_encode(token[1]))
    return image


def _read_tokens(batch: bytes) -> object:
    def read(name: str, data: bytes) -> object:
        return _unordered(data) if (reader := _reader_of(name)) is _decode else reader(data)

    return {"tokens": [{"type": each.type, "data": read(each.type, bytes(each.data))} for each in tokens_in(batch)]}


def _is_same_event(name: str, recorded: bytes, replayed: bytes) -> bool:
    # Only the entity knows the type of its field.
    reader = _unordered if name == wire_name(FieldState) else partial(_read_as, name)
    return recorded == replayed or _is_excused(recorded, replayed, reader)


def _read_as(name: str, data: bytes) -> object:
    return _reader_of(name)(data)


@cache
def _reader_of(name: str) -> _Reader:
    kind = defined_as(name) or loaded_class(name, object)
    if kind is TokensInput:
        return _read_tokens
    return _decode if kind is None else _unordered if kind is Event else codec_of(kind).from_wire


def _send(key: str, name: str, data: bytes, app: str, attributes: Mapping[str, str]) -> _Item:
    rule = {attribute: text for attribute, text in attributes.items() if attribute != "id"}
    return {"type": name, "to": key, **({"app": app} if app else {}), **rule}, data


def _schedules(schedules: Schedules, recorded: Schedules) -> list[object]:
    """Data that is the same as the recorded is spelt as that."""

    def view(each: Scheduled, old: Scheduled | None) -> object:
        rule = {name: value for name in ("every", "cron", "zone") if (value := getattr(each, name))}
        data = old.data if old and _is_same_event(each.type, old.data, each.data) else each.data
        return {"type": each.type, "data": _decode(data), "due": to_text(each.due), **rule}

    named = sorted(schedules.items())
    return [f"the end of {name}" if each is None else view(each, recorded.get(name)) for name, each in named]


def _marking(instance: Instance) -> bytes | None:
    """Without the names of the events that its work is for. A checkpoint does not have that of a `Finalize`."""
    image = instance.state_data.get("marking")
    return image and _encode({name: part for name, part in _decode(image).items() if name != "causes"})


def _timers(instance: Instance) -> dict[str, object]:
    dues: dict[str, list[str]] = {}
    for timer in instance.timers:
        dues.setdefault(timer.name, []).append(to_text(timer.due))
    return {name: ", ".join(sorted(times)) for name, times in dues.items()}


def _deferred(instance: Instance) -> list[str]:
    return [f"{each.envelope.type} {each.envelope.event_id}" for each in instance.deferred]


def _entries(instance: Instance) -> list[str]:
    return [f"{entry.child or 'a guard'} in {entry.state}" for entry in instance.entries]


def _unmatched(recorded: Sequence[_Question], replayed: Sequence[_Question]) -> tuple[list[_Question], list[_Question]]:
    """Those that are gone, and those that are new."""
    gone, new = _without(recorded, replayed), _without(replayed, recorded)
    candidates: defaultdict[tuple[str, bytes], list[int]] = defaultdict(list)
    for index, (function, call_id, data) in enumerate(gone):
        candidates[subject_of(function, call_id), _unordered(data) if data.startswith(b"{") else data].append(index)

    def partner(function: str, call_id: str, data: bytes) -> int | None:
        """A call with its sets in another order, or one of any arguments."""
        is_json, subject, called = data.startswith(b"{"), subject_of(function, call_id), _CALLED.search(function)
        for index in (found := candidates[subject, _unordered(data) if is_json else ANY_ARGUMENTS]):
            if not is_json or (called and _is_same_event(called[1], gone[index][2], data)):
                found.remove(index)
                return index
        return None

    partners = [partner(*question) for question in new]
    taken = set(partners)
    return (
        [question for index, question in enumerate(gone) if index not in taken],
        [question for question, index in zip(new, partners, strict=True) if index is None],
    )


def _without(questions: Sequence[_Question], others: Sequence[_Question]) -> list[_Question]:
    left, rest = Counter((subject_of(function, call_id), data) for function, call_id, data in others), []
    for function, call_id, data in questions:
        left[essence := (subject_of(function, call_id), data)] -= 1
        if left[essence] < 0:
            rest.append((function, call_id, data))
    return rest


def _question(function: str, asked: bytes) -> str:
    if asked.startswith(b"{"):
        return _text({"what": function, "data": _decode(asked)})
    return _text(f"{function}, with arguments whose digest is {asked[1:].decode()}" if asked else function)


def _text(value: object) -> str:
    return _encode(value).decode()
