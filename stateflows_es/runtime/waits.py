"""Events that wait without having failed: for a worker that has their code, or for the schema of their data.

Such an event stays at the head of its mailbox and uses no attempt. Each new owner tries it again.
"""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from stateflows_es.behaviors import embedding
from stateflows_es.behaviors.pipeline import starts_afresh
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.events import BUILT_INS, READS, defined_as, wire_name
from stateflows_es.model.keys import class_of
from stateflows_es.model.outcome import WAITS, Instance, Outcome, Pause, problem
from stateflows_es.model.statuses import Status
from stateflows_es.runtime.calls.callees import Callees
from stateflows_es.runtime.endings import Endings
from stateflows_es.runtime.host import Host
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.mailboxes import Mailboxes, overtakes
from stateflows_es.runtime.payloads import NotYet
from stateflows_es.runtime.worker_wide import worker_wide

logger = logging.getLogger("stateflows")

# A wait for a schema is stored and logged once it has lasted this many seconds.
_BRIEF = 1.0
_MAX_REASONS = 1000
_READS = frozenset(map(wire_name, READS))


class Waits:
    def __init__(
        self,
        host: Host,
        event_limit: int,
        live: Instances,
        mailboxes: Mailboxes,
        callees: Callees,
        endings: Endings,
        wake: Callable[[], None],
    ) -> None:
        self.behind = host.versions.behind
        self._host = host
        self._event_limit = event_limit
        self._live = live
        self._mailboxes = mailboxes
        self._callees = callees
        self._endings = endings
        self._wake = wake
        self._loop = asyncio.get_running_loop()
        self._logged = worker_wide(host).reasons_to_wait
        self._since: dict[str, float] = {}
        """By key, when its next event was first found to lack its schema."""
        self._stalled: dict[asyncio.Future[None], list[str]] = {}
        """Mailboxes that stay busy, as if their heads were running."""
        self._resting: dict[asyncio.Future[None], set[str]] = {}

    @property
    def for_schemas(self) -> bool:
        return any(self._mailboxes.will_move(key) for keys in self._resting.values() for key in keys)

    def lack(self, envelope: Envelope) -> str:
        """For an event that would end `Undelivered`: why it may wait instead, or nothing."""
        return self._host.versions.lack(envelope, self._live.get(envelope.key)[0])

    def loss(self, envelope: Envelope, instance: Instance) -> str:
        """For a worker that is `behind`: why the event must wait for later code, or nothing."""
        return self._host.versions.loss(envelope.key, instance, envelope)

    def foreseen_lack(self, envelope: Envelope) -> str:
        """Either of these for any event, without giving it a turn."""
        if self.behind and (reason := self.loss(envelope, self._live.get(envelope.key)[0])):
            return reason
        if pipeline := self._host.pipelines.get(class_of(envelope.key)):
            pinned = 0 if starts_afresh(envelope) else self._live.get(envelope.key)[0].version
            version = embedding.version_to_start(envelope) or pinned
            engine, name = pipeline.engines.get(version) if version else pipeline.newest, envelope.type
            if engine and (name in engine.event_types or name in BUILT_INS or defined_as(name)):
                return ""
        return self.lack(envelope)

    def for_code(self, envelope: Envelope, reason: str, now: int, queued: bool) -> bool:
        """Returns False if the event needs a mailbox."""
        key = envelope.key
        if envelope.is_awaited(now) or overtakes(envelope) or key in self._mailboxes.stand_ins:
            self._tell(envelope, reason, now)
            self._endings.move_on(key, [], queued)
        elif queued:
            self._mailboxes.take_out(key, partial(self.turns_away, now=now))
            self._store(envelope, reason, now)
        else:
            self._mailboxes.start_again(key)
            return False
        return True

    def turns_away(self, envelope: Envelope, now: int) -> bool:
        """For an event behind one that waits. A sender that awaits it in vain is told so at once."""
        if overtakes(envelope) or not envelope.is_awaited(now) or not (reason := self.foreseen_lack(envelope)):
            return False
        if not (envelope.marks and self._callees.needs_no_turn(envelope, now)):
            self._tell(envelope, reason, now)
        return True

    def as_json(self, envelope: Envelope, now: int, queued: bool) -> Envelope | None:
        """Gives None if the event waits, in a mailbox, or has ended there. Raises `Undecodable`."""
        key = envelope.key
        since = self._since.pop(key, None)
        try:
            return self._host.payloads.as_json(envelope, self._event_limit)
        except NotYet as wait:
            self._since[key] = since = since or self._loop.time()
            if not queued or self._loop.time() - since < _BRIEF:
                self._stall(key, wait.cue)
            elif key in self._mailboxes.stand_ins:  # A redriven event has its letter to wait in.
                del self._since[key]
                self._tell(envelope, str(wait), now)
                self._endings.move_on(key, [], queued)
            elif self._mailboxes.runs_overtaker(key):
                del self._since[key]
                self._mailboxes.send_back(key)
            else:
                self._mailboxes.pin_head(key)  # Or a command would overtake its own pause, and leave that to the next.
                self._store(envelope, str(wait), now)
                self._rest(key, wait.cue)
            return None

    def _tell(self, envelope: Envelope, reason: str, now: int) -> None:
        if envelope.type in _READS:  # Nothing is lost with it.
            revision = self._live.get(envelope.key)[0].revision
            self._endings.reply(envelope, Outcome(Status.UNDELIVERED, revision, errors=[problem(reason)]))
        else:
            self._endings.turn_away(envelope, Status.UNDELIVERED, reason, now)

    def _store(self, envelope: Envelope, reason: str, now: int) -> None:
        key, reason = envelope.key, problem(reason).message
        if reason not in self._logged:
            if len(self._logged) >= _MAX_REASONS:
                self._logged.clear()
            self._logged.add(reason)
            logger.warning("events wait, and `stateflows dead-letters list` shows which: %s", reason)
        old = self._mailboxes.pause_of(key)
        if old and old.until == WAITS and old.error == reason:
            self._mailboxes.rest(key)
            return
        attempts, since = old.attempts if old else 0, old.since if old and old.until == WAITS else now
        what = envelope.event_id, envelope.type, Status.UNDELIVERED, reason
        self._mailboxes.pause(key, Pause(attempts, WAITS, since, self._live.get(key)[0].version, *what))

    def _stall(self, key: str, cue: asyncio.Future[None]) -> None:
        if cue not in self._stalled:
            self._stalled[cue] = []
            cue.add_done_callback(self._end_stall)
            self._loop.call_later(_BRIEF, self._end_stall, cue)
        self._stalled[cue].append(key)

    def _end_stall(self, cue: asyncio.Future[None]) -> None:
        for key in self._stalled.pop(cue, ()):
            self._mailboxes.go_on(key)
            self._wake()

    def _rest(self, key: str, cue: asyncio.Future[None]) -> None:
        if cue not in self._resting:
            self._resting[cue] = set()
            cue.add_done_callback(self._end_rest)
        self._resting[cue].add(key)

    def _end_rest(self, cue: asyncio.Future[None]) -> None:
        for key in self._resting.pop(cue):
            if key in self._mailboxes.waiting:
                self._mailboxes.retry(key)
            else:  # An operator has ended the wait.
                self._since.pop(key, None)
        self._wake()
