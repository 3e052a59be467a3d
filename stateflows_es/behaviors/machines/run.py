"""One turn of a state machine: deferral, selection, firing, default transitions, release, then timers (SM-10)."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from stateflows_es.behaviors.hooks import Step
from stateflows_es.behaviors.machines.chart import Chart
from stateflows_es.behaviors.machines.edges import Cue, Edge
from stateflows_es.behaviors.machines.moves import NO_STATES, Answer, Move, record_key
from stateflows_es.behaviors.machines.release import release
from stateflows_es.behaviors.machines.steps import Handler
from stateflows_es.behaviors.machines.vertices import AnyVertex, ChartContext
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.errors import DefinitionError, UsageError
from stateflows_es.model.events import Completion, Event, ExceptionEvent, Settle, TimeEvent
from stateflows_es.model.statuses import Lifecycle, Status

_COMPLETION = Completion()
_blank = object.__new__
_CONSUMED, _NOT_CONSUMED = Status.CONSUMED, Status.NOT_CONSUMED  # looking up an enum's member is slow


class Run:
    __slots__ = ("_chart", "_ctx", "_unarmed", "configuration", "turn")

    def __init__(self, chart: Chart, turn: Turn) -> None:
        self._chart = chart
        self.turn = turn
        self._ctx = ctx = _blank(ChartContext)  # whose __init__ would slow every turn
        ctx._turn, ctx._vertices = turn, chart.vertices
        self.configuration = chart.configurations.get(turn.states) or chart.configuration(turn.states)
        self._unarmed = NO_STATES
        if chart.remembered:
            turn.remembered = chart.remembered

    async def start(self, then_handle: bool) -> Status:
        await self._fire(self._chart.start, ())
        if self._chart.is_scxml or Completion in self.configuration.candidates:
            await self._complete()
        if then_handle:
            return await self.handle()
        if self._unarmed:
            await self._arm()
        return Status.INITIALIZED

    async def handle(self) -> Status:
        turn, before = self.turn, self.configuration
        event = turn.trigger
        if edge := before.certain.get(type(event)):
            status, move = _CONSUMED, before.moves.get(edge) or self._chart.plan(before, edge)
            if move.is_plain:  # as in _fire, whose call would slow most turns
                turn.transitions += move.labels
                for handler, turn.states, turn.reachable, takes_event in move.calls:
                    if (result := handler(self._ctx, event) if takes_event else handler(self._ctx)) is not None:
                        await turn.settle(result)
                self.configuration, turn.states, turn.moved = move.after, move.after.names, True
            else:
                await self._fire(move, (self._ctx, event))
            if Completion in self.configuration.candidates:
                await self._complete()
        elif before.deferrers and (state := await self.deferring_state(event)):
            for defer in self._chart.wrap(Step("deferral", state), [lambda ctx: turn.defer()]):
                await turn.settle(defer(self._ctx))
            status = Status.DEFERRED
        else:
            status = await self.process(event)
        if turn.deferred and status is not Status.DEFERRED and (status is not Status.FORWARDED or turn.transitions):
            await release(self, self._chart.event_types)
        if self._unarmed:
            await self._arm()
        return status

    async def stop(self) -> None:
        await self._fire(self._chart.plan_finalization(self.configuration), ())

    async def deferring_state(self, event: Event) -> str | None:
        self.turn.reachable = NO_STATES
        for deferrer in self.configuration.deferrers.get(type(event), ()):
            if await self._passes(deferrer.guards, (self._ctx, event)):
                return deferrer.state
        return None

    async def process(self, event: Event) -> Status:
        """`Consumed` if the event itself fired a transition."""
        cue, arguments = self._cue_and_arguments(event)
        if (cue not in self.configuration.candidates or not await self._dispatch(cue, arguments)) and cue is not Settle:
            return _NOT_CONSUMED
        if Completion in self.configuration.candidates:
            await self._complete()
        return _CONSUMED

    def _cue_and_arguments(self, event: Any) -> tuple[Cue, tuple[Any, ...]]:
        kind = type(event)
        if kind is TimeEvent:
            return event.name if event.name in self.configuration.candidates else self._renamed(event), (self._ctx,)
        return kind, (self._ctx, self.turn.error if kind is ExceptionEvent else event)

    def _renamed(self, event: TimeEvent) -> str:
        """A migration may have overtaken the occurrence."""
        name = next((timer.name for timer in self.turn.timers if timer.id == self.turn.envelope.id), event.name)
        if name not in self.configuration.candidates:
            version = self._chart.machine.version
            raise DefinitionError(f"the timer {name!r} came due, which version {version} no longer has")
        return name

    async def _complete(self) -> None:
        self.turn.event = _COMPLETION
        rounds = 0
        while Completion in self.configuration.candidates and await self._dispatch(Completion, (self._ctx,)):
            self._check_limit(rounds := rounds + 1, "default transitions")
        self._come_to_rest()

    def _check_limit(self, rounds: int, what: str) -> None:
        if rounds > (limit := self._chart.machine.max_default_rounds):
            last = ", ".join(self.turn.transitions[-3:])
            raise DefinitionError(f"{what} were still firing after {limit} rounds; the last were {last}")

    def _come_to_rest(self) -> None:
        self.turn.event = self.turn.trigger
        if stuck := self.configuration.pseudostate:
            raise DefinitionError(f"no way out of the {stuck._kind} {stuck.name} is enabled")

    async def _dispatch(self, cue: Cue, arguments: tuple[Any, ...]) -> bool:
        """SM-11 and SM-12. Returns whether anything fired."""
        turn, candidates = self.turn, self.configuration.candidates[cue]
        selected: list[Edge] = []
        covered = NO_STATES
        for edge in candidates:
            if edge.source in covered:
                continue
            turn.reachable = edge.ends
            for guard in edge.guards:  # as in _passes, whose call would slow every turn
                passed = guard(*arguments)
                if passed is not True and (passed is False or not await turn.settle(passed)):
                    break
            else:
                selected.append(edge)
                if edge is not candidates[-1]:
                    covered |= edge.covers
        if cue is Completion:
            selected = _with_whole_joins(selected)
        if len(selected) == 1:  # as in _fire_each, whose call would slow every turn
            before, edge = self.configuration, selected[0]
            await self._fire(before.moves.get(edge) or self._chart.plan(before, edge), arguments)
        elif selected:
            await self._fire_each(selected, arguments)
        return bool(selected)

    async def _fire_each(self, selected: Sequence[Edge], arguments: tuple[Any, ...]) -> None:
        exited = NO_STATES
        for edge in selected:
            if exited and not exited.isdisjoint(edge.sources):
                continue
            before = self.configuration
            move = before.moves.get(edge) or self._chart.plan(before, edge)
            await self._fire(move, arguments)
            if edge is not selected[-1]:
                exited |= move.exited

    async def _passes(self, guards: Sequence[Handler], arguments: tuple[Any, ...]) -> bool:
        for guard in guards:
            passed = guard(*arguments)
            if passed is not True and (passed is False or not await self.turn.settle(passed)):
                return False
        return True

    async def _fire(self, move: Move, arguments: tuple[Any, ...]) -> None:
        turn, ctx = self.turn, self._ctx
        if move.records:
            turn.history = {**turn.history, **move.records}
        while True:
            turn.transitions += move.labels
            for handler, turn.states, turn.reachable, takes_event in move.calls:
                if (result := handler(*arguments) if takes_event else handler(ctx)) is not None:
                    await turn.settle(result)
            turn.states = move.after.names
            if (question := move.question) is None:
                break
            answer = await self._consult(question.history)
            move = question.sequels.get(answer) or question.sequels.setdefault(answer, question.plan(answer))
        self.configuration = move.after
        if move.moved:
            turn.moved = True
            if move.disarmed:
                turn.cancel_timers(move.disarmed)
            if move.armed:
                self._unarmed |= move.armed
            if move.finalizes:
                turn.lifecycle = Lifecycle.FINALIZED

    async def _consult(self, history: AnyVertex) -> Answer:
        if record := self.turn.history.get(record_key(history._region)):
            return tuple(record)
        for edge in self._chart.edges[history]:
            self.turn.reachable = edge.ends
            if await self._passes(edge.guards, (self._ctx,)):
                return edge
        return None

    async def _arm(self) -> None:
        turn = self.turn
        turn.reachable = NO_STATES
        for state in self.configuration.names:
            if state in self._unarmed:
                for name, trigger in self._chart.timers[state].items():
                    value = await turn.settle(trigger.value(self._ctx)) if trigger.is_computed else trigger.value
                    if (due := trigger.due(turn.clock(), value)) is not None:
                        turn.arm(state, name, due)


class _ClosedQueue(deque[Event]):
    def append(self, event: Event) -> None:
        raise UsageError("an event raised here cannot be handled: raise it from a transition or a state's action")


class ScxmlRun(Run):
    """Selects and fires by the algorithm of SCXML 1.0, and has its internal queue."""

    __slots__ = ("_raised",)

    def __init__(self, chart: Chart, turn: Turn) -> None:
        super().__init__(chart, turn)
        self._raised: deque[Event] = deque()
        turn.raised = _ClosedQueue()

    async def start(self, then_handle: bool) -> Status:
        self.turn.raised = self._raised
        return await super().start(then_handle)

    async def stop(self) -> None:
        self.turn.raised = self._raised
        await super().stop()

    async def process(self, event: Event) -> Status:
        self.turn.raised = self._raised
        fired = await self._dispatch(*self._cue_and_arguments(event))
        await self._complete()
        return _CONSUMED if fired else _NOT_CONSUMED

    async def _complete(self) -> None:
        turn, rounds = self.turn, 0
        while turn.lifecycle is Lifecycle.INITIALIZED:
            turn.event = _COMPLETION
            if not await self._dispatch(Completion, (self._ctx,)):
                if not self._raised:
                    break
                turn.event = event = self._raised.popleft()
                await self._dispatch(type(event), (self._ctx, event))
            self._check_limit(rounds := rounds + 1, "default transitions and raised events")
        turn.raised = _ClosedQueue()
        self._come_to_rest()

    async def _dispatch(self, cue: Cue, arguments: tuple[Any, ...]) -> bool:
        before = self.configuration
        if cue not in before.candidates:
            return False
        enabled: dict[Edge, bool] = {}
        for chain in before.chains(cue):
            for edge in chain:
                if edge not in enabled:
                    self.turn.reachable = edge.ends
                    enabled[edge] = await self._passes(edge.guards, arguments)
                if enabled[edge]:
                    break
        selected = tuple(_with_whole_joins([edge for edge, passed in enabled.items() if passed]))
        if selected:
            await self._fire(before.moves.get(selected) or self._chart.plan_together(before, selected), arguments)
        return bool(selected)


def _with_whole_joins(selected: list[Edge]) -> list[Edge]:
    """A join takes the place of its last input. The inputs of a join that lacks one are left out (SM-22)."""
    result = []
    seen: dict[Edge, int] = {}
    for edge in selected:
        if (join := edge.join) is None:
            result.append(edge)
        else:
            seen[join] = seen.get(join, 0) + 1
            if seen[join] == len(join.legs):
                result.append(join)
    return result
