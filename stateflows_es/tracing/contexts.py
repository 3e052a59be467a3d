"""W3C trace contexts as attributes, and coroutines that keep their own current span."""

from collections.abc import Callable, Coroutine, Generator, Mapping
from typing import Any, TypeVar, cast

from opentelemetry.context import Context, attach, detach, get_current
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

T = TypeVar("T")

# The wire format is W3C's, whichever propagators the process has chosen for HTTP.
_W3C = TraceContextTextMapPropagator()


def read_context(attributes: Mapping[str, str]) -> Context:
    """Empty unless they have a valid one."""
    return _W3C.extract(attributes, Context())


def write_context(context: Context | None = None) -> dict[str, str]:
    """The current one by default. Empty if it has no span."""
    attributes: dict[str, str] = {}
    _W3C.inject(attributes, context)
    return attributes


class Within(Coroutine[Any, Any, T]):
    """Has the context current for each step of the work, and never between two.

    `with` could not do that: a turn's first step runs in its partition's task, and the rest in one of its own.
    """

    def __init__(
        self, context: Context, work: Coroutine[Any, Any, T], on_resume: Callable[[], None] | None = None
    ) -> None:
        self._context = context
        self._work = work
        self._on_resume = on_resume
        self._has_begun = False

    def send(self, value: Any = None) -> Any:
        return self._step(self._work.send, value)

    __next__ = send

    def throw(self, *error: Any) -> Any:
        return self._step(self._work.throw, *error)

    def close(self) -> None:
        self._on_resume = None
        self._step(self._work.close)

    def __await__(self) -> Generator[Any, Any, T]:
        return cast("Generator[Any, Any, T]", self)

    def _step(self, resume: Callable[..., Any], *arguments: Any) -> Any:
        if self._has_begun and self._on_resume is not None:
            self._on_resume()
            self._on_resume = None
        self._has_begun = True
        token = attach(self._context)
        try:
            return resume(*arguments)
        finally:
            self._context = get_current()  # The user's code may have a span of its own open.
            detach(token)
