"""The definition of an entity."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, Protocol, TypeVar, Unpack, overload

from pydantic import BaseModel

from stateflows_es.behaviors.behavior import Behavior, Engine, calling_site
from stateflows_es.behaviors.chartless import Function
from stateflows_es.behaviors.entities.blueprint import Blueprint, Computed, Initializer, Mutation, Projection, Scope
from stateflows_es.behaviors.entities.engine import EntityEngine
from stateflows_es.behaviors.entities.refit import EntityRefit
from stateflows_es.behaviors.entities.validation import find_mistakes
from stateflows_es.behaviors.outline import Outline
from stateflows_es.behaviors.policy import CommonOptions
from stateflows_es.behaviors.refitting import Refit
from stateflows_es.model.events import Event

D = TypeVar("D", bound=BaseModel)
E = TypeVar("E", bound=Event)
E_co = TypeVar("E_co", covariant=True)
R = TypeVar("R")
Others = TypeVar("Others")


class EntityOptions(CommonOptions, total=False):
    version: int
    readable: Collection[str]
    writable: Collection[str]
    publish_info: bool
    default_instance: bool | Event


class TakesChange(Protocol[D, E_co]):
    def __call__(self, function: Callable[[D, E_co | Others], R], /) -> Callable[[D, E_co | Others], R]: ...


class Entity(Behavior[D]):
    """Typed fields, changed by mutations and read through projections. `entity["42"]` names one of its instances.

    Outside messages may read the fields in `readable` and write those in `writable`. With `extends=`, it starts as a
    copy of that entity, and has its options but for the version.
    """

    kind = "Entity"

    @overload
    def __init__(
        self, name: str, *, data: type[D], extends: "Entity[Any] | None" = None, **options: Unpack[EntityOptions]
    ) -> None: ...

    @overload
    def __init__(self, name: str, *, extends: "Entity[D]", **options: Unpack[EntityOptions]) -> None: ...

    def __init__(self, name: str, *, data: Any = None, extends: Any = None, **options: Any) -> None:
        own: dict[str, Any] = {
            key: options.pop(key) for key in ("readable", "writable", "publish_info") if key in options
        }
        super().__init__(name, options.pop("version", 1), **options)
        base = Blueprint(data)
        if isinstance(extends, Entity):
            self._inherit(extends)
            base = extends._blueprint
        parts = "initializers", "mutations", "computed", "projections", "mistakes"
        own |= {part: getattr(base, part).copy() for part in parts}
        self._blueprint: Blueprint = replace(base, data_type=data or base.data_type, **own)
        self._inherited = [*base.initializers, *base.mutations, *base.computed, *base.projections]
        if extends is not None and not isinstance(extends, Entity):
            self._report(f"extends= takes an Entity, not {extends!r}")
        elif isinstance(data, type) and isinstance(base.data_type, type) and not issubclass(data, base.data_type):
            self._report(f"data= takes a subclass of the inherited {base.data_type.__name__}")
        for option in sorted(options.keys() & {"keep_finalized", "reset_on_finalize"}):
            self._report(f"an entity never finalizes, so {option}= does not apply")

    def mutation(
        self, event: type[E], *, when: Callable[[D, E], bool] | None = None, do: Callable[[D, E], object] | None = None
    ) -> TakesChange[D, E]:
        """Changes the data in place, as `f(data, event)`. If `when` is false the event is `NotConsumed`.

        For a `Request`, what it returns is the response.
        """
        return self._register(self._blueprint.mutations, lambda function: Mutation(event, when, function), do)

    @overload
    def initializer(self, event: type[E], *, do: Callable[[D, E], None] | None = None) -> TakesChange[D, E]: ...

    @overload
    def initializer(
        self, *, do: Callable[[D], None] | None = None
    ) -> Callable[[Callable[[D], None]], Callable[[D], None]]: ...

    def initializer(self, event: Any = None, *, do: Any = None) -> Callable[[Any], Any]:
        """Fills in new data, as `f(data, event)`. Those with no event, as `f(data)`, run for every other start."""
        return self._register(self._blueprint.initializers, lambda function: Initializer(event, function), do)

    def computed(
        self, field: str, *, do: Callable[[D], object] | None = None
    ) -> Callable[[Callable[[D], R]], Callable[[D], R]]:
        """Keeps a field of the data equal to `f(data)`, which runs again when a field that it read has changed."""
        return self._register(self._blueprint.computed, lambda function: Computed(field, function), do)

    def projection(
        self, result: type[R], *, publish: bool | Collection[Scope] = False, do: Callable[[D], R] | None = None
    ) -> Callable[[Callable[[D], R]], Callable[[D], R]]:
        """A view of the data, as `f(data)`, named by its type. With `publish`, each new value is a notification.

        A related entity may publish under the keys of any of `"self"`, `"parent"` and `"root"`.
        """
        scopes = ("self",) * publish if isinstance(publish, bool) else publish
        return self._register(self._blueprint.projections, lambda function: Projection(result, scopes, function), do)

    def _register(self, parts: list[Any], make: Callable[[Function], Any], do: Any) -> Callable[[Any], Any]:
        """A part takes the place of an inherited one for the same event, field or type."""
        site = calling_site()
        self._seal.check(self.kind)
        part = make(Function(do, site))
        same = (other for other in parts if part[0] is not None and other[0] == part[0])
        replaced = next((other for other in same if any(other is old for old in self._inherited)), None)
        place = len(parts) if replaced is None else parts.index(replaced)
        parts[place : place + 1] = [part]

        def decorate(function: Any) -> Any:
            self._seal.check(self.kind)
            if parts[place].function.call is not None:
                self._blueprint.mistakes.append(f"{site}: this is given a function twice")
            parts[place] = make(Function(function, site))
            return function

        return decorate

    def _report(self, mistake: str) -> None:
        self._blueprint.mistakes.append(f"{self._site}: {mistake}")

    def _mistakes(self) -> list[str]:
        return list(find_mistakes(self._blueprint, self._site))

    def _refit(self, engine: EntityEngine) -> Refit:
        return EntityRefit(self._blueprint.data_type, engine._derivation)

    def _outline(self) -> Outline:
        takers: list[Initializer | Mutation] = [*self._blueprint.initializers, *self._blueprint.mutations]
        return Outline(self._blueprint.data_type, [each.event for each in takers if each.event is not None])

    def _compile(self) -> Engine:
        return EntityEngine(self.name, self.version, self._blueprint)
