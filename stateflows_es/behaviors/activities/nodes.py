"""The nodes and flows that a user holds while defining an activity."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, Generic, Protocol, Self, TypeAlias, TypedDict, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from stateflows_es.behaviors.activities import graph
from stateflows_es.behaviors.activities.annotations import classes_in
from stateflows_es.behaviors.activities.graph import Catch, Graph, Stage, Stray
from stateflows_es.behaviors.activities.kinds import Types
from stateflows_es.behaviors.behavior import calling_frame, calling_site
from stateflows_es.behaviors.chartless import Function
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.functions import name_of
from stateflows_es.model.errors import DefinitionError

C = TypeVar("C", contravariant=True)
D = TypeVar("D")
E = TypeVar("E")
E_contra = TypeVar("E_contra", contravariant=True)
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
T = TypeVar("T")
U = TypeVar("U")
X = TypeVar("X", bound=Exception)

Guard: TypeAlias = Callable[[Context[D], T], bool | Awaitable[bool]]
Condition: TypeAlias = Callable[[Context[D]], bool | Awaitable[bool]]


class _TakesTokens(Protocol[C, R_co]):
    def __call__(self, ctx: C, /, *args: Any, **kwargs: Any) -> R_co: ...


class _TakesEventAndTokens(Protocol[C, E_contra]):
    def __call__(self, ctx: C, event: E_contra, /, *args: Any, **kwargs: Any) -> object: ...


# mypy types a lambda's parameters only from a union with one `Callable`, and not from `Concatenate`.
Body: TypeAlias = Callable[[Context[D]], R] | _TakesTokens[Context[D], R]
EventBody: TypeAlias = Callable[[Context[D], E], object] | _TakesEventAndTokens[Context[D], E]

_FLAGS = frozenset({"exclusive", "reentrant", "interleave", "otherwise", "retain", "immediate"})
_CHOICES = {"fires": ("all", "any"), "audience": ("self", "parent", "root")}


class FlowOptions(TypedDict, total=False):
    weight: int
    otherwise: bool


class Part:
    """Anything through which the graph is built. Its mistakes are kept, so that an `App` reports them together."""

    _graph: Graph

    def _report(self, message: str) -> None:
        self._graph.mistakes.append((calling_site(), message))

    def _function(self, function: object) -> Function:
        self._graph.seal.check("Activity")
        self._graph.nearby.note(function, calling_frame())
        return Function(function, calling_site())

    def _types(self, subject: str, *annotations: Any) -> Types:
        """Nothing, if they are mistaken."""
        try:
            return classes_in(*annotations)
        except DefinitionError as error:
            self._report(f"{subject}: {error}")
            return ()

    def _check_options(self, subject: str, options: Mapping[str, Any], known: Collection[str]) -> None:
        for option, value in options.items():
            if option not in known:
                self._report(f"{subject} has no option {option}=; it takes {', '.join(sorted(known))}")
            elif option in _FLAGS and not isinstance(value, bool):
                self._report(f"{subject}: {option}= takes True or False, not {value!r}")
            elif option in _CHOICES and value not in _CHOICES[option]:
                self._report(f"{subject}: {option}= takes {' or '.join(map(repr, _CHOICES[option]))}, not {value!r}")


class Node(Part, Generic[D, T]):
    """A node whose tokens are of type `T`. `flow` leads them on, and `then` leads control on."""

    def __init__(self, owner: Graph, node: graph.Node) -> None:
        self._graph = owner
        self._node = node

    def __repr__(self) -> str:
        return repr(self._node)

    @property
    def name(self) -> str:
        return self._node.name

    @overload
    def flow(
        self, *, to: Node[D, Any], when: Guard[D, T] | None = None, **options: Unpack[FlowOptions]
    ) -> Flow[D, T]: ...

    @overload
    def flow(
        self, kind: TypeForm[U], /, *, to: Node[D, Any], when: Guard[D, U] | None = None, **options: Unpack[FlowOptions]
    ) -> Flow[D, U]: ...

    def flow(self, *kind: Any, to: Any, when: Any = None, **options: Any) -> Flow[D, Any]:
        """An object flow. Without a type, it carries what this node gives and the target takes.

        Tokens wait on it until there are `weight` of them. With `otherwise`, it gets those that no other flow took.
        """
        return self._connect(to, False, kind, when, options)

    def then(self, to: Node[D, Any], *, when: Condition[D] | None = None, **options: Unpack[FlowOptions]) -> None:
        """A control flow: the target may run once this node has."""
        self._connect(to, True, (), when, options)

    def catch(self, error: type[X]) -> Callable[[Callable[[Context[D], X], R]], Callable[[Context[D], X], R]]:
        """A handler, as `f(ctx, error)`, for this node and all inside it. What it returns is output."""
        if not (isinstance(error, type) and issubclass(error, Exception)):
            cause = f"catch() takes one subclass of Exception, as in @node.catch(ValueError); not {error!r}"
            self._report(f"{self._node.title}: {cause}")

        def register(handler: Callable[[Context[D], X], R]) -> Callable[[Context[D], X], R]:
            self._node.catches.append(Catch(error, self._function(handler)))
            return handler

        return register

    def _connect(self, to: Any, is_control: bool, kinds: tuple[Any, ...], when: Any, options: Any) -> Flow[D, Any]:
        self._graph.seal.check("Activity")
        source, is_ours = self._node, isinstance(to, Node) and to._graph is self._graph
        target = to._node if is_ours else graph.Node("action", _misnomer(to), None, "")
        subject = f"the flow {source.name} -> {target.name}"
        self._check_options(subject, options, FlowOptions.__optional_keys__)
        weight, is_else = options.get("weight", 1), options.get("otherwise") is True
        types = self._types(subject, *kinds)
        flow = graph.Flow(source, target, calling_site(), is_control, types, weight, is_else, declared=types)
        flow.is_flawed = bool(kinds) and not types
        if is_ours:
            source.outgoing.append(flow)
            flow.target.incoming.append(flow)
        else:
            self._graph.strays.append(Stray(flow, to._node if isinstance(to, Node) else to))
        handle: Flow[D, Any] = Flow(self._graph, flow)
        return handle if when is None else handle.when(when)


def _misnomer(to: object) -> str:
    """What to call the target of a flow that leads to no node of its activity."""
    return to.name if isinstance(to, Node) else name_of(to) if callable(to) else str(to)


class Flow(Part, Generic[D, T]):
    """Each token passes its guards and transformations in the order that they were added."""

    def __init__(self, owner: Graph, flow: graph.Flow) -> None:
        self._graph = owner
        self._flow = flow

    def when(self, guard: Guard[D, T]) -> Self:
        """As `f(ctx, token)`. False drops the token from this flow."""
        self._flow.stages.append(Stage("guard", self._function(guard)))
        return self

    @overload
    def transform(
        self, function: Callable[[Context[D], T], Awaitable[U]], *, into: TypeForm[U] | None = None
    ) -> Flow[D, U]: ...

    @overload
    def transform(self, function: Callable[[Context[D], T], U], *, into: TypeForm[U] | None = None) -> Flow[D, U]: ...

    def transform(self, function: Any, *, into: Any = None) -> Flow[D, Any]:
        """As `f(ctx, token)`, which gives a new token. `into` is its type, where no annotation or target tells it."""
        gives = () if into is None else self._types(f"into= on the flow {self._flow.label}", into)
        self._flow.stages.append(Stage("transform", self._function(function), gives, declared=gives))
        self._flow.is_flawed |= into is not None and not gives
        return Flow(self._graph, self._flow)


class TakesBody(Node[D, T]):
    """A node that may also be put on a function, which becomes its body."""

    def _take(self, body: object) -> Any:
        node = self._node
        if node.body is not None:
            self._report(f"{node.title} already has a body, from {node.body.site}")
        node.body = self._function(body)
        return self


class AcceptNode(TakesBody[D, E]):
    def __call__(self, body: EventBody[D, E]) -> Node[D, Any]:
        node: Node[D, Any] = self._take(body)
        return node


class TimeNode(TakesBody[D, Any]):
    def __call__(self, body: Body[D, object]) -> Node[D, Any]:
        node: Node[D, Any] = self._take(body)
        return node
