"""Runs one event through a state machine: select transitions, fire them, then the default ones."""

from collections.abc import Mapping
from typing import Any

import msgspec

from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.machines.blueprint import Blueprint
from stateflows_es.behaviors.machines.chart import Calls, Chart, Configuration, Edge, Move
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.errors import DefinitionError
from stateflows_es.model.events import Completion, Event, Initialize
from stateflows_es.model.outcome import Instance, Publication
from stateflows_es.model.statuses import Lifecycle, Status
from stateflows_es.model.values import Codec, codec_of

_COMPLETION = Completion()
_NO_STATES: frozenset[str] = frozenset()


class MachineEngine:
    def __init__(self, machine: Blueprint) -> None:
        self._machine = machine
        self._chart = Chart(machine)
        self._initializers = {initializer.event: initializer.function for initializer in machine.initializers}
        if not self._initializers:
            self._initializers[None] = None
        triggers = [t._trigger for state in self._chart.states.values() for t in state._transitions]
        self.version = machine.version
        self.state_names = tuple(self._chart.states)
        self.event_types: Mapping[str, type[Event]] = {
            event.__markers__.name: event
            for event in (*self._initializers, *triggers)
            if event is not None and event is not Completion
        }
        self.data_codec: Codec[Any] | None = codec_of(machine.data_type) if machine.data_type else None

    async def initialize(self, turn: Turn, implicit: bool) -> Status | None:
        event = turn.trigger
        if type(event) in self._initializers:
            explicit, function, arguments = True, self._initializers[type(event)], [event]
        elif not implicit and type(event) is not Initialize:
            return Status.NOT_INITIALIZED
        elif None in self._initializers:
            explicit, function, arguments = type(event) is Initialize, self._initializers[None], []
        else:
            return Status.REJECTED

        first_data = True if function is None else await turn.settle(function(*arguments))
        if first_data is None or first_data is False:
            return Status.NOT_INITIALIZED
        self._adopt(turn, first_data)
        turn.lifecycle = Lifecycle.INITIALIZED
        ctx: Context[Any] = Context(turn)
        await self._fire(turn, ctx, self._chart.start, (), ())
        await self._complete(turn, ctx, self._chart.start.after)
        return Status.INITIALIZED if explicit else None

    async def handle(self, turn: Turn) -> Status:
        configuration = self._chart.configuration(turn.states)
        candidates = configuration.candidates.get(type(turn.trigger))
        if candidates is None:
            return Status.NOT_CONSUMED
        ctx: Context[Any] = Context(turn)
        after = await self._dispatch(turn, ctx, configuration, candidates, (ctx, turn.trigger))
        if after is None:
            return Status.NOT_CONSUMED
        if Completion in after.candidates:
            await self._complete(turn, ctx, after)
        return Status.CONSUMED

    async def finalize(self, turn: Turn) -> None:
        move = self._chart.plan_finalization(self._chart.configuration(turn.states))
        await self._fire(turn, Context(turn), move, (), ())

    def describe(self, key: str, instance: Instance) -> bytes:
        if instance.lifecycle is Lifecycle.INITIALIZED:
            expected = self._chart.configuration(instance.states).expected_events
        elif instance.lifecycle is Lifecycle.NOT_INITIALIZED:
            expected = [(event or Initialize).__markers__.name for event in self._initializers]
        else:
            expected = []
        return msgspec.json.encode(
            {
                "key": key,
                "status": instance.lifecycle,
                "version": self.version,
                "states": instance.states,
                "expected_events": expected,
            }
        )

    def announce(self, key: str, instance: Instance) -> Publication | None:
        if not self._machine.publish_info:
            return None
        return Publication("StateMachineInfo", self.describe(key, instance), retain=True)

    def _adopt(self, turn: Turn, first_data: object) -> None:
        data_type = self._machine.data_type
        if first_data is True:
            turn.data = data_type and data_type()
        elif data_type is not None and isinstance(first_data, data_type):
            # Handlers get a copy: the initializer may have returned an object that others share.
            turn.stored_data = codec_of(data_type).store(first_data, "data")
        else:
            expected = f"{data_type.__name__}, " if data_type else ""
            raise DefinitionError(f"an initializer returns {expected}True, False or None, not {first_data!r}")

    async def _complete(self, turn: Turn, ctx: Context[Any], configuration: Configuration) -> None:
        turn.event = _COMPLETION
        rounds = 0
        while candidates := configuration.candidates.get(Completion):
            after = await self._dispatch(turn, ctx, configuration, candidates, (ctx,))
            if after is None:
                break
            configuration = after
            if (rounds := rounds + 1) > self._machine.max_default_rounds:
                raise DefinitionError(
                    f"default transitions were still firing after {self._machine.max_default_rounds} rounds; "
                    f"the last were {', '.join(turn.transitions[-3:])}"
                )
        turn.event = turn.trigger

    async def _dispatch(
        self,
        turn: Turn,
        ctx: Context[Any],
        configuration: Configuration,
        candidates: list[Edge],
        arguments: tuple[Any, ...],
    ) -> Configuration | None:
        """Returns the configuration that results, or None if nothing fired."""
        selected: list[Edge] = []
        covered = _NO_STATES
        for edge in candidates:
            if edge.source in covered:
                continue
            turn.reachable = edge.ends
            for guard in edge.guards:
                passed = guard(*arguments)
                if passed is not True and (passed is False or not await turn.settle(passed)):
                    break
            else:
                selected.append(edge)
                if edge is not candidates[-1]:
                    covered |= edge.source_ancestors | {edge.source}
        if not selected:
            return None

        exited = _NO_STATES
        for edge in selected:
            if edge.source in exited:
                continue
            move = configuration.moves.get(edge.transition) or self._chart.plan(configuration, edge.transition)
            turn.transitions.append(edge.label)
            await self._fire(turn, ctx, move, edge.effects, arguments)
            configuration = move.after
            if edge is not selected[-1]:
                exited |= move.exited
        return configuration

    async def _fire(
        self, turn: Turn, ctx: Context[Any], move: Move, effects: tuple[Any, ...], arguments: tuple[Any, ...]
    ) -> None:
        turn.reachable = move.reachable
        if move.exits:
            await _run(turn, ctx, move.exits)
        turn.states = move.between
        for effect in effects:
            if (result := effect(*arguments)) is not None:
                await turn.settle(result)
        if move.forgotten_data:
            turn.forget_state_data(move.forgotten_data)
        if move.entries:
            turn.reachable = _NO_STATES
            await _run(turn, ctx, move.entries)
        turn.states = move.after.names
        if move.moved:
            turn.moved = True
        if move.finalizes:
            turn.lifecycle = Lifecycle.FINALIZED


async def _run(turn: Turn, ctx: Context[Any], calls: Calls) -> None:
    for action, active in calls:
        turn.states = active
        if (result := action(ctx)) is not None:
            await turn.settle(result)
