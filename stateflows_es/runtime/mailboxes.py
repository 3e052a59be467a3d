"""The events of busy instances. An instance with nothing running or waiting has no mailbox.

A mailbox is its parked events, which are stored records, followed by those in memory, which are unfinished
offsets or pending occurrences. Its head stays in it while it runs, so that order holds through parking and through a
takeover. A mailbox is paused when its head has failed or must wait, and suspended when an operator says so. Either way
it is parked whole, and only status requests and operators' commands go first. A locked instance's mailbox is busy as if
a turn were running. When an embedded behavior's host leaves the state, that ends a pause for a failure.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple

from msgspec.structs import replace

from stateflows_es.model import scheduling
from stateflows_es.model.entries import MARK, is_stop
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.events import MAILBOX_COMMANDS, READS, Resume, TimeEvent, wire_name
from stateflows_es.model.notifications import DELIVERY
from stateflows_es.model.outcome import HELD, WAITS, Outcome, Pause, Paused
from stateflows_es.runtime.calls.open_calls import OpenCalls
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.runtime.letters.commands import LETTER_COMMANDS, Redriving
from stateflows_es.runtime.progress import Input
from stateflows_es.runtime.schedule import Schedule
from stateflows_es.wire.incoming import decode_event
from stateflows_es.wire.stored import decode_arrival, decode_pause, decode_suspension, encode_arrival, encode_pause

TABLE = "parked/"
PAUSES = "paused/"
SUSPENSIONS = "suspended/"
MIGRATE = "stateflows.Migrate"
MAX_BYTES = 16 << 20
# A commit holds several copies of these bytes.
_PARKED_AT_ONCE = 512 * 1024

_RESUME = wire_name(Resume)
_OVERTAKING = frozenset({*map(wire_name, (*READS, *MAILBOX_COMMANDS)), *LETTER_COMMANDS, MIGRATE, "stateflows.Repair"})
# A parked occurrence or delivery has one of these in its bytes.
_SIGNS_OF_PENDING = tuple(text.encode() for text in (wire_name(TimeEvent), scheduling.ID, DELIVERY))
# These cannot be parked, so a flood of them takes its place in the queue.
_MAX_OVERTAKING = 1000
# Past this many events, a search for a sender's last takes the next to be it.
_LONGEST_SEARCH = 200


class _Waiting(NamedTuple):
    envelope: Envelope
    source: Input | None
    offset: int
    size: int
    since: int


@dataclass(slots=True)
class _Mailbox:
    first_parked: int = 0
    next_parked: int = 0
    in_memory: deque[_Waiting] = field(default_factory=deque)
    overtaking: list[_Waiting] = field(default_factory=list)
    runs_overtaker: bool = False
    paused_until: int | None = None
    retry_is_due: bool = False
    is_claimed: bool = False
    gone: int = 0
    first_untried: int = 0
    """Until that many have gone, the head may have run in part already."""
    last_stop: int = -1
    """The number of the last parked event by which a host ends this instance."""
    last_resume: int = -1
    """The same for a `Resume` that would end a suspension."""
    is_suspended: bool = False
    inherited: dict[bytes, int] | None = None
    """By their digests, the numbers of the occurrences and deliveries that an earlier owner parked."""

    @property
    def length(self) -> int:
        return self.next_parked - self.first_parked + len(self.in_memory)

    @property
    def is_abandoned(self) -> bool:
        return self.paused_until not in (None, WAITS) and self.last_stop > self.first_parked

    @property
    def is_stopped(self) -> bool:
        return self.paused_until is not None or self.is_suspended


class Mailboxes:
    def __init__(
        self, ledger: Ledger, due: Schedule, open_calls: OpenCalls, stand_ins: dict[str, Redriving], max_waiting: int
    ) -> None:
        self.stand_ins = stand_ins
        self._open_calls = open_calls
        self._ledger = ledger
        self._due = due
        self._max_waiting = max_waiting
        self._events = self._bytes = 0
        self.by_key: dict[str, _Mailbox] = {}
        self.busy: dict[str, _Mailbox] = {}
        """Those that are ready or running. Only they have events in memory."""
        self.ready: deque[str] = deque()
        self.retrying: set[str] = set()
        self.waiting: set[str] = set()
        self.held: set[str] = set()
        self.suspended: set[str] = set()
        for name, value in ledger.cache.scan(TABLE):
            key, _, number = name.removeprefix(TABLE).rpartition("/")
            if key not in self.by_key:
                self.by_key[key] = _Mailbox(int(number))
            mailbox = self.by_key[key]
            mailbox.next_parked = int(number) + 1
            mailbox.first_untried += 1
            if MARK.encode() in value and is_stop(decode_event(decode_arrival(value))):
                mailbox.last_stop = int(number)
            if _RESUME.encode() in value and _lifts_suspension(decode_event(decode_arrival(value))):
                mailbox.last_resume = int(number)
            if any(sign in value for sign in _SIGNS_OF_PENDING):
                mailbox.inherited = mailbox.inherited or {}
                mailbox.inherited[sha256(value).digest()] = int(number)
        for name, value in ledger.cache.scan(PAUSES):
            self._note_pause(name.removeprefix(PAUSES), decode_pause(value).until)
        for key in self.waiting:
            self.by_key[key].retry_is_due = True
        for name, _ in ledger.cache.scan(SUSPENSIONS):
            self.suspended.add(key := name.removeprefix(SUSPENSIONS))
            self.by_key.setdefault(key, _Mailbox()).is_suspended = True
        for key in list(self.by_key):
            self.go_on(key)

    @property
    def fill(self) -> float:
        """The share of the memory bound that is used. One event for each mailbox is free."""
        return max((self._events - len(self.busy)) / self._max_waiting, self._bytes / MAX_BYTES)

    def add(self, envelope: Envelope, source: Input | None, offset: int, size: int, now: int) -> None:
        """Opens a mailbox if there is none, in which case the event is taken to be running."""
        key = envelope.key
        mailbox = self.by_key.get(key)
        if mailbox is None:
            mailbox = self.by_key[key] = self.busy[key] = _Mailbox()
        elif source is None and mailbox.inherited and mailbox.is_stopped and _is_parked(mailbox, envelope):
            return
        mailbox.in_memory.append(_Waiting(envelope, source, offset, size, now))
        if source is not None:
            source.unfinished.add(offset)
            if offset < source.end_at_takeover:
                mailbox.first_untried = mailbox.gone + mailbox.length
        self._events += 1
        self._bytes += size
        if mailbox.is_stopped:
            self._park_behind_pause(key)
            if key not in self.busy:
                self.go_on(key)

    def start(self, key: str) -> Envelope:
        """The event that a ready mailbox runs next."""
        mailbox = self.by_key[key]
        if self.stand_ins:  # One that has not finished is decided afresh.
            self.stand_ins.pop(key, None)
        mailbox.runs_overtaker = bool(mailbox.overtaking)
        return mailbox.overtaking[0].envelope if mailbox.overtaking else self.head(key)

    def start_again(self, key: str) -> None:
        """For an event that was started with no mailbox, and can run only from the one that it is about to get."""
        self.ready.append(key)

    def runs_overtaker(self, key: str) -> bool:
        return self.by_key[key].runs_overtaker

    def overtaken(self, key: str) -> Iterator[Envelope]:
        if (mailbox := self.by_key.get(key)) is not None and mailbox.runs_overtaker:
            yield from (self._event_at(key, index) for index in range(mailbox.next_parked - mailbox.first_parked))

    def send_back(self, key: str) -> None:
        """Instead of `finish`: the event that has overtaken the others takes its place behind them."""
        mailbox = self.by_key[key]
        mailbox.in_memory.append(mailbox.overtaking.pop(0))
        self._park(key)
        self.go_on(key)

    def take_out(self, key: str, has_ended: Callable[[Envelope], bool]) -> None:
        """Offers each event in memory behind the head for being ended."""
        mailbox = self.by_key[key]
        self.pin_head(key)
        waiting, mailbox.in_memory = mailbox.in_memory, deque()
        for item in waiting:
            (self._release if has_ended(item.envelope) else mailbox.in_memory.append)(item)

    def head(self, key: str) -> Envelope:
        return self._event_at(key, 0)

    def pin_head(self, key: str) -> bool:
        """Makes sure that the running event is the first to run after a takeover, unless it has overtaken the head."""
        mailbox = self.by_key[key]
        if not mailbox.runs_overtaker and mailbox.first_parked == mailbox.next_parked:
            self._park_next(key, mailbox)
        return not mailbox.runs_overtaker

    def claim(self, key: str) -> None:
        """A joined call waits for the instance, so its mailbox becomes ready even with no event."""
        self.by_key.setdefault(key, _Mailbox()).is_claimed = True
        if key not in self.busy:
            self.go_on(key)

    def unclaim(self, key: str) -> None:
        self.by_key[key].is_claimed = False

    def keep_waiting(self, key: str) -> None:
        """For an instance that a takeover finds locked. Nothing of it runs until `go_on`."""
        if key in self.busy:
            self.ready.remove(key)
        self.busy[key] = self.by_key.setdefault(key, _Mailbox())

    def has_event_to_run(self, key: str) -> bool:
        mailbox = self.by_key[key]
        has_events = mailbox.in_memory or mailbox.first_parked < mailbox.next_parked
        may_run = mailbox.paused_until is None or mailbox.retry_is_due or mailbox.is_abandoned
        return bool(mailbox.overtaking or (has_events and may_run and not mailbox.is_suspended))

    def is_resting(self, key: str) -> bool:
        """Whether it is paused, and its head is not being tried again just now."""
        mailbox = self.by_key[key]
        return mailbox.is_suspended or (mailbox.paused_until is not None and not mailbox.retry_is_due)

    def note_attempt(self, key: str) -> None:
        """For a head that stays, and is to run again."""
        mailbox = self.by_key[key]
        mailbox.first_untried = max(mailbox.first_untried, mailbox.gone + 1)

    def may_have_begun(self, key: str) -> bool:
        """Whether the event that was started may have been tried before, here or by an earlier owner."""
        mailbox = self.by_key[key]
        return mailbox.gone < mailbox.first_untried or key in self.stand_ins

    def will_move(self, key: str) -> bool:
        """Whether it has events that need no operator."""
        return (
            (mailbox := self.by_key.get(key)) is not None and not mailbox.is_suspended and mailbox.paused_until != HELD
        )

    def events_gone(self, key: str) -> int:
        """Counted since the mailbox was opened."""
        return self.by_key[key].gone

    def ticket_behind(self, key: str, sender: str) -> int:
        """What `events_gone` comes to once the events of `sender` have left."""
        mailbox = self.by_key[key]
        length = ahead = mailbox.length
        while ahead > max(length - _LONGEST_SEARCH, 0) and self._event_at(key, ahead - 1).source != sender:
            ahead -= 1
        return mailbox.gone + ahead

    def writes_to_finish(self, key: str) -> list[Write]:
        """What must be committed with the running event's outcome."""
        return [] if self.by_key[key].runs_overtaker else self.writes_to_remove_head(key)

    def finish(self, key: str, handled: Outcome | None = None) -> None:
        mailbox = self.by_key[key]
        if key in self.stand_ins:
            self.stand_ins[key].end(handled)
        if mailbox.runs_overtaker:
            self._release(mailbox.overtaking.pop(0))
        else:
            self.remove_head(key, was_handled=handled is not None)
        if mailbox.is_suspended:
            self._park_behind_pause(key)
        self.go_on(key)

    def writes_to_remove_head(self, key: str) -> list[Write]:
        mailbox = self.by_key[key]
        if mailbox.first_parked == mailbox.next_parked:
            return []
        name = _name(key, mailbox.first_parked)
        return [(name, self._ledger.get(name), None), *self.writes_to_unpause(key)]

    def remove_head(self, key: str, *, was_handled: bool = False) -> None:
        mailbox = self.by_key[key]
        mailbox.gone += 1
        if key in self._open_calls.by_key:
            self._open_calls.end(key, may_return=not was_handled)
        if mailbox.first_parked < mailbox.next_parked:
            mailbox.first_parked += 1
            self.unpause(key)
        else:
            self._release(mailbox.in_memory.popleft())

    def is_abandoned(self, key: str) -> bool:
        """Whether the event that was started is paused, and its host's `Finalize` waits behind it."""
        mailbox = self.by_key[key]
        return mailbox.is_abandoned and not mailbox.runs_overtaker

    def abandon_head(self, head: Envelope, pause: Pause) -> None:
        """Instead of `finish`: what waited behind a failed event must not run without it, up to that `Finalize`."""
        key = head.key
        self.remove_head(key)
        if is_stop(head) or is_stop(self.head(key)):
            self.go_on(key)
        else:
            self.pause(key, replace(pause, until=HELD, attempts=0))

    def pause_of(self, key: str) -> Pause | None:
        mailbox = self.by_key.get(key)
        value = None if mailbox is None or mailbox.paused_until is None else self._ledger.get(PAUSES + key)
        return None if value is None else decode_pause(value)

    def pause(self, key: str, pause: Pause) -> None:
        """Instead of `finish`: the head stays."""
        if writes := self.writes_to_unpause(key):
            self._ledger.upkeep(writes)
        if key in self._open_calls.by_key and pause.until != WAITS:
            self._open_calls.note_failure(key)
        self.note_attempt(key)
        self._note_pause(key, pause.until)
        self._park_behind_pause(key)
        retry = [] if pause.until in (HELD, WAITS) else [self._due.entry(pause.until, PAUSES + key)]
        self._ledger.upkeep([(PAUSES + key, None, encode_pause(pause)), *retry])
        self.go_on(key)

    def writes_to_unpause(self, key: str) -> list[Write]:
        if (until := self.by_key[key].paused_until) is None:
            return []
        retry = [] if until in (HELD, WAITS) else [self._due.removal(until, PAUSES + key)]
        return [(PAUSES + key, self._ledger.get(PAUSES + key), None), *retry]

    def unpause(self, key: str) -> None:
        self._note_pause(key, None)

    def retry(self, key: str) -> None:
        """The pause stays, with its count of attempts, until the head has run."""
        self.by_key[key].retry_is_due = True
        if key not in self.busy:
            self.go_on(key)

    def rest(self, key: str) -> None:
        """Instead of `finish`: the head was tried again, and its pause stays as it is."""
        self.by_key[key].retry_is_due = False
        self.go_on(key)

    def suspension_of(self, key: str) -> Paused | None:
        mailbox = self.by_key.get(key)
        value = self._ledger.get(SUSPENSIONS + key) if mailbox and mailbox.is_suspended else None
        return None if value is None else decode_suspension(value)

    def has_resume_behind(self, key: str) -> bool:
        """For a running command. One that was parked could not overtake the suspension that it is to end."""
        mailbox = self.by_key[key]
        return not mailbox.runs_overtaker and mailbox.last_resume > mailbox.first_parked

    def suspend(self, key: str, suspension: bytes | None) -> Write:
        """For a running command, which must journal the write and `finish`. None lifts the suspension."""
        self.by_key[key].is_suspended = suspension is not None
        (self.suspended.discard if suspension is None else self.suspended.add)(key)
        return SUSPENSIONS + key, self._ledger.get(SUSPENSIONS + key), suspension

    def park_fullest(self, down_to: float) -> None:
        enough = self._bytes - _PARKED_AT_ONCE
        for key in sorted(self.busy, key=lambda key: -len(self.busy[key].in_memory)):
            if self.fill <= down_to:
                break
            while (mailbox := self.busy[key]).in_memory:
                if self._bytes <= enough and self.fill < 1:
                    return
                self._park_next(key, mailbox)

    def park_older_than(self, time: int) -> None:
        """An unfinished offset is at the mercy of retention, and must be read again after a takeover."""
        for key, mailbox in self.busy.items():
            if mailbox.in_memory and mailbox.in_memory[0].since <= time:
                self._park(key)

    def go_on(self, key: str) -> None:
        """For an instance that is neither running nor ready."""
        mailbox = self.by_key[key]
        if self.has_event_to_run(key) or (mailbox.is_claimed and not mailbox.is_stopped):
            self.busy[key] = mailbox
            self.ready.append(key)
            return
        self.busy.pop(key, None)
        if not mailbox.is_stopped:
            del self.by_key[key]

    def _event_at(self, key: str, index: int) -> Envelope:
        mailbox = self.by_key[key]
        if (number := mailbox.first_parked + index) < mailbox.next_parked:
            return decode_event(decode_arrival(self._ledger.get(_name(key, number))))
        return mailbox.in_memory[number - mailbox.next_parked].envelope

    def _note_pause(self, key: str, until: int | None) -> None:
        mailbox = self.by_key[key]
        mailbox.paused_until, mailbox.retry_is_due = until, False
        (self.retrying.discard if until in (None, HELD, WAITS) else self.retrying.add)(key)
        (self.waiting.add if until == WAITS else self.waiting.discard)(key)
        (self.held.add if until == HELD else self.held.discard)(key)

    def _park_behind_pause(self, key: str) -> None:
        mailbox = self.by_key[key]
        waiting, mailbox.in_memory = mailbox.in_memory, deque()
        for item in waiting:
            goes_first = overtakes(item.envelope) and len(mailbox.overtaking) < _MAX_OVERTAKING
            (mailbox.overtaking if goes_first else mailbox.in_memory).append(item)
        self._park(key)

    def _park(self, key: str) -> None:
        mailbox = self.by_key[key]
        while mailbox.in_memory:
            self._park_next(key, mailbox)

    def _park_next(self, key: str, mailbox: _Mailbox) -> None:
        waiting = mailbox.in_memory.popleft()
        self._ledger.upkeep([(_name(key, mailbox.next_parked), None, encode_arrival(waiting.envelope.arrival))])
        if is_stop(waiting.envelope):
            mailbox.last_stop = mailbox.next_parked
        elif _lifts_suspension(waiting.envelope):
            mailbox.last_resume = mailbox.next_parked
        mailbox.next_parked += 1
        self._release(waiting)

    def _release(self, waiting: _Waiting) -> None:
        if waiting.source is not None:
            waiting.source.unfinished.remove(waiting.offset)
        self._events -= 1
        self._bytes -= waiting.size


def overtakes(envelope: Envelope) -> bool:
    return envelope.type in _OVERTAKING and not scheduling.is_asked_for(envelope)


def _lifts_suspension(envelope: Envelope) -> bool:
    with suppress(ValueError):
        return envelope.type == _RESUME and Resume.model_validate_json(envelope.data).event_id is None
    return False


def _is_parked(mailbox: _Mailbox, pending: Envelope) -> bool:
    """Each owner is handed what is still pending, and would park one more copy."""
    digest = sha256(encode_arrival(pending.arrival)).digest()
    return (mailbox.inherited or {}).get(digest, -1) >= mailbox.first_parked


def _name(key: str, number: int) -> str:
    return f"{TABLE}{key}/{number:015d}"
