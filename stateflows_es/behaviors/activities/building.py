"""The nodes that can be added to a scope: the activity itself, or a structured, iterative or parallel node."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypedDict, TypeVar, Unpack, overload
from zlib import crc32

from pydantic import BaseModel
from typing_extensions import TypeForm

from stateflows_es.behaviors.actions.annotations import is_event
from stateflows_es.behaviors.activities import graph
from stateflows_es.behaviors.activities.graph import Kind, Notice
from stateflows_es.behaviors.activities.kinds import Types, names_in, types_in
from stateflows_es.behaviors.activities.nodes import AcceptNode, Body, EventBody, Node, Part, TimeNode
from stateflows_es.behaviors.behavior import calling_site
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.functions import name_of
from stateflows_es.behaviors.timers import TimeTrigger
from stateflows_es.model.errors import DefinitionError
from stateflows_es.model.events import MAX_NAME_LENGTH, Event
from stateflows_es.model.keys import Target

D = TypeVar("D")
E = TypeVar("E", bound=Event)
R = TypeVar("R")
T = TypeVar("T")
V = TypeVar("V", bound=BaseModel | str | float | Decimal)

Several: TypeAlias = list[T] | Awaitable[list[T] | None] | None
Single: TypeAlias = V | Awaitable[V | None] | None

_FIRE_ON_ANY = frozenset({"final", "output", "merge", "store"})


class Modes(TypedDict, total=False):
    fires: Literal["all", "any"]
    exclusive: bool


class ActionOptions(Modes, total=False):
    name: str
    reentrant: bool
    produces: Sequence[Any]


class ScopeOptions(Modes, total=False):
    interleave: bool


class NoticeOptions(TypedDict, total=False):
    name: str
    retain: bool
    ttl: timedelta | None
    immediate: bool
    audience: Literal["self", "parent", "root"]


class TimeOptions(TypedDict, Generic[D], total=False):
    name: str
    do: Body[D, object]


class MakesAction(Protocol[D]):
    @overload
    def __call__(self, body: Body[D, Awaitable[None] | None], /) -> Node[D, Any]: ...

    @overload
    def __call__(self, body: Body[D, Single[V]], /) -> Node[D, V]: ...

    @overload
    def __call__(self, body: Body[D, Several[T]], /) -> Node[D, T]: ...

    @overload
    def __call__(self, body: Body[D, object], /) -> Node[D, Any]: ...


class HoldsNodes(Part, Generic[D]):
    _node: graph.Node

    def initial(self, name: str | None = None) -> Node[D, None]:
        """Emits control when this scope starts."""
        return self._single("initial", name, "Initial")

    def final(self, name: str | None = None) -> Node[D, None]:
        """Completes this scope, and cancels its other work."""
        return self._single("final", name, "Final")

    def input(self, kind: TypeForm[T], *, name: str | None = None) -> Node[D, T]:
        """The pin that emits this scope's input tokens of a type."""
        types = self._types(f"an input pin of {self._node.name}", kind)
        return self._single("input", name, f"{names_in(types) or '?'} in", types)

    def output(self, kind: TypeForm[T], **options: Unpack[NoticeOptions]) -> Node[D, T]:
        """The pin that collects this scope's output of a type. The activity's own publishes each token."""
        types, name = self._types(f"an output pin of {self._node.name}", kind), options.get("name")
        default = f"{names_in(types) or '?'} out"
        subject = f"the output pin {self._name(name, default)}"
        notice, given = self._notice(subject, options), [option for option in Notice._fields if option in options]
        if given and self._node.scope is not None:
            self._report(f"{subject} takes no {given[0]}=, since only the activity's own output pins publish")
            given = []
        return self._single("output", name, default, types, notice if given else None)

    @overload
    def action(self, body: Body[D, Awaitable[None] | None], /, **options: Unpack[ActionOptions]) -> Node[D, Any]: ...

    @overload
    def action(self, body: Body[D, Single[V]], /, **options: Unpack[ActionOptions]) -> Node[D, V]: ...

    @overload
    def action(self, body: Body[D, Several[T]], /, **options: Unpack[ActionOptions]) -> Node[D, T]: ...

    @overload
    def action(self, body: Body[D, object], /, **options: Unpack[ActionOptions]) -> Node[D, Any]: ...

    @overload
    def action(self, **options: Unpack[ActionOptions]) -> MakesAction[D]: ...

    def action(self, *body: Any, **options: Any) -> Any:
        """Runs `f(ctx, ...)`. Each further parameter gets the tokens of its annotation, and the result is output."""
        if not body:
            return lambda function: self.action(function, **options)
        if isinstance(body[0], str):
            self._report(f"the action {body[0]} takes its name by keyword: write name={body[0]!r}")
            options["name"] = body[0]
            return self.action(*body[1:], **options)
        name = _named_after(body[0], options.get("name"))
        subject = f"the action {name}"
        if body[1:]:
            self._report(f"{subject} takes one body, and its options by keyword")
        self._check_options(subject, options, ActionOptions.__optional_keys__)
        produces = options.get("produces") or ()
        named = produces if isinstance(produces, list | tuple) else [produces]
        types = self._types(f"produces= of {subject}", *named)
        facts = {"is_reentrant": bool(options.get("reentrant")), "is_flawed": bool(named) and not types}
        return self._with_body("action", name, body[0], produces=types, **_modes(options), **facts)

    @overload
    def decision(self, name: str) -> Node[D, None]: ...

    @overload
    def decision(self, name: str, kind: TypeForm[T], /) -> Node[D, T]: ...

    def decision(self, name: str, *kind: Any) -> Node[D, Any]:
        """Sends each token of a type or, without one, control down the first flow that takes it."""
        facts = self._typed(f"the decision {name}", *kind)
        return Node(self._graph, self._add("decision", name, is_exclusive=True, **facts))

    def merge(self, name: str) -> Node[D, Any]:
        """Passes on whatever arrives, by any flow."""
        return Node(self._graph, self._add("merge", name))

    def fork(self, name: str) -> Node[D, Any]:
        """Passes each token on to all its flows."""
        return Node(self._graph, self._add("fork", name))

    def join(self, name: str) -> Node[D, Any]:
        """Passes tokens on once all its incoming flows are ready."""
        return Node(self._graph, self._add("join", name))

    def store(self, name: str) -> Node[D, Any]:
        """Keeps tokens: its targets get all that ever arrived, each time that they fire."""
        return Node(self._graph, self._add("store", name))

    def send(
        self, *, to: Target | Callable[[Context[D]], Target | Awaitable[Target | None] | None], name: str | None = None
    ) -> Callable[[Body[D, Event | Awaitable[Event]]], Node[D, None]]:
        """Sends the event that a body returns. A target of None, or of a class that the app lacks, is skipped."""
        return lambda body: self._with_body("send", _named_after(body, name), body, recipient=to)

    def publish(
        self, **options: Unpack[NoticeOptions]
    ) -> Callable[[Body[D, Event | Iterable[Event] | Awaitable[Event | Iterable[Event] | None] | None]], Node[D, None]]:
        """Publishes the events that a body returns."""

        def register(body: Any) -> Node[D, None]:
            name = _named_after(body, options.get("name"))
            return self._with_body("publish", name, body, notice=self._notice(f"the publish node {name}", options))

        return register

    @overload
    def accept(self, event: TypeForm[E], *, name: str | None = None, do: None = None) -> AcceptNode[D, E]: ...

    @overload
    def accept(self, event: TypeForm[E], *, name: str | None = None, do: EventBody[D, E]) -> Node[D, Any]: ...

    def accept(self, event: Any, *, name: str | None = None, do: Any = None) -> Node[D, Any]:
        """Waits for an event of a class or a union. Its body is `f(ctx, event, ...)`; without one, it emits that."""
        types = _events_in(event)
        name = self._name(name, f"accept {names_in(types) or '?'}")
        node = self._add("accept", name, types=types, is_flawed=not types)
        if not types:
            self._report(f"{node.title} takes an Event class or a union of them, not {event!r}")
        node.body = None if do is None else self._function(do)
        return AcceptNode(self._graph, node)

    def after(
        self, delay: timedelta | Callable[[Context[D]], timedelta | None], **options: Unpack[TimeOptions[D]]
    ) -> TimeNode[D]:
        """Fires this long after it was armed."""
        return self._time(TimeTrigger("after", delay), options)

    def at(
        self, moment: datetime | Callable[[Context[D]], datetime | None], **options: Unpack[TimeOptions[D]]
    ) -> TimeNode[D]:
        return self._time(TimeTrigger("at", moment), options)

    def every(self, interval: timedelta, **options: Unpack[TimeOptions[D]]) -> TimeNode[D]:
        """It recurs unless it has incoming flows."""
        return self._time(TimeTrigger("every", interval), options)

    def cron(self, expression: str, *, zone: str = "UTC", **options: Unpack[TimeOptions[D]]) -> TimeNode[D]:
        return self._time(TimeTrigger("cron", expression, zone), options)

    def structured(self, name: str, **options: Unpack[ScopeOptions]) -> Scope[D]:
        """A graph inside a node."""
        return self._scope("structured", name, options)

    def iterative(
        self, name: str, kind: TypeForm[Any], *, chunk_size: int = 1, **options: Unpack[ScopeOptions]
    ) -> Scope[D]:
        """A graph that runs for each chunk of the tokens of a type, one after another."""
        return self._scope("iterative", name, options, kind, chunk_size=chunk_size, max_concurrency=1)

    def parallel(
        self,
        name: str,
        kind: TypeForm[Any],
        *,
        chunk_size: int = 1,
        max_concurrency: int = -1,
        **options: Unpack[ScopeOptions],
    ) -> Scope[D]:
        """A graph that runs for each chunk of the tokens of a type, `max_concurrency` at once. -1 is no limit."""
        return self._scope("parallel", name, options, kind, chunk_size=chunk_size, max_concurrency=max_concurrency)

    def _add(self, kind: Kind, name: str, **facts: Any) -> graph.Node:
        self._graph.seal.check("Activity")
        facts.setdefault("fires_on_any", kind in _FIRE_ON_ANY)
        self._node.nodes.append(node := graph.Node(kind, name, self._node, calling_site(), **facts))
        return node

    def _name(self, given: str | None, default: str) -> str:
        if given is not None:
            return given
        name = default if self._node.scope is None else f"{self._node.name}.{default}"
        if len(name) <= MAX_NAME_LENGTH:
            return name
        return f"{name[: MAX_NAME_LENGTH - 9]}~{crc32(name.encode(errors='replace')):08x}"

    def _typed(self, subject: str, *kinds: Any) -> dict[str, Any]:
        types = self._types(subject, *kinds)
        return {"types": types, "is_flawed": bool(kinds) and not types}

    def _single(
        self, kind: Kind, name: str | None, default: str, types: Types = (), notice: Notice | None = None
    ) -> Node[D, Any]:
        """Asking again gives the same node, unless it is to be different."""
        for node in self._node.inner(kind):
            if name in (None, node.name) and notice in (None, node.notice) and {*types} == {*node.types}:
                return Node(self._graph, node)
        facts = {"types": types, "notice": notice or Notice(), "is_flawed": kind in ("input", "output") and not types}
        return Node(self._graph, self._add(kind, self._name(name, default), **facts))

    def _with_body(self, kind: Kind, name: str, body: Any, **facts: Any) -> Node[D, Any]:
        return Node(self._graph, self._add(kind, name, body=self._function(body), **facts))

    def _time(self, trigger: TimeTrigger, options: Any) -> TimeNode[D]:
        name = options.get("name")
        node = self._add("time", self._name(name, trigger.label), trigger=trigger, has_own_name=name is not None)
        self._check_options(node.title, options, TimeOptions.__optional_keys__)
        node.body = None if options.get("do") is None else self._function(options["do"])
        return TimeNode(self._graph, node)

    def _scope(self, kind: Kind, name: str, options: Any, *chunked: Any, **facts: Any) -> Scope[D]:
        subject = f"the {kind} node {name}"
        self._check_options(subject, options, ScopeOptions.__optional_keys__)
        facts |= _modes(options) | self._typed(subject, *chunked)
        return Scope(self._graph, self._add(kind, name, interleaves=bool(options.get("interleave")), **facts))

    def _notice(self, subject: str, options: Any) -> Notice:
        self._check_options(subject, options, NoticeOptions.__optional_keys__)
        return Notice(**{option: value for option, value in options.items() if option in Notice._fields})


class Scope(Node[D, Any], HoldsNodes[D]):
    """A node with a graph inside. Tokens go in by its input pins, and come out by its output pins."""

    def on_init(self, do: Callable[[Context[D]], R]) -> Callable[[Context[D]], R]:
        """Runs once for each invocation, before anything inside."""
        self._node.on_init.append(self._function(do))
        return do

    def on_finalize(self, do: Callable[[Context[D]], R]) -> Callable[[Context[D]], R]:
        """Runs once when an invocation completes."""
        self._node.on_finalize.append(self._function(do))
        return do


def _named_after(body: object, given: str | None) -> str:
    return getattr(body, "__name__", name_of(body)) if given is None else given


def _modes(options: Any) -> dict[str, Any]:
    return {"fires_on_any": options.get("fires") == "any", "is_exclusive": bool(options.get("exclusive"))}


def _events_in(annotation: Any) -> Types:
    """Nothing, unless all are events."""
    try:
        types = types_in(annotation)
    except DefinitionError:
        return ()
    return types if all(is_event(kind) and kind is not Event for kind in types) else ()
