"""The short way from a record to its turn's records, for the commonest event: a bare one for an idle instance.

It has no rules of its own. Whatever might meet one is left to the sequencer before its turn, or to the runner after it.
Tests run the same events with and without it, and compare all that is written.
"""

from collections.abc import Iterator

from stateflows_es.behaviors.shortcuts import Shortcut, find_shortcut
from stateflows_es.model.envelope import Envelope, Origin
from stateflows_es.model.keys import class_of
from stateflows_es.model.outcome import Outcome, SimpleOutcome
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.runtime.driver import Driver, Finished
from stateflows_es.runtime.host import Host
from stateflows_es.runtime.instances import TABLE, Instances, Stored
from stateflows_es.runtime.ledger import Ledger
from stateflows_es.runtime.lookahead import Lookahead
from stateflows_es.runtime.mailboxes import Mailboxes
from stateflows_es.runtime.notifications.notifier import Notifier
from stateflows_es.runtime.outside import Outside
from stateflows_es.runtime.ports import Record
from stateflows_es.runtime.progress import Input
from stateflows_es.runtime.runner import Runner
from stateflows_es.runtime.timers import OverLimit
from stateflows_es.wire.bare import MAX_BYTES, BareTurns
from stateflows_es.wire.records import size_of

_MAX_SHORTCUTS = 4096


class Express:
    def __init__(
        self,
        host: Host,
        layout: Layout,
        partition: int,
        ledger: Ledger,
        live: Instances,
        mailboxes: Mailboxes,
        driver: Driver,
        runner: Runner,
        outside: Outside,
        notifier: Notifier,
        *,
        is_limited: bool,
    ) -> None:
        self._pipelines = host.pipelines
        self._versions, self._meter = host.versions, host.meter
        self._ledger, self._live, self._mailboxes = ledger, live, mailboxes
        self._driver, self._runner, self._outside, self._notifier = driver, runner, outside, notifier
        self._origin = Origin(Topic.EVENTS.value, layout.id_of(Topic.EVENTS), partition)
        self._lookahead, self._turns = Lookahead(self._origin, layout.partitions, live), BareTurns(self._origin)
        self._longest_turn = layout.max_message_bytes(Topic.JOURNAL) - size_of(bytes(MAX_BYTES), None, ())
        self._shortcuts: dict[tuple[str, int, str], Shortcut] = {}
        fits = layout.max_event_bytes >= size_of(bytes(MAX_BYTES), bytes(MAX_BYTES), ())
        self._is_usable = fits and host.tracer is None and not is_limited

    def decode_ahead(self, source: Input, records: Iterator[Record]) -> Iterator[Record | Envelope]:
        """The same records, with those that may come this way decoded."""
        return self._lookahead.decode(records) if self._is_usable and source.origin == self._origin else records

    def take(self, envelope: Envelope, source: Input, now: int) -> bool:
        """Returns False, having done nothing, if the event must go the long way."""
        if (key := envelope.key) in self._mailboxes.by_key or self._versions.behind:
            return False
        instance, _ = before = self._live.young.get(key) or self._live.get(key)
        wanted = key.rpartition("/")[0], instance.version, envelope.type
        if (shortcut := self._shortcuts.get(wanted)) is None or (not instance.version and self._versions.start):
            shortcut = self._find(key, wanted)
        if shortcut is None or instance.entries:
            return False

        turn = shortcut.run(instance, envelope, now, self._outside)
        outcome = self._driver.start(turn, envelope, before, now, None, True)
        if type(outcome) is SimpleOutcome and self._record(envelope, before, outcome, now):
            return True
        if not (outcome and self._runner.conclude_inline(shortcut.pipeline, Finished(envelope, before, outcome, now))):
            arrival = envelope.arrival
            self._mailboxes.add(envelope, source, arrival.offset, size_of(arrival.key, arrival.value, ()), now)
        return True

    def _find(self, key: str, wanted: tuple[str, int, str]) -> Shortcut | None:
        _, pinned, type_name = wanted
        if (pipeline := self._pipelines.get(name := class_of(key))) is None:
            return None
        version = pinned or self._versions.start.get(name, pipeline.start_on)
        shortcut = find_shortcut(pipeline, version, type_name)
        # Only during an upgrade do new instances start on another version than the pipeline's own.
        if shortcut is not None and (pinned or version == pipeline.start_on):
            if len(self._shortcuts) >= _MAX_SHORTCUTS:  # Each tenant has its own.
                self._shortcuts.clear()
            self._shortcuts[wanted] = shortcut
        return shortcut

    def _record(self, envelope: Envelope, before: Stored, outcome: Outcome, now: int) -> bool:
        """As `Recorder.record`, for a `SimpleOutcome`. Returns False, having done nothing, if anything is large."""
        after, old, key = outcome.instance, before[1], envelope.key
        assert after is not None
        name, was = TABLE + key, 0 if old is None else len(old)
        encoded = was <= MAX_BYTES and self._turns.encode(envelope, outcome, after, now, name.encode(), was)
        if not encoded or len(encoded[0]) > self._longest_turn:
            return False
        notifier = self._notifier
        try:
            published = (outcome.publications or outcome.info) and notifier.publisher.prepare(envelope, outcome, now)
        except OverLimit:
            return False

        turn, new = encoded
        notifier.note_end(envelope)
        if self._meter is not None:
            self._meter.note_turn(key, envelope.type, outcome.status, outcome.seconds)
        if published:
            notifier.publish(key, outcome, published, now)
        self._ledger.journal_put(envelope.arrival.key, turn, name, old is None, new)
        self._live.remember(key, after, new)
        return True
