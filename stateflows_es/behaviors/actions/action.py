"""The definition of an action."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar, Unpack, overload

from pydantic import BaseModel

from stateflows_es.behaviors.actions.annotations import events_taken, is_event
from stateflows_es.behaviors.actions.engine import ActionEngine, Script
from stateflows_es.behaviors.behavior import Behavior, Engine, calling_site
from stateflows_es.behaviors.chartless import Function
from stateflows_es.behaviors.checks import in_data_type, in_event_types
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.functions import name_of
from stateflows_es.behaviors.outline import Outline
from stateflows_es.behaviors.policy import PolicyOptions
from stateflows_es.model.errors import DefinitionError
from stateflows_es.model.events import Event, Initialize

D = TypeVar("D")
E = TypeVar("E", bound=Event)
M = TypeVar("M", bound=BaseModel)
R = TypeVar("R")


class ActionOptions(PolicyOptions, total=False):
    version: int
    stateless: bool
    publish_info: bool
    consumes: Sequence[type]
    produces: Sequence[type]


class Action(Behavior[D]):
    """One function that runs for each event. `action["42"]` names one of its instances.

    A `stateless` one stores nothing between runs. `consumes` and `produces` declare its event and token types.
    """

    kind = "Action"

    @overload
    def __init__(self: "Action[None]", name: str, **options: Unpack[ActionOptions]) -> None: ...

    @overload
    def __init__(self: "Action[M]", name: str, *, data: type[M], **options: Unpack[ActionOptions]) -> None: ...

    def __init__(self, name: str, *, data: Any = None, **options: Any) -> None:
        own = {key: options.pop(key) for key in ("publish_info", "consumes", "produces") if key in options}
        stateless = options.pop("stateless", False)
        super().__init__(name, options.pop("version", 1), **options)
        self._policy = replace(self._policy, stateless=stateless)
        self._script = Script(data, stateless, **own)

    def run(self, body: Callable[[Context[D], E], R]) -> Callable[[Context[D], E], R]:
        """The body, as `f(ctx, event)`. Every event but the commands runs it, whatever its annotation says.

        What it returns is its output: one token, or a list of them.
        """
        self._script.body = self._only(self._script.body, body, "a body")
        return body

    def on_failure(self, handler: Callable[[Context[D], E, Exception], R]) -> Callable[[Context[D], E, Exception], R]:
        """Runs as `f(ctx, event, error)` in a turn of its own, after an event's last attempt has failed."""
        self._script.on_failure = self._only(self._script.on_failure, handler, "a failure handler")
        return handler

    def _only(self, present: Function | None, function: object, role: str) -> Function:
        self._seal.check(self.kind)
        if present is not None:
            raise DefinitionError(f"{calling_site()}: {self.name} already has {role}, from {present.site}")
        self._script.nearby |= {name: value for name, value in sys._getframe(2).f_locals.items() if is_event(value)}
        return Function(function, calling_site())

    def _starts_on(self, event: type[Event]) -> bool:
        body, nearby = self._script.body, self._script.nearby
        return body is None or bool(self._mistakes()) or issubclass(event, events_taken(body.call, nearby))

    def _mistakes(self) -> list[str]:
        script, site = self._script, self._site
        mistakes = [f"{site}: {mistake}" for mistake in self._mistakes_in_options()]
        uses = [] if mistakes else [(site, kind) for kind in script.consumes if is_event(kind)]
        if script.body is None:
            mistakes.append(f"{site}: the action needs a body: put @action.run on a function")
        roles = (script.body, "a body", ()), (script.on_failure, "a failure handler", ("error",))
        for function, role, more in roles:
            if function is None:
                continue
            if wrong := list(function.mistakes(role, "ctx", "event", *more)):
                mistakes += wrong
                continue
            try:
                uses += [(function.site, event) for event in events_taken(function.call, script.nearby)]
            except DefinitionError as error:
                mistakes.append(f"{function.site}: the event annotation of {name_of(function.call)} {error}")
        found = [
            *in_data_type(site, script.data_type, needs_defaults=True),
            *in_event_types((use for use in uses if use[1] not in (Event, Initialize)), "an action cannot handle"),
        ]
        return mistakes + [f"{site}: {message}" for site, message in found]

    def _mistakes_in_options(self) -> Iterator[str]:
        policy = self._policy
        for option, types in (("consumes", self._script.consumes), ("produces", self._script.produces)):
            if not (isinstance(types, list | tuple) and all(isinstance(kind, type) for kind in types)):
                yield f"{option}= takes a list of event and token classes, not {types!r}"
        if not isinstance(policy.stateless, bool):
            yield f"stateless= takes True or False, not {policy.stateless!r}"
        elif policy.stateless and (policy.keep_finalized is not None or policy.reset_on_finalize):
            yield "a stateless action stores nothing, so keep_finalized= and reset_on_finalize= do not apply"

    def _outline(self) -> Outline:
        script = self._script
        functions = (function.call for function in (script.body, script.on_failure) if function is not None)
        named: list[Any] = [event for function in functions for event in events_taken(function, script.nearby)]
        named += filter(is_event, script.consumes)
        return Outline(script.data_type, [event for event in named if event is not Event])

    def _compile(self) -> Engine:
        return ActionEngine(self.name, self.version, self._script, self._policy.stateless)
