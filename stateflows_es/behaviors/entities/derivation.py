"""Keeps computed fields and published projections up to date (EN-4 to EN-6, EN-14).

What each read in its latest evaluation is kept in the instance's `history`, and a projection's value in `state_data`.
"""

from collections.abc import Set
from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from stateflows_es.behaviors.chartless import publish_value
from stateflows_es.behaviors.entities.blueprint import Blueprint, Computed, Projection
from stateflows_es.behaviors.entities.steps import perform
from stateflows_es.behaviors.entities.tracking import Tracker, not_assignable
from stateflows_es.behaviors.functions import name_of, plain_result
from stateflows_es.behaviors.hooks import Step
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.errors import DefinitionError, UsageError
from stateflows_es.model.keys import relative_of
from stateflows_es.model.values import codec_of, type_name


class View:
    """A projection, ready to run."""

    def __init__(self, projection: Projection) -> None:
        self.type, self.function = projection.type, projection.function.call
        self.name, self.codec = type_name(self.type), codec_of(self.type)
        self.step = Step("projection", self.name, publish=frozenset(projection.scopes))

    def evaluate(self, data: object) -> object:
        value = self.function(data)
        if not isinstance(plain_result(value, self.function), self.type):
            raise UsageError(f"the projection {name_of(self.function)} must return a {self.name}, not {value!r}")
        return value

    def evaluate_whole(self, data: object) -> object:
        """A value that holds the data itself depends on all of it, which shows only when it is written out."""
        value = self.evaluate(data)
        with suppress(ValueError):  # storing it says what is wrong
            to_json(value)
        return value

    def is_stored_as(self, value: object, stored: bytes | None) -> bool:
        try:
            return stored is not None and self.codec.load(stored) == value
        except ValidationError:  # the type has changed since
            return False


class Derivation:
    def __init__(self, entity: Blueprint, views: list[View]) -> None:
        self._computed = [(part, Step("computed", part.field)) for part in entity.computed]
        self._computed_fields = frozenset(part.field for part in entity.computed)
        self._published = [view for view in views if view.step.publish]
        self._fields = tuple(entity.data_type.model_fields)
        self._codec = codec_of(entity.data_type)
        self.tracker = Tracker(entity.data_type, self._computed_fields)

    async def start(self, turn: Turn) -> None:
        await self._settle(turn, set())

    async def refresh(self, turn: Turn) -> None:
        """After a migration or a repair, when what was noted of the functions may be another version's."""
        turn.open_data()
        turn.history = {}
        turn.state_data = {view.name: data for view in self._published if (data := turn.state_data.get(view.name))}
        await self._settle(turn, set())
        await self._publish(turn, set())

    async def note(self, turn: Turn, view: View) -> tuple[object, bool]:
        """Evaluates a published projection. Gives its value, and whether that is new."""
        value = await perform(turn, view.step, self._project, turn, view)
        if view.is_stored_as(value, turn.state_data.get(view.name)):
            return value, False
        turn.state_data = {**turn.state_data, view.name: view.codec.store(value, view.name)}
        return value, True

    async def follow(self, turn: Turn) -> None:
        """After a mutation or a write."""
        before, after = vars(self._codec.load(turn.stored_data)), vars(turn.data)
        changed = {name for name in self._fields if before[name] != after[name]}
        if touched := changed & self._computed_fields:
            raise not_assignable(min(touched))
        recomputed = await self._settle(turn, changed)
        changed |= {name for name in recomputed if before[name] != after[name]}
        await self._publish(turn, changed)

    async def _publish(self, turn: Turn, changed: Set[str]) -> None:
        for view in self._published:
            if _is_due(turn, f"projection {view.name}", changed):
                value, is_new = await self.note(turn, view)
                for publisher in _publishers(turn, view.step.publish) if is_new else ():
                    publish_value(turn, value, publisher)

    async def _settle(self, turn: Turn, changed: set[str]) -> set[str]:
        """Gives the computed fields that have changed in any round."""
        recomputed: set[str] = set()
        values = vars(turn.data)
        for _ in range(len(self._computed) + 1):
            due = [(part, step) for part, step in self._computed if _is_due(turn, f"field {part.field}", changed)]
            changed = set()
            for part, step in due:
                value = await perform(turn, step, self._compute, turn, part)
                if value != values[part.field]:
                    changed.add(part.field)
                values[part.field] = value
            if not changed:
                return recomputed
            recomputed |= changed
        names = ", ".join(sorted(changed))
        raise DefinitionError(f"computed fields were still changing after {len(self._computed) + 1} rounds: {names}")

    def _compute(self, turn: Turn, part: Computed) -> object:
        return plain_result(self._tracked(turn, f"field {part.field}", part.function.call), part.function.call)

    def _project(self, turn: Turn, view: View) -> object:
        return self._tracked(turn, f"projection {view.name}", view.evaluate_whole)

    def _tracked(self, turn: Turn, name: str, function: Any) -> object:
        value, fields = self.tracker.read(function, turn.data)
        if turn.history.get(name) != fields:
            turn.history = {**turn.history, name: fields}
        return value


def _is_due(turn: Turn, name: str, changed: Set[str]) -> bool:
    """One that has never run is due too: it may have been added since the instance was stored."""
    read = turn.history.get(name)
    return read is None or not changed.isdisjoint(read)


def _publishers(turn: Turn, scopes: Set[str]) -> list[str | None]:
    """A parent that is also the root gets one notification."""
    above = [turn.lineage[place] for scope, place in (("parent", 0), ("root", -1)) if turn.lineage and scope in scopes]
    own: list[str | None] = [None] if "self" in scopes else []
    return own + [relative_of(turn.envelope.key, class_key) for class_key in dict.fromkeys(above)]
