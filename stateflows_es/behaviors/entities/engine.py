"""An entity, as the pipeline uses it."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from stateflows_es.behaviors.chartless import ChartlessEngine
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.customs import Customs
from stateflows_es.behaviors.entities.access import Access, TurnedAway
from stateflows_es.behaviors.entities.blueprint import Blueprint
from stateflows_es.behaviors.entities.derivation import Derivation, View
from stateflows_es.behaviors.entities.steps import perform
from stateflows_es.behaviors.entities.zeros import first_data
from stateflows_es.behaviors.functions import name_of, plain_result
from stateflows_es.behaviors.hooks import Step, observe
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import Event, Finalize, Initialize, Request, response_type, wire_name
from stateflows_es.model.fields import FieldState, FieldStateRequest, ProjectionRequest
from stateflows_es.model.statuses import INITIALIZED, Lifecycle, Status
from stateflows_es.model.values import codec_of, subclasses_of

_CONSUMED = Status.CONSUMED  # looking up an enum's member is slow


class EntityEngine(ChartlessEngine):
    info_name = "EntityInfo"
    customs = Customs(
        ordinary=frozenset({Initialize, Finalize}),
        early_reset=Status.CONSUMED,
        ends_when_interrupted=False,
        tells_app_first=True,
        second_info="BehaviorInfo",
    )

    def __init__(self, name: str, version: int, entity: Blueprint) -> None:
        self._name, self._model, self._codec = name, entity.data_type, codec_of(entity.data_type)
        self._default_initializers = [function.call for event, function in entity.initializers if event is None]
        self._initializers = {event: function.call for event, function in entity.initializers if event is not None}
        self._mutations = {
            event: (guard, function.call, Step("mutation", wire_name(event)), issubclass(event, Request))
            for event, guard, function in entity.mutations
        }
        views = [View(projection) for projection in entity.projections]
        self._views = {view.name: view for view in views}
        self._views_by_type = {view.type: view for view in views}
        is_tracked = entity.computed or any(view.step.publish for view in views)
        self._derivation = Derivation(entity, views) if is_tracked else None
        self._access = Access(entity)
        questions = [request for request in subclasses_of(Request) if self._view_for(request)]
        messages = FieldState, FieldStateRequest, ProjectionRequest
        events: list[Any] = [*questions, *messages, *self._initializers, *self._mutations]
        super().__init__(version, entity.data_type, events, entity.publish_info)

    async def initialize(self, turn: Turn, implicit: bool) -> Status:
        event = turn.trigger
        is_explicit = type(event) is Initialize or type(event) in self._initializers
        if not (is_explicit or implicit):
            return Status.NOT_INITIALIZED
        try:
            if type(event) is FieldState:
                self._access.admit_write(turn, event.name)
            elif type(event) is FieldStateRequest:
                self._access.admit_read(turn, event)
        except TurnedAway as refusal:
            return refusal.status
        try:
            await self._start(turn)
        except Exception:
            turn.failed_steps += (Step("initializer", self._name, implicit=not is_explicit),)
            raise
        return Status.INITIALIZED if is_explicit else await self.handle(turn)

    async def handle(self, turn: Turn) -> Status:
        event = turn.trigger
        if (mutation := self._mutations.get(type(event))) is None:
            try:
                return await self._serve(turn, event)
            except TurnedAway as refusal:
                return refusal.status
        guard, function, step, is_request = mutation
        data = self._data_to_read(turn)
        if guard is not None and not plain_result(guard(data, event), guard):
            return Status.NOT_CONSUMED
        turn.data = data
        result = await perform(turn, step, self._change, function, data, event)
        if result is not None and result is not data and isinstance(result, self._model) and not is_request:
            raise UsageError(f"the mutation {name_of(function)} must change the data in place, and not return a copy")
        if self._derivation is not None:
            await self._derivation.follow(turn)
        if is_request and isinstance(event, Request):
            if result is None and (view := self._views_by_type.get(response_type(type(event)))):
                result = await perform(turn, view.step, view.evaluate, data)
            if result is not None:
                Context(turn)._respond(result)
        return _CONSUMED

    async def finalize(self, turn: Turn) -> None:
        raise AssertionError("an entity never finalizes")

    def catches(self, error: BaseException) -> bool:
        return False

    def _expected(self, lifecycle: Lifecycle) -> Iterable[type[Event]]:
        return self._mutations if lifecycle is INITIALIZED else self._initializers or [Initialize]

    async def _start(self, turn: Turn) -> None:
        turn.data = data = first_data(self._model)
        turn.lifecycle, turn.moved = INITIALIZED, True
        typed = self._initializers.get(type(turn.trigger))
        for function in [typed] if typed else self._default_initializers:
            if self._change(function, data, *([turn.trigger] if typed else [])) is not None:
                raise UsageError(f"the initializer {name_of(function)} must change the data in place, and return None")
        if self._derivation is not None:
            await self._derivation.start(turn)
        if self._derivation is not None or self._views:
            # The first change is compared with this, and a projection cannot alter it.
            turn.stored_data = turn.store_data()
            for view in self._views.values():
                if self._derivation is not None and view.step.publish:
                    await self._derivation.note(turn, view)
                else:
                    await perform(turn, view.step, view.evaluate, data)
            turn.data = None

    def _change(self, function: Any, data: object, *arguments: object) -> object:
        if self._derivation is None:
            result = function(data, *arguments)
        else:
            result = self._derivation.tracker.write(function, data, *arguments)
        return None if result is None else plain_result(result, function)

    async def _serve(self, turn: Turn, event: Event) -> Status:
        if type(event) is FieldState:
            value = self._access.admit_write(turn, event.name)
            write = partial(self._write, turn, event.name, value)
            await observe(turn, Context(turn), Step("field", event.name, value=value), write)
        elif type(event) is FieldStateRequest:
            self._access.admit_read(turn, event)
            Context(turn)._respond(self._access.read(self._data_to_read(turn), event.name))
        elif view := self._views.get(event.type) if type(event) is ProjectionRequest else self._view_for(type(event)):
            Context(turn)._respond(await perform(turn, view.step, view.evaluate, self._data_to_read(turn)), view.type)
        else:
            return Status.NOT_CONSUMED
        return _CONSUMED

    async def _write(self, turn: Turn, name: str, value: object) -> None:
        turn.data = self._data_to_read(turn)
        self._access.write(turn, turn.data, name, value)
        if self._derivation is not None:
            await self._derivation.follow(turn)

    def _data_to_read(self, turn: Turn) -> Any:
        """Unless the turn takes it as its own, it is not stored again."""
        return self._codec.load(turn.stored_data) if turn.data is None else turn.data

    def _view_for(self, event: type[Event]) -> View | None:
        """A request with fields asks for more than a projection can know."""
        if not issubclass(event, Request) or event.model_fields or event.__pydantic_generic_metadata__["origin"]:
            return None
        wanted = response_type(event)
        return self._views_by_type.get(wanted) if isinstance(wanted, type) else None
