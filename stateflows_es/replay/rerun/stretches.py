"""Runs a stream again from one checkpoint to the next, with its inputs beginning where the tape has them."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from stateflows_es.behaviors.activities.stretch import Ration, Stretch
from stateflows_es.behaviors.lifecycle import fail
from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.keys import class_of
from stateflows_es.model.outcome import Instance, Outcome
from stateflows_es.model.statuses import INITIALIZED, Status
from stateflows_es.model.tape import Cue, fingerprint
from stateflows_es.replay.recorded import Recorded
from stateflows_es.replay.rerun.playback import Actions
from stateflows_es.replay.rerun.turns import Turns

_OF_AN_EVENT = (Cue.EVENT, Cue.DELIVERY, Cue.HAND_OVER, Cue.END_OF_EVENT)


class Covered(NamedTuple):
    """What one checkpoint has journaled, and the batches that it has had."""

    records: Sequence[Recorded]
    batches: Sequence[Envelope | None]
    """None for one that was admitted before the journal begins."""

    @property
    def last(self) -> Recorded:
        return self.records[-1]

    @property
    def events(self) -> list[Recorded]:
        return [record for record in self.records if not record.is_checkpoint]


class Streams:
    """Gathers the records of each checkpoint, and remembers the batches that wait for one."""

    def __init__(self) -> None:
        self.gathered: dict[str, list[Recorded]] = {}
        self._waiting: dict[str, dict[int, deque[Envelope]]] = {}

    def note(self, recorded: Recorded) -> None:
        """For a turn outside any stretch."""
        if recorded.fields["status"] == Status.ACCEPTED:
            batch = recorded.envelope()
            self._waiting.setdefault(recorded.key, defaultdict(deque))[fingerprint(batch)].append(batch)

    def gather(self, recorded: Recorded) -> Covered | None:
        key = recorded.key
        self.gathered.setdefault(key, []).append(recorded)
        if not recorded.ends_stretch:
            return None
        waiting, cues = self._waiting.get(key, {}), recorded.fields["tape"]["cues"]
        batches: list[Envelope | None] = []
        for cue, mark in zip(cues[::2], cues[1::2], strict=True):
            if cue == Cue.FEED:
                batches.append(waiting[mark].popleft() if waiting.get(mark) else None)
                if not waiting.get(mark):
                    waiting.pop(mark, None)
        if not waiting:
            self._waiting.pop(key, None)
        for each in (records := self.gathered.pop(key)):
            self.note(each)
        return Covered(records, batches)


async def run_stretch(turns: Turns, covered: Covered, instance: Instance) -> tuple[list[Outcome | None], Outcome]:
    """Gives the outcome of each regular event, if it got to its end, and that of the checkpoint."""
    last, port = covered.last, turns.port
    port.begin(
        last.fields, [each for record in covered.records if record.is_checkpoint for each in record.fields["answers"]]
    )
    outcomes: list[Outcome | None] = [None] * len(covered.events)
    try:
        pipeline = turns.pipeline_for(class_of(last.key), last.fields["version"])
        if pipeline is None or instance.lifecycle is not INITIALIZED:
            raise StateflowsError("the activity is not running")
        return outcomes, await _Lap(turns, pipeline, covered, instance, outcomes).run()
    except Exception as error:
        return outcomes, fail(instance, error)
    finally:
        await turns.tidy()
        port.stretch = None


class _Lap:
    def __init__(
        self, turns: Turns, pipeline: Pipeline, covered: Covered, instance: Instance, outcomes: list[Outcome | None]
    ) -> None:
        self._turns = turns
        self._pipeline = pipeline
        self._revision = instance.revision
        self._outcomes = outcomes
        self._batches = iter(covered.batches)
        self._playback = turns.port.new_tape()
        self._events = self._match(covered.events)
        self._running: tuple[int, Recorded, Envelope, asyncio.Future[Outcome]] | None = None
        self._envelope = envelope = covered.last.envelope()
        definition = pipeline.definitions[instance.version]
        self._stretch = turns.port.stretch = Stretch(
            definition, pipeline.app_hooks, instance, envelope, envelope.time, turns.port, lambda: None, Ration()
        )
        self._actions: Actions = {
            Cue.FEED: self._feed,
            Cue.EVENT: self._start_event,
            Cue.END_OF_EVENT: self._end_event,
            Cue.PAUSE: self._pause,
            Cue.RESUME: self._resume,
            Cue.INTERRUPT: self._interrupt,
        }

    async def run(self) -> Outcome:
        if not await self._playback.direct(self._go_on, self._actions, self._turns.patience):
            self._stretch.abandon()
            raise StateflowsError("the stream's work did not end")
        return self._stretch.close()

    def _match(self, events: Iterable[Recorded]) -> deque[tuple[int, Recorded, Envelope]]:
        """An event that changed nothing is on the tape, but has no record."""
        left = deque((index, record, record.envelope()) for index, record in enumerate(events))
        matched: deque[tuple[int, Recorded, Envelope]] = deque()
        is_void = False
        for place, (cue, number) in enumerate(self._playback.script):
            if cue == Cue.EVENT and not (is_void := not left or fingerprint(left[0][2]) != number):
                matched.append(left.popleft())
            if is_void and cue in _OF_AN_EVENT:
                self._playback.void.add(place)
        return matched

    def _go_on(self) -> bool:
        """Returns whether it has come to its checkpoint."""
        stretch = self._stretch
        if self._playback.is_lost and stretch.run.scheduler.is_paused:
            stretch.run.scheduler.resume()
        stretch.go_on()
        return stretch.is_still and self._running is None and not self._playback.has_left(self._actions)

    def _feed(self, _: int) -> bool:
        batch = next(self._batches)
        assert batch is not None
        self._stretch.feed(batch)
        return True

    def _start_event(self, _: int) -> bool:
        index, record, envelope = self._events.popleft()
        self._turns.port.begin_event(record.fields["answers"])
        instance = self._stretch.begin_event(envelope, self._revision)
        turn = self._pipeline.run(instance, envelope, record.fields["time"], None, 0, self._turns.port)
        ending: asyncio.Future[Outcome]
        try:
            turn.send(None)
        except StopIteration as done:
            (ending := asyncio.get_running_loop().create_future()).set_result(done.value)
        else:
            ending = asyncio.create_task(turn)
        self._running = index, record, envelope, ending
        return True

    def _end_event(self, elapsed: int) -> bool:
        assert self._running is not None
        index, record, envelope, ending = self._running
        if not ending.done():
            return False
        self._running, self._outcomes[index] = None, (outcome := ending.result())
        self._stretch.note_end_of(envelope, outcome, self._envelope.time + elapsed)
        if envelope.is_own:
            self._turns.spend(self._pipeline, envelope, outcome, record.fields)
        return True

    def _pause(self, _: int) -> bool:
        if not self._playback.is_lost:
            self._stretch.run.scheduler.pause()
        return True

    def _resume(self, _: int) -> bool:
        self._stretch.run.scheduler.resume()
        return True

    def _interrupt(self, _: int) -> bool:
        self._stretch.interrupt(self._envelope)
        return True
