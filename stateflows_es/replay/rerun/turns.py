"""Runs one recorded turn again."""

import asyncio
from collections.abc import Coroutine, Mapping
from copy import copy
from typing import Any

import msgspec

from stateflows_es.app import App
from stateflows_es.behaviors import occurrences
from stateflows_es.behaviors.lifecycle import fail, refuse
from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.behaviors.services import Services
from stateflows_es.model.envelope import OWN_TOPIC, Envelope
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.events import ExceptionEvent, wire_name
from stateflows_es.model.keys import class_of
from stateflows_es.model.outcome import Instance, Outcome, problem
from stateflows_es.model.statuses import ROLLS_BACK, Status
from stateflows_es.model.tape import Cue, Tape
from stateflows_es.replay.recorded import Recorded
from stateflows_es.replay.rerun.playback import Actions
from stateflows_es.replay.rerun.port import Fields, ReplayPort, ScheduleFinder
from stateflows_es.replay.rerun.revival import error_of, loaded_class
from stateflows_es.replay.rerun.tasks import Gated

_EXCEPTION = wire_name(ExceptionEvent)


class Turns:
    """A version that the app lacks is played by its newest, and with `newest` every version is."""

    def __init__(
        self, app: App, services: Services, find_schedule: ScheduleFinder, patience: float, *, newest: bool
    ) -> None:
        self.port = ReplayPort(app.name, app._pipelines, services, find_schedule)
        self.patience = patience
        self._pipelines: Mapping[str, Pipeline] = app._pipelines
        self._newest = newest
        self._cast: dict[tuple[str, int], Pipeline | None] = {}
        self._failed: Recorded | None = None
        self._error: BaseException | None = None

    def pipeline_for(self, class_key: str, version: int) -> Pipeline | None:
        if (class_key, version) not in self._cast:
            pipeline = self._pipelines.get(class_key)
            if pipeline is not None and version and (self._newest or version not in pipeline.engines):
                pipeline = copy(pipeline)
                pipeline.definitions = {**pipeline.definitions, version: pipeline.definitions[pipeline.newest.version]}
            self._cast[class_key, version] = pipeline
        return self._cast[class_key, version]

    def pass_over(self, recorded: Recorded) -> None:
        """For a turn that is not run. An exception event may follow it."""
        self._failed, self._error = recorded, None

    async def run(self, recorded: Recorded, instance: Instance) -> Outcome:
        fields, port, envelope = recorded.fields, self.port, recorded.envelope()
        class_key, version = class_of(recorded.key), fields["version"]
        port.begin(fields, fields["answers"])
        if (pipeline := self.pipeline_for(class_key, version)) is None:
            return refuse(instance, Status.UNDELIVERED, problem(f"the app has no behavior {class_key}"))
        port.start_versions[class_key] = version or pipeline.newest.version
        cause = self._cause_of(envelope) if envelope.type == _EXCEPTION and envelope.is_own else ()
        turn = pipeline.run(instance, envelope, fields["time"], None, 0, port, *cause)
        try:
            turn.send(None)
        except StopIteration as done:
            outcome: Outcome = done.value
        else:
            outcome = await self._in_task(turn, recorded, instance)
        if fields["topic"] == OWN_TOPIC:
            self.spend(pipeline, envelope, outcome, fields)
        self._failed, self._error = recorded, outcome.error
        return outcome

    def spend(self, pipeline: Pipeline, envelope: Envelope, outcome: Outcome, fields: Fields) -> None:
        """One that fails is spent by an amendment, if it is not tried again."""
        ended = fields["tape"] and fields["tape"]["ended"]
        if occurrences.is_occurrence(envelope) and (ended is not None or outcome.status not in ROLLS_BACK):
            outcome.tape = outcome.tape or Tape()
            outcome.tape.ended = now = fields["time"] + (ended or 0)
            occurrences.spend(envelope, outcome, pipeline.engines.get(outcome.version), now, self.port)

    async def _in_task(self, turn: Coroutine[Any, Any, Outcome], recorded: Recorded, instance: Instance) -> Outcome:
        playback, running = self.port.new_tape(), self.port.suspended
        # A turn of any other kind that saw an interruption has ended for it.
        is_seen = recorded.fields["status"] == Status.CANCELLED or class_of(recorded.key).startswith("Action/")

        def interrupt(polls: int) -> bool:
            if running is None or (running.polls < polls and not playback.is_lost):
                return False
            playback.note(Cue.INTERRUPT, polls)
            running.interrupt()
            return True

        actions: Actions = {Cue.INTERRUPT: interrupt}

        def before_step() -> None:
            if is_seen:
                playback.act(actions)

        task = asyncio.create_task(Gated(turn, lambda: None, before_step))
        has_ended = await playback.direct(task.done, actions, self.patience)
        await self.tidy()
        if has_ended and not task.cancelled():
            return task.result()
        return fail(instance, StateflowsError("the turn did not end"))

    async def tidy(self) -> None:
        """Ends the tasks that a turn has left behind."""
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            playback = self.port.new_tape()
            playback.is_lost = True
            await playback.direct(lambda: all(task.done() for task in others), {}, 0)

    def _cause_of(self, exception_event: Envelope) -> tuple[Any, ...]:
        """The two are next to each other in the journal."""
        if self._failed is None or self._failed.key != exception_event.key:
            return ()
        error = self._error
        if error is None and self._failed.fields["status"] in ROLLS_BACK:
            told = msgspec.json.decode(exception_event.data)
            kind = loaded_class(told["type"], Exception) or Exception
            text = told["message"] if issubclass(kind, StateflowsError) else told["message"].partition(": ")[2]
            error = error_of(kind, text, (text,))
        return error, self._failed.envelope()
