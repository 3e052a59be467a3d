"""Reads a line of `history --json` back."""

from collections.abc import Mapping

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import asdict

from stateflows_es.model.entries import Entry
from stateflows_es.model.keys import canonical
from stateflows_es.model.outcome import Deferred, Instance, Timer
from stateflows_es.model.scheduling import Scheduled
from stateflows_es.model.statuses import Lifecycle, Status
from stateflows_es.model.times import from_text
from stateflows_es.replay.lines import FORMAT
from stateflows_es.replay.recorded import Amendment, Recorded, Schedules
from stateflows_es.wire.incoming import decode_event
from stateflows_es.wire.stored import decode_arrival, encode_instance

_NULL = Raw(b"null")


class _Timer(Struct):
    name: str
    state: str
    due: str
    id: str


class _Deferred(Struct):
    expires: int
    record: bytes


class _State(Struct):
    status: Lifecycle
    version: int
    states: tuple[str, ...]
    data: Raw
    state_data: dict[str, Raw] = {}
    history: dict[str, tuple[str, ...]] = {}
    timers: tuple[_Timer, ...] = ()
    deferred: tuple[_Deferred, ...] = ()
    entries: tuple[Entry, ...] = ()


class _Scheduled(Struct):
    type: str
    data: Raw
    attributes: dict[str, str]
    occurrence: str
    due: str
    every: int
    cron: str
    zone: str
    order: int


class _Output(Struct):
    type: str
    data: Raw
    key: str = ""
    app: str = ""
    attributes: dict[str, str] = {}


class _Answer(Struct):
    function: str
    value: Raw
    error: str
    id: str = ""


class _Question(Struct):
    asked: str
    shape: str
    place: int


class _Tape(Struct):
    cues: list[int]
    readings: list[int]
    ended: int | None


class _Amended(Struct):
    after: _State | None
    scheduled: dict[str, _Scheduled | None]


class _Recording(Struct):
    topic: str
    topic_id: str
    partition: int
    offset: int
    marks: dict[str, str]
    tape: _Tape | None
    imposed: bool
    answers: list[_Question]
    is_whole: bool = True
    amended: _Amended | None = None


class _Line(Struct):
    key: str
    revision: int
    time: str
    type: str
    data: Raw
    attributes: dict[str, str]
    event_time: str
    status: Status
    version: int
    published: list[_Output]
    sent: list[_Output]
    scheduled: dict[str, _Scheduled | None]
    answers: list[_Answer]
    response: Raw
    after: _State | None
    recording: _Recording


class _Header(Struct):
    class Recording(Struct):
        format: int

    recording: Recording


def entries_in(text: bytes, last: dict[str, tuple[int, bytes | None]]) -> list[Amendment | Recorded]:
    """Raises `ValueError`. `last` has each instance's revision and state as of the lines before, and is kept up."""
    if (found := msgspec.json.decode(text, type=_Header).recording.format) > FORMAT:
        raise ValueError(f"it is in format {found}, newer than {FORMAT}: upgrade stateflows-es")
    line = msgspec.json.decode(text, type=_Line)
    key, recording = canonical(line.key), line.recording
    revision, before = last.get(key, (0, None))
    # Lines may have been left out, and what follows has nothing to begin from.
    is_whole = recording.is_whole and line.revision == (revision + 1 if before else 1)
    entries: list[Amendment | Recorded] = []
    if amended := recording.amended:
        entries.append(Amendment(key, before, before := _stored(amended.after, revision), _read(amended.scheduled)))
    fields = asdict(line) | asdict(recording)
    fields |= {
        "time": from_text(line.time),
        "event_time": from_text(line.event_time),
        "data": _compact(line.data),
        "published": [asdict(item) | {"data": _compact(item.data)} for item in line.published],
        "sent": [asdict(item) | {"data": _compact(item.data)} for item in line.sent],
        "answers": [
            asdict(answer)
            | asdict(question)
            | {"value": b"" if answer.error else _compact(answer.value), "asked": question.asked.encode()}
            for answer, question in zip(line.answers, recording.answers, strict=True)
        ],
        "response": b"" if line.response == _NULL else _compact(line.response),
        "tape": recording.tape and asdict(recording.tape),
    }
    last[key] = line.revision, (after := _stored(line.after, line.revision))
    return [*entries, Recorded(key, fields, before, after, _read(line.scheduled), is_whole)]


def _compact(data: Raw) -> bytes:
    return msgspec.json.format(bytes(data), indent=-1)


def _read(schedules: Mapping[str, _Scheduled | None]) -> Schedules:
    def read(each: _Scheduled) -> Scheduled:
        when = from_text(each.due), each.every, each.cron, each.zone, each.order
        return Scheduled(each.type, _compact(each.data), each.attributes, each.occurrence, *when)

    return {name: None if each is None else read(each) for name, each in schedules.items()}


def _stored(state: _State | None, revision: int) -> bytes | None:
    if state is None:
        return None
    instance = Instance(
        revision,
        state.status,
        state.version,
        state.states,
        _compact(state.data),
        {name: _compact(data) for name, data in state.state_data.items()},
        state.history,
        tuple(Deferred(decode_event(decode_arrival(item.record)), item.expires) for item in state.deferred),
        tuple(Timer(timer.name, timer.state, from_text(timer.due), timer.id) for timer in state.timers),
        state.entries,
    )
    return encode_instance(instance)
