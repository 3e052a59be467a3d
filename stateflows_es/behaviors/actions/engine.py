"""An action, as the pipeline uses it."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from pydantic import ValidationError
from pydantic_core import to_json

from stateflows_es.behaviors.actions.annotations import events_in_sight, events_taken, is_event
from stateflows_es.behaviors.chartless import ChartlessEngine, Function, publish_value
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.customs import Customs
from stateflows_es.behaviors.hooks import Step, observe
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.errors import add_note
from stateflows_es.model.events import BUILT_INS, Event, ExceptionEvent, Initialize, defined_as, wire_name
from stateflows_es.model.statuses import FINALIZED, INITIALIZED, NOT_INITIALIZED, Lifecycle, Status
from stateflows_es.model.tokens import TokensInput, TokensOutput, read_tokens, token_of
from stateflows_es.model.values import problems_of


@dataclass(slots=True)
class Script:
    """All that the user has said about an action."""

    data_type: Any
    stateless: bool = False
    """As declared. The policy differs for a hosted action, whose instance has to remember its host's entry."""
    publish_info: bool = True
    consumes: Sequence[type] = ()
    produces: Sequence[type] = ()
    body: Function | None = None
    on_failure: Function | None = None
    nearby: dict[str, Any] = field(default_factory=dict)
    """The event classes that were local names where those were registered."""


class ActionEngine(ChartlessEngine):
    info_name = "BehaviorInfo"
    customs = Customs(
        ordinary=frozenset({Initialize, ExceptionEvent}),
        early_reset=Status.CONSUMED,
        early_finalize=Status.CONSUMED,
        late_finalize=Status.CONSUMED,
        ends_when_interrupted=False,
    )

    def __init__(self, name: str, version: int, script: Script, stateless: bool) -> None:
        assert script.body is not None
        self._name, self._script, self._body = name, script, script.body.call
        self._annotated = events_taken(self._body, script.nearby)
        self._on_failure = script.on_failure and script.on_failure.call
        self._taken_on_failure = events_taken(self._on_failure, script.nearby) if self._on_failure else ()
        in_sight = [
            event
            for event in events_in_sight(self._body, script.nearby)
            if issubclass(event, self._annotated) or defined_as(wire_name(event)) is Event
        ]
        named = [*self._taken_on_failure, *self._annotated, *filter(is_event, script.consumes)]
        events: list[Any] = [TokensInput, *in_sight, *(event for event in named if event not in (Event, Initialize))]
        super().__init__(version, script.data_type, events, script.publish_info and not stateless)

    async def initialize(self, turn: Turn, implicit: bool) -> Status:
        if not (implicit or type(turn.trigger) is Initialize):
            return Status.NOT_INITIALIZED
        if refusal := self._screen(turn):
            return refusal
        await self._step(turn, "initializer", partial(self._start, turn))
        return await self._run(turn)

    async def handle(self, turn: Turn) -> Status:
        return self._screen(turn) or await self._run(turn)

    async def finalize(self, turn: Turn) -> None:
        await self._step(turn, "finalizer", partial(self._stop, turn))

    def catches(self, error: BaseException) -> bool:
        return self._on_failure is not None

    def _expected(self, lifecycle: Lifecycle) -> Iterable[type[Event]]:
        return [Initialize] if lifecycle is NOT_INITIALIZED else []

    def _screen(self, turn: Turn) -> Status | None:
        """The status of an event that is not to run."""
        event = turn.trigger
        if turn.failed is not None:
            failed = turn.failed.event
            is_ours = _runs_the_body(failed) and isinstance(failed, self._taken_on_failure)
            return None if is_ours else Status.NOT_CONSUMED
        if type(event) is Event:
            turn.refusal = f"several event classes are named {turn.envelope.type}; list the one meant in consumes="
            return Status.REJECTED
        if type(event) is TokensInput and self._script.consumes:
            try:
                read_tokens(turn.envelope.data, self._script.consumes)
            except ValidationError as error:
                turn.refusal, turn.problems = f"a {error.title} token is not valid", problems_of(error)
                return Status.INVALID
        return None

    async def _run(self, turn: Turn) -> Status:
        if turn.failed is not None:
            assert self._on_failure is not None
            result = await turn.settle(self._on_failure(Context(turn), turn.failed.event, turn.failed.error))
        else:
            result = await self._run_body(turn)
        if self._script.stateless:
            turn.data = self._blank_data()
        if result is not None:
            turn.output = list(result) if isinstance(result, list | tuple) else [result]
            for token in turn.output:
                publish_value(turn, token)
        if type(turn.trigger) is TokensInput:
            turn.response = to_json(TokensOutput(tokens=tuple(map(token_of, turn.output))))
        return Status.CONSUMED

    async def _run_body(self, turn: Turn) -> object:
        try:
            return await turn.settle(self._body(Context(turn), turn.trigger))
        except Exception as error:
            if not isinstance(turn.trigger, self._annotated):
                meant = " or ".join(map(wire_name, self._annotated))
                got = turn.envelope.type
                add_note(error, f"Every event runs the body of {self._name}: it expects {meant}, and got {got}")
            raise

    async def _step(
        self, turn: Turn, kind: Literal["initializer", "finalizer"], perform: Callable[[], Awaitable[None]]
    ) -> None:
        await observe(turn, Context(turn), Step(kind, self._name), perform)

    async def _start(self, turn: Turn) -> None:
        turn.data = self._blank_data()
        turn.lifecycle, turn.moved = INITIALIZED, True

    async def _stop(self, turn: Turn) -> None:
        turn.lifecycle, turn.moved = FINALIZED, True

    def _blank_data(self) -> Any:
        return self._script.data_type and self._script.data_type()


def _runs_the_body(event: Event) -> bool:
    """An interceptor may fail on a command too."""
    return type(event) is Initialize or type(event) not in (Event, *BUILT_INS.values())
