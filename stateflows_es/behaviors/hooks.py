"""Code that an app or a behavior wraps around turns: validators, interceptors, observers and exception handlers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar, cast

from stateflows_es.behaviors.functions import checked, name_of
from stateflows_es.behaviors.tasks import Signal
from stateflows_es.behaviors.upcasting import Upcasters
from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import Event, Request
from stateflows_es.model.outcome import Problem, problem
from stateflows_es.model.statuses import Status
from stateflows_es.model.values import MAX_PROBLEMS

if TYPE_CHECKING:
    from stateflows_es.behaviors.context import Context
    from stateflows_es.behaviors.turn import Turn

T = TypeVar("T")

# The others say what the runtime has done with an event.
_INTERCEPTORS_STATUSES = (Status.CONSUMED, Status.NOT_CONSUMED, Status.REJECTED, Status.INVALID, Status.FAILED)


@dataclass(frozen=True, slots=True)
class Step:
    """What an observer wraps. `name` is the state's, the transition's (`Unpaid -> Paid`) or the behavior's.

    In an entity it is the event's, the field's or the projection's; in an activity, the node's or the flow's.
    """

    kind: (
        Literal["initializer", "finalizer", "entry", "exit", "init", "finalize", "guard", "effect", "deferral"]
        | Literal["mutation", "field", "computed", "projection", "child"]
        | Literal["activate", "node", "flow", "transform"]
    )
    name: str
    value: Any = field(default=None, hash=False)
    """What is written to a field, or whether a node that is activated can fire."""
    publish: frozenset[str] = frozenset()
    """A projection's scopes."""
    implicit: bool = False
    """Whether an entity's initialization that failed was implicit."""
    _has_code: bool = field(default=True, compare=False, repr=False)
    """False for a step of a machine that has no handlers."""


Verdict: TypeAlias = str | Mapping[str, str] | None
Interceptor: TypeAlias = Callable[["Context[Any]", Any, Callable[[], Awaitable[Status]]], Status | Awaitable[Status]]
Observer: TypeAlias = Callable[["Context[Any]", Step, Callable[[], Awaitable[Any]]], Awaitable[object]]
ExceptionHandler: TypeAlias = Callable[["Context[Any]", Exception], bool | Awaitable[bool | None] | None]
PublishHook: TypeAlias = Callable[["Context[Any]", Event], Mapping[str, str] | None]
RespondHook: TypeAlias = Callable[["Context[Any]", Request[Any], Any], None]

HookT = TypeVar("HookT", bound=Callable[..., Any])
InterceptorT = TypeVar("InterceptorT", bound=Interceptor)
ObserverT = TypeVar("ObserverT", bound=Observer)
HandlerT = TypeVar("HandlerT", bound=ExceptionHandler)


@dataclass(slots=True)
class Hooks:
    """Each in the order of registration."""

    validators: list[tuple[type[Event], Callable[[Any], Verdict | Awaitable[Verdict]]]] = field(default_factory=list)
    interceptors: list[Interceptor] = field(default_factory=list)
    observers: list[Observer] = field(default_factory=list)
    exception_handlers: list[ExceptionHandler] = field(default_factory=list)
    on_publish: list[PublishHook] = field(default_factory=list)
    on_respond: list[RespondHook] = field(default_factory=list)
    upcasters: Upcasters = field(default_factory=Upcasters)


class Hooked:
    """An app or a behavior. An app's interceptors and observers wrap a behavior's."""

    def __init__(self) -> None:
        self._hooks = Hooks()

    def interceptor(self, function: InterceptorT) -> InterceptorT:
        """Wraps each event, as `async def f(ctx, event, proceed)`.

        It may `await proceed()` once, which gives the status, and returns the status that is to stand.
        """
        self._hooks.interceptors.append(checked(function, "an interceptor", "ctx", "event", "proceed"))
        return function

    def observer(self, function: ObserverT) -> ObserverT:
        """Wraps each step of a turn, as `async def f(ctx, step, proceed)`. It must `await proceed()` once."""
        self._hooks.observers.append(checked(function, "an observer", "ctx", "step", "proceed"))
        return function

    def on_exception(self, function: HandlerT) -> HandlerT:
        """Is told of an event's last failure, as `f(ctx, error)`. True keeps the exception from the instance."""
        self._hooks.exception_handlers.append(checked(function, "an exception handler", "ctx", "error"))
        return function


class _Making(list[Signal]):
    """Stands for a hook whose factory is running, and has the other branches of an activity that wait for it."""


def per_event(factory: Callable[[Context[Any]], HookT | Awaitable[HookT]]) -> HookT:
    """An interceptor, observer or exception handler that `factory(ctx)` makes anew for each event."""
    checked(factory, "a hook's factory", "ctx")

    async def hook(ctx: Context[Any], *arguments: object) -> object:
        turn = ctx._turn
        keeper = turn if turn.activation is None else turn.activation.event_turn
        while isinstance(making := keeper.hooks_made.get(hook), _Making):
            making.append(signal := turn.port.tasks.signal())
            await turn.settle(signal.wait())
        if hook not in keeper.hooks_made:
            keeper.hooks_made = {**keeper.hooks_made, hook: (making := _Making())}
            try:
                made = await turn.settle(factory(ctx))
                keeper.hooks_made = {**keeper.hooks_made, hook: made}
            finally:
                keeper.hooks_made = {key: each for key, each in keeper.hooks_made.items() if each is not making}
                for signal in making:
                    signal.set()
        return await turn.settle(keeper.hooks_made[hook](ctx, *arguments))

    hook.__qualname__ = f"made by {name_of(factory)}"
    return cast(HookT, hook)


async def validate(turn: Turn) -> list[Problem]:
    problems = []
    for event_type, validator in turn.app_hooks.validators:
        if isinstance(turn.trigger, event_type):
            verdict = await turn.settle(validator(turn.trigger))
            if isinstance(verdict, Mapping):
                problems += [problem(str(message), str(member)) for member, message in verdict.items()]
            elif isinstance(verdict, str):
                problems.append(problem(verdict))
            elif verdict is not None:
                raise UsageError(
                    f"the validator {name_of(validator)} must return None, a message or messages by field, "
                    f"not {verdict!r}"
                )
    return problems[:MAX_PROBLEMS]


async def intercept(
    turn: Turn, ctx: Context[Any], interceptors: Sequence[Interceptor], handle: Callable[[], Awaitable[Status]]
) -> Status:
    """The first interceptor is outermost."""
    if not interceptors:
        return await handle()
    interceptor, inner = interceptors[0], interceptors[1:]
    with _Proceed(f"the interceptor {name_of(interceptor)}", lambda: intercept(turn, ctx, inner, handle)) as proceed:
        status = await turn.settle(interceptor(ctx, turn.trigger, proceed))
    if not isinstance(status, Status) or status not in (*_INTERCEPTORS_STATUSES, *proceed.results):
        choices = ", ".join(_INTERCEPTORS_STATUSES)
        raise UsageError(f"{proceed.caller} must return the Status that it got, or one of {choices}; not {status!r}")
    if status not in proceed.results:
        turn.refusal = f"{proceed.caller} answered {status}"
    return status


async def observe(turn: Turn, ctx: Context[Any], step: Step, perform: Callable[[], Awaitable[T]], depth: int = 0) -> T:
    """Runs `perform` once inside `turn.observers`, the first outermost, and returns its result."""
    if depth == len(turn.observers):
        return await perform()
    observer = turn.observers[depth]
    with _Proceed(f"the observer {name_of(observer)}", lambda: observe(turn, ctx, step, perform, depth + 1)) as proceed:
        await turn.settle(observer(ctx, step, proceed))
    if not proceed.results:
        raise UsageError(f"{proceed.caller} must await proceed() once")
    return proceed.results[0]


class _Proceed(Generic[T]):
    """The rest of a chain. Its exception, or its misuse, fails the event even if the caller catches it."""

    def __init__(self, caller: str, rest: Callable[[], Awaitable[T]]) -> None:
        self.caller = caller
        self.results: list[T] = []
        self._rest = rest
        self._call: Coroutine[Any, Any, T] | None = None
        self._failure: BaseException | None = None
        self._is_over = False

    def __call__(self) -> Awaitable[T]:
        if self._call is not None or self._is_over:
            self._failure = UsageError(f"{self.caller} may call proceed() only once, before it returns")
            raise self._failure
        self._call = self._run()
        return self._call

    async def _run(self) -> T:
        try:
            self.results.append(await self._rest())
        except BaseException as error:
            self._failure = self._failure or error
            raise
        return self.results[0]

    def __enter__(self) -> _Proceed[T]:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._is_over = True
        if self._call is not None and not getattr(self._call, "cr_suspended", False):
            self._call.close()
        if error is None and self._failure is not None:
            raise self._failure
        if error is None and self._call is not None and not self.results:
            raise UsageError(f"{self.caller} called proceed() and did not await it")
