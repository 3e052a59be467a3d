"""A state machine, as the pipeline uses it."""

from collections.abc import Coroutine, Mapping
from functools import cached_property, lru_cache, partial
from typing import Any

import msgspec

from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.customs import Customs
from stateflows_es.behaviors.hooks import Step, observe
from stateflows_es.behaviors.machines.blueprint import Blueprint
from stateflows_es.behaviors.machines.chart import Chart
from stateflows_es.behaviors.machines.host_run import HostRun
from stateflows_es.behaviors.machines.run import Run, ScxmlRun
from stateflows_es.behaviors.machines.steps import observed, unobserved
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.errors import DefinitionError
from stateflows_es.model.events import Event, Initialize, TimeEvent, wire_name
from stateflows_es.model.outcome import Instance, Publication
from stateflows_es.model.statuses import INITIALIZED, Lifecycle, Status
from stateflows_es.model.values import Codec, codec_of

_to_json = msgspec.json.Encoder().encode


class MachineEngine:
    customs = Customs()

    def __init__(self, machine: Blueprint) -> None:
        self._machine = machine
        self._chart = chart = Chart(machine, unobserved)
        self._run_type = ScxmlRun if chart.is_scxml else HostRun if chart.mediated else Run
        self._initializers = {initializer.event: initializer.function for initializer in machine.initializers}
        if not self._initializers:
            self._initializers[None] = None
        self._caught: tuple[Any, ...] = tuple(
            {t._trigger for state in chart.states.values() for t in state._transitions if t._catches}
        )
        self._recurring = {
            name: trigger for timers in chart.timers.values() for name, trigger in timers.items() if trigger.recurs
        }
        self._sent_event = machine.sent_event
        self._description = lru_cache(maxsize=1024)(self._describe_stage)
        self.version = machine.version
        self.state_names = tuple(chart.states)
        self.event_types: Mapping[str, type[Event]] = chart.event_types
        self.data_codec: Codec[Any] | None = codec_of(machine.data_type) if machine.data_type else None

    async def initialize(self, turn: Turn, implicit: bool) -> Status:
        """It goes on to handle an event that starts the instance implicitly, since timers are armed after both."""
        event = turn.trigger
        if type(event) in self._initializers:
            explicit, function, arguments = True, self._initializers[type(event)], [event]
        elif not implicit and type(event) is not Initialize:
            return Status.NOT_INITIALIZED
        elif None in self._initializers:
            explicit, function, arguments = type(event) is Initialize, self._initializers[None], []
        else:
            return Status.REJECTED

        if turn.observers:
            perform = partial(self._run_initializer, turn, function, arguments)
            accepted = await observe(turn, Context(turn), Step("initializer", self._machine.name), perform)
        elif function is None:
            accepted = self._accept(turn, True)
        else:
            accepted = await self._run_initializer(turn, function, arguments)
        if not accepted:
            return Status.NOT_INITIALIZED
        return await self._run(turn).start(then_handle=not explicit)

    def handle(self, turn: Turn) -> Coroutine[Any, Any, Status]:
        if self._sent_event is not None and type(timer := turn.trigger) is TimeEvent:
            event = self._sent_event(timer.name)
            if event is not None:
                return self._handle_sent(turn, event)
        # As in _run, whose call would slow every turn.
        return self._run_type(self._observed_chart if turn.observers else self._chart, turn).handle()

    async def finalize(self, turn: Turn) -> None:
        await self._run(turn).stop()

    def catches(self, error: BaseException) -> bool:
        return isinstance(error, self._caught)

    def next_occurrence(self, timer: str, now: int) -> int | None:
        trigger = self._recurring.get(timer)
        return None if trigger is None else trigger.due(now, trigger.value)

    def describe(self, key: str, instance: Instance) -> bytes:
        return b'{"key":%b,%b' % (_to_json(key), self._description(instance.lifecycle, instance.states))

    def _describe_stage(self, lifecycle: Lifecycle, states: tuple[str, ...]) -> bytes:
        """What follows the key."""
        if lifecycle is Lifecycle.INITIALIZED:
            try:
                expected = self._chart.configuration(states).expected_events
            except DefinitionError:  # It is in a state that has gone. Its status is what tells that.
                expected = []
        elif lifecycle is Lifecycle.NOT_INITIALIZED:
            expected = [(event or Initialize).__markers__.name for event in self._initializers]
        else:
            expected = []
        stage = {"status": lifecycle, "version": self.version, "states": states, "expected_events": expected}
        return _to_json(stage).removeprefix(b"{")

    def announce(self, key: str, instance: Instance) -> Publication | None:
        if not self._machine.publish_info:
            return None
        return Publication("StateMachineInfo", self.describe(key, instance), True)

    async def _handle_sent(self, turn: Turn, event: Event) -> Status:
        """The event takes its timer's place, in the envelope too, since that is what a deferral keeps."""
        envelope, timer = turn.envelope, turn.trigger
        turn.envelope = envelope.carrying(wire_name(type(event)), event.model_dump_json().encode())
        turn.trigger = turn.event = event
        try:
            return await self._run(turn).handle()
        finally:
            turn.envelope, turn.trigger, turn.event = envelope, timer, timer

    async def _run_initializer(self, turn: Turn, function: Any, arguments: list[Event]) -> bool:
        return self._accept(turn, True if function is None else await turn.settle(function(*arguments)))

    def _accept(self, turn: Turn, first_data: object) -> bool:
        if first_data is None or first_data is False:
            return False
        data_type = self._machine.data_type
        if first_data is True:
            turn.data = data_type and data_type()
        elif data_type is not None and isinstance(first_data, data_type):
            # Handlers get a copy: the initializer may have returned an object that others share.
            turn.stored_data = codec_of(data_type).store(first_data, "data")
        else:
            expected = f"{data_type.__name__}, " if data_type else ""
            raise DefinitionError(f"an initializer returns {expected}True, False or None, not {first_data!r}")
        turn.lifecycle = INITIALIZED
        return True

    def _run(self, turn: Turn) -> Run:
        return self._run_type(self._observed_chart if turn.observers else self._chart, turn)

    @cached_property
    def _observed_chart(self) -> Chart:
        return Chart(self._machine, observed)
