"""An app: behaviors that share topics and workers."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from inspect import iscoroutinefunction
from typing import Any, TypeAlias, TypeVar

from pydantic import BaseModel

from stateflows_es.behaviors.behavior import Behavior, callers_site
from stateflows_es.behaviors.functions import checked
from stateflows_es.behaviors.hooks import Hooked, PublishHook, RespondHook, Verdict
from stateflows_es.behaviors.migrations import Classes, mistakes_in_declarations, mistakes_in_steps, steps_of
from stateflows_es.behaviors.operations import Operations, Stage
from stateflows_es.behaviors.pipeline import Definition, Pipeline
from stateflows_es.behaviors.projections import Project, Projection, mistakes_in_projection
from stateflows_es.behaviors.resources import UNLIMITED, Resource, mistakes_in_resource
from stateflows_es.behaviors.sources import Route, Source, Start, mistakes_in_source
from stateflows_es.behaviors.upcasting import Upcaster
from stateflows_es.model.errors import DefinitionError, UsageError
from stateflows_es.model.events import BUILT_INS, MAX_NAME_LENGTH, Event, Initialize, wire_name
from stateflows_es.model.keys import DEFAULT_TENANT, Target
from stateflows_es.model.topics import PREFIX_RULE, is_prefix

D = TypeVar("D")
E = TypeVar("E", bound=Event)
M = TypeVar("M", bound=BaseModel)
PublishHookT = TypeVar("PublishHookT", bound=PublishHook)
ProjectT = TypeVar("ProjectT", bound=Project)
RouteT = TypeVar("RouteT", bound=Route)
RespondHookT = TypeVar("RespondHookT", bound=RespondHook)

_Provider: TypeAlias = AbstractAsyncContextManager[Iterable[object] | Mapping[Any, object] | None]
Lifespan: TypeAlias = Callable[[], _Provider] | Callable[["App"], _Provider]
Validator: TypeAlias = Callable[[E], Verdict | Awaitable[Verdict]]


class App(Hooked):
    """Checks its behaviors, and raises one `DefinitionError` that lists everything wrong with them.

    `lifespan` is entered for as long as a worker runs, and yields the objects for `ctx.service`. Default instances
    are started in each of `tenants`. `start_on` keeps a behavior's new instances on an older version. `resource` is
    for the behaviors that have none of their own.
    """

    def __init__(
        self,
        name: str,
        behaviors: Iterable[Behavior],
        *,
        lifespan: Lifespan | None = None,
        tenants: Sequence[str] = (DEFAULT_TENANT,),
        start_on: Mapping[str, int] | None = None,
        resource: Resource | None = None,
    ) -> None:
        super().__init__()
        self.name = name
        if isinstance(behaviors, Behavior):
            raise DefinitionError(f"App takes a list of behaviors: write App({name!r}, [...])")
        behaviors = list(_with_dependents(behaviors))
        self._refuse(
            [*_mistakes_in_options(name, lifespan, tenants), *mistakes_in_resource(resource), *_mistakes_in(behaviors)]
        )
        self._resource = resource or UNLIMITED
        self._refuse([*_clashes_of_resources(behavior._policy.resource or self._resource for behavior in behaviors)])
        classes: dict[str, dict[int, Behavior]] = {}
        for behavior in behaviors:
            classes.setdefault(behavior._class_key, {})[behavior.version] = behavior
        start_on = {} if start_on is None else start_on
        self._refuse([*_mistakes_in_start_on(start_on, behaviors), *mistakes_in_steps(classes)])
        self._pipelines = {class_key: self._pipeline(class_key, classes, start_on) for class_key in classes}
        self._behaviors = behaviors
        self._lifespan = lifespan
        self._sources: dict[str, Source] = {}
        self._projections: dict[str, Projection] = {}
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
        site = callers_site()
        if mistakes := list(mistakes_in_source(topic, start)):
            raise DefinitionError(f"{site}: {'; '.join(mistakes)}")

        def register(function: RouteT) -> RouteT:
            if topic in self._sources:
                raise DefinitionError(f"{site}: {self._sources[topic]} already reads {topic}; a topic has only one")
            self._sources[topic] = Source(checked(function, "a source", "record"), start)
            return function

        return register

    def projection(self, name: str, *, setup: str = "", partial: bool = False) -> Callable[[ProjectT], ProjectT]:
        """Has `stateflows projector` keep tables of your own, as `async def f(sql, turns)`. Each turn counts once.

        `setup` is the SQL that creates them. With `partial`, it goes on past turns that retention has removed.
        """
        site = callers_site()
        if mistakes := list(mistakes_in_projection(name, setup)):
            raise DefinitionError(f"{site}: {'; '.join(mistakes)}")

        def register(function: ProjectT) -> ProjectT:
            if name in self._projections:
                raise DefinitionError(f"{site}: the app already has a projection named {name}")
            is_async = iscoroutinefunction(function)
            if not is_async:
                raise DefinitionError(f"{site}: a projection must be an `async def`")
            self._projections[name] = Projection(
                name, checked(function, "a projection", "sql", "turns"), setup, partial
            )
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

    def upcaster(self, old: type[M], *, to: type[E]) -> Callable[[Callable[[M], E]], Callable[[M], E]]:
        """Makes an event of one that was written for an earlier model, as `def f(old)`.

        `old` is a plain pydantic model if only the fields have changed, and an `Event` if it had another name.
        """
        site = callers_site()
        if not (
            isinstance(old, type) and issubclass(old, BaseModel) and isinstance(to, type) and issubclass(to, Event)
        ):
            raise DefinitionError(f"{site}: upcaster() takes two classes, as in @app.upcaster(OldPay, to=Pay)")
        if any(issubclass(model, Event) and wire_name(model) in BUILT_INS for model in (old, to)):
            raise DefinitionError(f"{site}: a built-in event cannot be upcast")

        def register(function: Callable[[M], E]) -> Callable[[M], E]:
            mistake = "an upcaster cannot be async" * iscoroutinefunction(function)
            if mistake := mistake or self._hooks.upcasters.mistake_in(old, to):
                raise DefinitionError(f"{site}: {mistake}")
            self._hooks.upcasters.add(Upcaster(old, to, checked(function, "an upcaster", "old")))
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

    def _refuse(self, mistakes: list[str]) -> None:
        if mistakes:
            raise DefinitionError("\n  ".join([f"the app {self.name!r} cannot run:", *mistakes]))

    def _pipeline(self, class_key: str, classes: Classes, start_on: Mapping[str, int]) -> Pipeline:
        definitions, stages = {}, {}
        for version, behavior in classes[class_key].items():
            engine, lineage = behavior._compile(), behavior._lineage
            policy = replace(behavior._policy, resource=behavior._policy.resource or self._resource)
            definitions[version] = Definition(engine, policy, behavior._hooks, lineage)
            stages[version] = Stage(engine, policy, behavior._refit(engine))
        root = next(iter(classes[lineage[-1] if lineage else class_key].values()))
        first = next((version for name, version in start_on.items() if _is_named(root, name)), 0)
        operations = Operations(stages, steps_of(class_key, classes), lineage, self._hooks)
        return Pipeline(definitions, self._hooks, operations, first if first in definitions else 0)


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


def _clashes_of_resources(resources: Iterable[Resource]) -> Iterator[str]:
    names = Counter(resource.name for resource in set(resources))
    yield from (f"{count} different resources are named {name}" for name, count in names.items() if count > 1)


def _mistakes_in_start_on(start_on: Mapping[str, int], behaviors: list[Behavior]) -> Iterator[str]:
    if not isinstance(start_on, Mapping):
        yield f'start_on= takes versions by name, such as {{"Order": 1}}, not {start_on!r}'
        return
    for name, version in start_on.items():
        named = [behavior for behavior in behaviors if not behavior._lineage and _is_named(behavior, name)]
        versions = sorted(behavior.version for behavior in named)
        if not named:
            yield f"start_on= names {name!r}, which is none of the app's behaviors"
        elif len({behavior.kind for behavior in named}) > 1:
            yield f"start_on= names several behaviors; write {named[0].kind}/{name} for the {named[0].kind}"
        elif type(version) is not int or version not in versions:
            yield f"start_on= asks for version {version!r} of {name}, which has {', '.join(map(str, versions))}"


def _is_named(behavior: Behavior, name: str) -> bool:
    return name in (behavior.name, f"{behavior.kind}/{behavior.name}")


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
        yield from mistakes_in_declarations(behavior)
