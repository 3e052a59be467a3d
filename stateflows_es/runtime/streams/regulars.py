"""Runs the regular events of live streams, through the same pipeline as any other."""

from collections.abc import Sequence

from stateflows_es.behaviors.activities.stretch import Stretch
from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.behaviors.port import Port
from stateflows_es.model import scheduling
from stateflows_es.model.envelope import CALLS_ENDED, Envelope
from stateflows_es.model.events import Unschedule, wire_name
from stateflows_es.model.outcome import Instance, Outcome
from stateflows_es.runtime.calls.callees import Callees
from stateflows_es.runtime.driver import Driver, Finished
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.notifications.inboxes import Inboxes
from stateflows_es.runtime.outside import Outside
from stateflows_es.runtime.receipts import Receipts
from stateflows_es.runtime.streams.checkpoints import Result

_UNSCHEDULE = wire_name(Unschedule)


class Regulars:
    """It has a driver of its own, since the instance's mailbox goes on admitting meanwhile."""

    def __init__(
        self,
        driver: Driver,
        live: Instances,
        receipts: Receipts,
        outside: Outside,
        callees: Callees,
        inboxes: Inboxes,
    ) -> None:
        self._driver = driver
        self._live = live
        self._receipts = receipts
        self._outside = outside
        self._callees = callees
        self._inboxes = inboxes
        self.finished = driver.finished
        self.conclude_all = driver.conclude_all

    def depends_on_uncovered(self, envelope: Envelope, stretch: Stretch, results: Sequence[Result]) -> bool:
        """Whether it is judged by a receipt or a schedule that only the next checkpoint will store."""
        turns, event_id = [result.turn for result in results], envelope.event_id
        if CALLS_ENDED in envelope.marks and turns:
            return True
        if any(turn.envelope.event_id == event_id and turn.envelope.source == envelope.source for turn in turns):
            return True
        if envelope.type == _UNSCHEDULE:  # An occurrence that has run is spent only then.
            return bool(stretch.turn.schedules or turns)
        is_scheduled = envelope.is_own and scheduling.ID in envelope.attributes
        return is_scheduled and bool(stretch.turn.schedules or any(turn.outcome.schedules for turn in turns))

    def needs_no_turn(self, envelope: Envelope, now: int) -> bool:
        if envelope.marks and self._callees.needs_no_turn(envelope, now):
            return True
        return envelope.is_own and self._inboxes.is_stale(envelope, now)

    def start(self, pipeline: Pipeline, envelope: Envelope, stretch: Stretch | None, now: int) -> Finished | None:
        """Returns None if the event goes on in a task, and then appears in `finished`."""
        before = self._live.get(envelope.key)
        port = self._outside.for_stream(envelope) if stretch is None else stretch.turn.port
        instance = before[0] if stretch is None else stretch.begin_event(envelope, before[0].revision)
        outcome = self._driver.start(self._run(pipeline, instance, envelope, now, port), envelope, before, now)
        return None if outcome is None else Finished(envelope, before, outcome, now)

    def cancel(self, key: str) -> None:
        if key in self._driver.suspended:
            self._driver.cancel(key)

    async def _run(self, pipeline: Pipeline, instance: Instance, envelope: Envelope, now: int, port: Port) -> Outcome:
        receipt = self._receipts.find(envelope) if envelope.asks_for_receipt else None
        outcome = await pipeline.run(instance, envelope, now, receipt, self._receipts.period_ms, port)
        if pipeline.reacts_to(outcome):
            await pipeline.tell_handlers(envelope, outcome, now, port)
        return outcome
