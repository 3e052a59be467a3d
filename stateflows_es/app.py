"""An app: behaviors that share topics and workers."""

import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeAlias, TypeVar

from stateflows_es.behaviors.behavior import Behavior
from stateflows_es.behaviors.hooks import Hooked, PublishHook, RespondHook, Verdict, checked
from stateflows_es.behaviors.pipeline import Definition, Pipeline
from stateflows_es.behaviors.sources import Route, Source, Start, mistakes_in_source
from stateflows_es.model.errors import DefinitionError, UsageError
from stateflows_es.model.events import MAX_NAME_LENGTH, Event, Initialize
from stateflows_es.model.keys import DEFAULT_TENANT, Target
from stateflows_es.model.topics import PREFIX_RULE, is_prefix

D = TypeVar("D")
E = TypeVar("E", bound=Event)
PublishHookT = TypeVar("PublishHookT", bound=PublishHook)
RouteT = TypeVar("RouteT", bound=Route)
RespondHookT = TypeVar("RespondHookT", bound=RespondHook)

_Provider: TypeAlias = AbstractAsyncContextManager[Iterable[object] | Mapping[Any, object] | None]
Lifespan: TypeAlias = Callable[[], _Provider] | Callable[["App"], _Provider]
Validator: TypeAlias = Callable[[E], Verdict | Awaitable[Verdict]]


class App(Hooked):
    """Checks its behaviors, and raises one `DefinitionError` that lists everything wrong with them.

    `lifespan` is entered for as long as a worker runs, and yields the objects for `ctx.service`. Default instances
    are started in each of `tenants`.
    """

    def __init__(
        self,
        name: str,
        behaviors: Iterable[Behavior],
        *,
        lifespan: Lifespan | None = None,
        tenants: Sequence[str] = (DEFAULT_TENANT,),
    ) -> None:
        super().__init__()
        self.name = name
        if isinstance(behaviors, Behavior):
            raise DefinitionError(f"App takes a list of behaviors: write App({name!r}, [...])")
        behaviors = list(_with_dependents(behaviors))
        if mistakes := [*_mistakes_in_options(name, lifespan, tenants), *_mistakes_in(behaviors)]:
            raise DefinitionError("\n  ".join([f"the app {name!r} cannot run:", *mistakes]))
        definitions: dict[str, dict[int, Definition]] = {}
        for behavior in behaviors:
            definition = Definition(behavior._compile(), behavior._policy, behavior._hooks, behavior._lineage)
            definitions.setdefault(behavior._class_key, {})[behavior.version] = definition
        self._pipelines = {class_key: Pipeline(versions, self._hooks) for class_key, versions in definitions.items()}
        self._lifespan = lifespan
        self._sources: dict[str, Source] = {}
        self._default_instances = list(_default_instances(behaviors, tenants))

    def __getitem__(self, target: Target[D]) -> Target[D]:
        """An instance of this app, for the handlers of another."""
        if not isinstance(target, Target):
            raise UsageError(f'an app is indexed by an instance, such as behavior["42"], not by {target!r}')
        return Target(target.key, self.name)

    def __repr__(self) -> str:
        return f"<App {self.name}>"

    def source(self, topic: str, *, start: Start = "earliest") -> Callable[[RouteT], RouteT]:
        """Turns each record of a topic that already exists into events, exactly once.

        The function takes a `Record`, and yields or returns pairs of a target and an event. `start` counts only the
        first time that a worker has this source.
        """
        caller = sys._getframe(1)
        site = f"{caller.f_code.co_filename}:{caller.f_lineno}"
        if mistakes := list(mistakes_in_source(topic, start)):
            raise DefinitionError(f"{site}: {'; '.join(mistakes)}")

        def register(function: RouteT) -> RouteT:
            if topic in self._sources:
                raise DefinitionError(f"{site}: {self._sources[topic]} already reads {topic}; a topic has only one")
            self._sources[topic] = Source(checked(function, "a source", "record"), start)
            return function

        return register

    def validator(self, event: type[E]) -> Callable[[Validator[E]], Validator[E]]:
        """Checks events of this class and its subclasses before anything runs.

        The function returns None, or makes the event `Invalid` with a message or with messages by field.
        """
        if not (isinstance(event, type) and issubclass(event, Event)):
            raise DefinitionError(f"validator() takes an Event class, as in @app.validator(Pay), not {event!r}")

        def register(function: Validator[E]) -> Validator[E]:
            self._hooks.validators.append((event, checked(function, "a validator", "event")))
            return function

        return register

    def on_publish(self, function: PublishHookT) -> PublishHookT:
        """Sees each `ctx.publish`, as `def f(ctx, event)`, and may return headers to add."""
        self._hooks.on_publish.append(checked(function, "a publication hook", "ctx", "event"))
        return function

    def on_respond(self, function: RespondHookT) -> RespondHookT:
        """Sees each `ctx.respond`, as `def f(ctx, request, response)`."""
        self._hooks.on_respond.append(checked(function, "a response hook", "ctx", "request", "response"))
        return function


def _with_dependents(behaviors: Iterable[Behavior]) -> Iterator[Behavior]:
    for behavior in behaviors:
        yield behavior
        if isinstance(behavior, Behavior):
            yield from _with_dependents(behavior._dependents())


def _default_instances(behaviors: list[Behavior], tenants: Sequence[str]) -> Iterator[tuple[Target, Event]]:
    newest = {behavior._class_key: behavior for behavior in sorted(behaviors, key=lambda behavior: behavior.version)}
    for behavior in newest.values():
        if (first := behavior._policy.default_instance) is not False:
            for tenant in dict.fromkeys(tenants):
                yield behavior[""].in_tenant(tenant), first if isinstance(first, Event) else Initialize()


def _mistakes_in_options(name: str, lifespan: object, tenants: Sequence[str]) -> Iterator[str]:
    if not is_prefix(name):
        yield f"its name is the prefix of its topics, so it must be {PREFIX_RULE}"
    if lifespan is not None and (not callable(lifespan) or isinstance(lifespan, AbstractAsyncContextManager)):
        yield "lifespan= takes a function with @asynccontextmanager, not its result"
    if not isinstance(tenants, list | tuple) or not all(isinstance(tenant, str) and tenant for tenant in tenants):
        yield "tenants= takes a list of names"


def _mistakes_in(behaviors: list[Behavior]) -> Iterator[str]:
    seen = set()
    for behavior in behaviors:
        if not isinstance(behavior, Behavior):
            yield f"{behavior!r} is not a behavior"
            continue
        if not isinstance(behavior.name, str) or not 0 < len(behavior.name) <= MAX_NAME_LENGTH:
            yield f"{behavior._site}: a behavior's name is text of 1 to {MAX_NAME_LENGTH} characters"
        if type(behavior.version) is not int or not 0 < behavior.version < 2**31:
            yield f"{behavior._site}: version= takes a whole number from 1 up"
        if (identity := (behavior.kind, behavior.name, behavior.version)) in seen:
            yield f"{behavior._site}: version {behavior.version} of {behavior.name} is given twice"
        seen.add(identity)
        yield from (f"{behavior._site}: {mistake}" for mistake in behavior._policy.mistakes())
        yield from behavior._mistakes()
