"""A stream's work from one checkpoint to the next. Each stretch begins from the stored instance, as after a crash."""

import math
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from stateflows_es.behaviors import embedding, lifecycle, occurrences
from stateflows_es.behaviors.activities import values
from stateflows_es.behaviors.activities.activation import Activation
from stateflows_es.behaviors.activities.batches import read_batch
from stateflows_es.behaviors.activities.causes import Cause, Loss, Source
from stateflows_es.behaviors.activities.engine import ActivityEngine
from stateflows_es.behaviors.activities.marking import Firing
from stateflows_es.behaviors.activities.run import Run
from stateflows_es.behaviors.hooks import Hooks
from stateflows_es.behaviors.pipeline import Definition
from stateflows_es.behaviors.port import Port
from stateflows_es.behaviors.turn import Turn, begin_turn
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.errors import Imposed
from stateflows_es.model.events import Checkpoint, TimeEvent, wire_name
from stateflows_es.model.outcome import Instance, Outcome, problem
from stateflows_es.model.statuses import Status
from stateflows_es.model.tape import Cue, Tape, fingerprint

_DATA = attrgetter("data")
_CLOG_BYTES = 256 * 1024
# About what the image adds to each.
_TOKEN_BYTES = 40


class Mark(NamedTuple):
    """How much streamed work had published, sent and been answered at some moment."""

    publications: int = 0
    sends: int = 0
    answers: int = 0


class Ration(NamedTuple):
    """How much may begin in a stretch."""

    inputs: float = math.inf
    firings: float = math.inf
    error: Exception | None = None
    """The first firing fails with it instead of running. With no firings, all the ready work does."""


class _RationedRun(Run):
    ration: Ration

    async def perform(self, firing: Firing) -> None:
        _, firings, error = self.ration
        self.ration = Ration(0, firings - 1)
        self.scheduler.is_paused |= firings <= 1
        if error is None:
            await super().perform(firing)
        else:
            firing.activation = Activation(firing, self._kinds, is_live=True)
            await self.faults.note(firing, firing.activation, error, is_handled=False)


class Stretch:
    """`on_change` is called whenever it may have come to rest, or have room for more."""

    engine: ActivityEngine
    turn: Turn
    run: Run
    _instance: Instance
    _on_change: Callable[[], None]

    def __init__(
        self,
        definition: Definition,
        app_hooks: Hooks,
        instance: Instance,
        envelope: Envelope,
        now: int,
        port: Port,
        on_change: Callable[[], None],
        ration: Ration,
    ) -> None:
        engine, self._policy, hooks, lineage = definition
        assert isinstance(engine, ActivityEngine)
        self.engine = engine
        self._instance = instance
        self._on_change = on_change
        self._counted, self._output_bytes = Mark(), 0
        self._event: Cause | None = None
        """Of the regular event that is running."""
        self._cancelled: Envelope | None = None
        """The one whose work an immediate `Finalize` has cancelled."""
        self._stop_working: Callable[[], object] | None = None
        self.turn = turn = begin_turn(instance, envelope, Checkpoint(), now, engine.data_codec, port, app_hooks)
        turn.lineage, turn.observers, turn.in_task = lineage, app_hooks.observers + hooks.observers, True
        handlers = hooks.exception_handlers + app_hooks.exception_handlers
        self.ration, self.tape = ration, turn.open_tape()
        self.tape.note(Cue.STRETCH)
        if ration.firings < math.inf:
            self.tape.note(Cue.IMPOSED)
        kind = Run if ration.firings == math.inf else _RationedRun
        self.run = kind(engine.name, engine.catalog, turn, on_change, handlers)
        self.run.load()
        if isinstance(self.run, _RationedRun):
            self.run.ration = ration
        if ration.error is not None and not ration.firings:
            self.run.drop_work(ration.error)

    @property
    def has_work(self) -> bool:
        return self.run.top.work > 0

    @property
    def is_still(self) -> bool:
        """Nothing runs or is about to: it has no work, or has come to its barrier."""
        return self._stop_working is None and not self.can_start

    @property
    def can_start(self) -> bool:
        return self.run.scheduler.can_start

    @property
    def is_ending(self) -> bool:
        return self.run.root is None or self.run.root.stage != "open"

    @property
    def has_new_timers(self) -> bool:
        """They fire only once they are stored."""
        return self.turn.timers is not self._instance.timers

    @property
    def losses(self) -> Sequence[Loss]:
        return self.run.faults.losses

    @property
    def mark(self) -> Mark:
        return Mark(len(self.turn.publications), len(self.turn.sends), len(self.turn.answers))

    def is_clogged(self) -> bool:
        """Whether so much is queued at scopes which wait for an event or a time, that more should stay outside."""
        invocations = [each for frame in self.run.top.walk() for each in frame.invocations.values()]
        resting = [each for scope in invocations for each in (*scope.pending, *scope.waiting) if each.cause is None]
        tokens = (token for each in resting for token in (*each.tokens[each.taken :], *each.others))
        return sum(len(token.data) + _TOKEN_BYTES for token in tokens) + _TOKEN_BYTES * len(resting) >= _CLOG_BYTES

    def count_output_bytes(self) -> int:
        turn, (publications, sends, _) = self.turn, self._counted
        self._output_bytes += sum(map(len, map(_DATA, [*turn.publications[publications:], *turn.sends[sends:]])))
        self._counted = self.mark
        return self._output_bytes

    def go_on(self) -> None:
        if self._stop_working is None and self.can_start:
            self._stop_working = self.turn.port.tasks.start(self.run.scheduler.work(), self._note_rest)

    def feed(self, batch: Envelope) -> None:
        """Raises if the definition no longer takes what it admitted."""
        cause = Cause.streamed(self.turn, Source.of(batch, len(batch.data)))
        tokens = read_batch(batch.data, self.engine.catalog)
        self.tape.note(Cue.FEED, fingerprint(batch))
        self.run.feed(batch.derive("input"), tokens, cause)

    def begin_event(self, event: Envelope, revision: int) -> Instance:
        """Gives the instance for a regular event to begin from."""
        self.tape.note(Cue.EVENT, fingerprint(event))
        if self.is_still:
            self.run.note_states()
        turn = self.turn
        return replace(self._instance, revision=revision, data=turn.stored_data, states=turn.states, timers=turn.timers)

    async def wait_for(self, cause: Cause) -> None:
        """Returns once a regular event's own firings have ended."""
        turn, self._event = cause.turn, cause
        try:
            while cause.firings:
                cause.done = turn.port.tasks.signal()
                self.go_on()
                await turn.settle(cause.done.wait())
            await turn.settle(self.tape.reach(Cue.HAND_OVER))
        except BaseException:  # It has missed its deadline.
            self.run.scopes.give_up(cause, self.run.top)
            for firing in [firing for firing in self.run.scheduler.running if firing.cause is cause]:
                firing.cancel()
            raise
        finally:
            self._event = None
        cause.hand_over()

    def note_end_of(self, event: Envelope, outcome: Outcome, now: int) -> None:
        """For a regular event. Its interceptors may have changed the data, and a timer's occurrence is spent."""
        self._keep_data()
        self.tape.note(Cue.END_OF_EVENT, now - self.turn.now)
        if isinstance(outcome.error, Imposed):
            self.tape.note(Cue.IMPOSED)
        outcome.tape = Tape([Cue.WITHIN_STREAM, 0])
        if event is self._cancelled and outcome.status is Status.CONSUMED:
            outcome.status, outcome.errors = Status.CANCELLED, [problem(lifecycle.CANCELLED_EVENT)]
            outcome.response = outcome.receipt = None
        # The checkpoint journals the stream's own changes last, although they came first.
        for schedule_id in outcome.schedules or ():
            self.turn.schedules.pop(schedule_id, None)
        if event.is_own and event.type == wire_name(TimeEvent):
            spent = Outcome(Status.CONSUMED, 0, replace(self._instance, timers=self.turn.timers))
            occurrences.spend(event, spent, self.engine, now, self.turn.port)
            assert spent.instance is not None
            self.turn.timers = spent.instance.timers

    def interrupt(self, finalize: Envelope) -> None:
        if self.is_ending:
            return
        self.tape.note(Cue.INTERRUPT)
        if self._event is not None and self._event.firings:
            self._cancelled = self._event.turn.envelope
        self.run.finish(Cause.streamed(self.turn, Source.of(finalize)))

    def unfinished_work(self, error: Exception) -> Sequence[Loss]:
        """For one that will never run."""
        self.run.faults.note_dropped_work(error)
        return [loss._replace(status=Status.CANCELLED) for loss in self.losses]

    def abandon(self) -> None:
        self.run.scopes.abandon(self.run.top)
        if self._stop_working is not None:
            self._stop_working()

    def close(self) -> Outcome:
        """For one that is still. The outcome has all that streamed work has done."""
        self._keep_data()
        turn, stored = self.turn, self._instance

        async def save() -> Status:
            self.run.save()
            return Status.CONSUMED

        closing = embedding.mediate(stored, turn, save) if turn.lineage else save()
        try:
            closing.send(None)
        except StopIteration:
            turn.data = None
            outcome = lifecycle.conclude(self.engine, self._policy, stored, turn, Status.CONSUMED, True)
            outcome.answers, outcome.tape = turn.answers, self.tape
            return outcome
        raise AssertionError("an activity has no children to stop, so nothing here can wait")

    def let_go(self) -> None:
        """Once its output is journaled, which would otherwise wait for the garbage collector."""
        self.turn.publications.clear()
        self.turn.sends.clear()

    def _keep_data(self) -> None:
        """For what no firing answers for: an observer's write, or that of a task which a body has left behind."""
        try:
            values.keep(self.turn)
        except Exception as error:
            self.run.faults.losses.append(Loss(Source.of(self.turn.envelope), "", (), Status.FAILED, error))

    def _note_rest(self) -> None:
        self._stop_working = None
        self._on_change()
