"""Keeps the due times in step with instances' timers and scheduled events, and makes their occurrences."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from stateflows_es.model.envelope import Arrival, Origin
from stateflows_es.model.errors import Imposed
from stateflows_es.model.events import TimeEvent, wire_name
from stateflows_es.model.outcome import Timer
from stateflows_es.model.scheduling import Scheduled
from stateflows_es.model.times import to_text
from stateflows_es.runtime import instances
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.runtime.schedule import DUE_TIMES, Schedule, entry_name
from stateflows_es.wire.avro import Schema
from stateflows_es.wire.incoming import own_event
from stateflows_es.wire.stored import decode_scheduled, encode_scheduled

TABLE = "scheduled/"
COUNTS = "schedules/"
MAX_SCHEDULES = 100_000

_COUNT = Schema("Count")
_TIMER = wire_name(TimeEvent)


class OverLimit(Imposed):
    """A turn's result cannot be stored or sent."""


class Timers:
    """A state's timers are part of its instance. Each scheduled event is a record of its own, as there may be many."""

    def __init__(self, ledger: Ledger, due: Schedule, live: Instances, origin: Origin) -> None:
        self._ledger = ledger
        self._due = due
        self._live = live
        self.origin = origin

    def scheduled(self, key: str, schedule_id: str) -> Scheduled | None:
        value = self._ledger.get(f"{TABLE}{key}/{schedule_id}")
        return None if value is None else decode_scheduled(value)

    def timer_writes(self, key: str, before: Sequence[Timer], after: Sequence[Timer]) -> list[Write]:
        record = instances.TABLE + key
        old, new = {timer.due for timer in before}, {timer.due for timer in after}
        # An entry may have been taken already, so one that a new timer shares is entered again.
        kept = set(before)
        entered = {timer.due for timer in after if timer not in kept}
        return [
            *(self._due.removal(time, record) for time in old - new),
            *(self._due.entry(time, record, is_new=time not in old) for time in entered),
        ]

    def schedule_writes(self, key: str, changes: Mapping[str, Scheduled | None]) -> list[Write]:
        old_count = self._ledger.get(COUNTS + key)
        count = {"pending": 0, "made": 0} if old_count is None else _COUNT.decode(old_count)
        writes: list[Write] = []
        for schedule_id, scheduled in changes.items():
            name = f"{TABLE}{key}/{schedule_id}"
            old, new = self._ledger.get(name), None
            if old is not None:
                previous = decode_scheduled(old)
                writes.append(self._due.removal(previous.due, _entry_for(key, previous.order, schedule_id)))
                count["pending"] -= 1
            if scheduled is not None:
                count["pending"] += 1
                count["made"] += 1
                new = encode_scheduled(replace(scheduled, order=count["made"]))
                writes.append(self._due.entry(scheduled.due, _entry_for(key, count["made"], schedule_id)))
            if old != new:
                writes.append((name, old, new))
        if count["pending"] > MAX_SCHEDULES:
            raise OverLimit(f"the instance already has {MAX_SCHEDULES:,} scheduled events, which is the limit")
        if writes:
            writes.append((COUNTS + key, old_count, _COUNT.encode(count) if count["pending"] else None))
        return writes

    def occurrences(self, time: int, record: str) -> Iterator[Arrival]:
        """For a due entry that `timer_writes` or `schedule_writes` has made."""
        if record.startswith(instances.TABLE):
            key = record.removeprefix(instances.TABLE)
            for timer in self._live.get(key)[0].timers:
                if timer.due == time:
                    yield timer_occurrence(self.origin, key, timer)
        else:
            *parts, _, schedule_id = record.removeprefix(TABLE).split("/", 5)
            key = "/".join(parts)
            if scheduled := self.scheduled(key, schedule_id):
                yield self.occurrence_of(key, scheduled)

    def occurrence_of(self, key: str, scheduled: Scheduled) -> Arrival:
        attributes = {**scheduled.attributes, "id": scheduled.occurrence}
        return own_event(self.origin, key, scheduled.type, scheduled.data, attributes, scheduled.due)


def timer_occurrence(origin: Origin, key: str, timer: Timer) -> Arrival:
    data = msgspec.json.encode({"name": timer.name, "due": to_text(timer.due)})
    return own_event(origin, key, _TIMER, data, {"id": timer.id}, timer.due)


def records_for_timers(key: str, timers: Sequence[Timer]) -> dict[str, bytes]:
    """What `timer_writes` keeps stored for them."""
    return {entry_name(DUE_TIMES, timer.due, instances.TABLE + key): b"" for timer in timers}


def records_for_schedules(key: str, schedules: Mapping[str, Scheduled]) -> dict[str, bytes]:
    """What `schedule_writes` keeps stored beside all of an instance's."""
    count = {"pending": len(schedules), "made": max(each.order for each in schedules.values())}
    due = (entry_name(DUE_TIMES, each.due, _entry_for(key, each.order, name)) for name, each in schedules.items())
    return dict.fromkeys(due, b"") | {COUNTS + key: _COUNT.encode(count)}


def _entry_for(key: str, order: int, schedule_id: str) -> str:
    return f"{TABLE}{key}/{order:015d}/{schedule_id}"
