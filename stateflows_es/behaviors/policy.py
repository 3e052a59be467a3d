"""The options that every kind of behavior has: its resource, what follows a failure, and how it begins and ends."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypedDict

from stateflows_es.behaviors.resources import Resource, mistakes_in_resource
from stateflows_es.model.events import Event
from stateflows_es.model.times import from_timedelta


@dataclass(frozen=True, slots=True)
class Retry:
    """Runs a failed event up to `attempts` times in all, while the instance's later events wait.

    The first wait is `delay`, and each next one `factor` times as long, up to `max_delay`. Only the exceptions in
    `on` are retried.
    """

    attempts: int = 3
    delay: timedelta = timedelta(seconds=1)
    factor: float = 2
    max_delay: timedelta = timedelta(hours=1)
    on: type[BaseException] | tuple[type[BaseException], ...] = BaseException

    def _wait_after(self, attempts: int, error: BaseException | None) -> int | None:
        """Milliseconds, or None if that was the last attempt."""
        if attempts >= self.attempts or not isinstance(error, self.on):
            return None
        first = from_timedelta(self.delay)
        longest = max(first, from_timedelta(self.max_delay))
        try:
            return round(min(first * float(self.factor) ** (attempts - 1), longest))
        except OverflowError:
            return longest if first else 0

    def _mistakes(self) -> Iterator[str]:
        if type(self.attempts) is not int or self.attempts < 1:
            yield "Retry(attempts=) takes a whole number from 1 up"
        if not (_is_duration(self.delay) and _is_duration(self.max_delay)):
            yield "Retry(delay=, max_delay=) take a timedelta that is not negative"
        if not (isinstance(self.factor, int | float) and 1 <= self.factor <= 1000):
            yield "Retry(factor=) takes a number from 1 to 1000"
        kinds = self.on if isinstance(self.on, tuple) else (self.on,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
            yield "Retry(on=) takes an exception class, or a tuple of them"


class CommonOptions(TypedDict, total=False):
    retry: Retry | None
    on_failure: Literal["skip", "hold"]
    on_unhandled: Literal["ignore", "dead-letter"]
    resource: Resource | None


class PolicyOptions(CommonOptions, total=False):
    keep_finalized: timedelta | None
    reset_on_finalize: bool
    default_instance: bool | Event


@dataclass(frozen=True, slots=True)
class Policy:
    retry: Retry | None = None
    on_failure: Literal["skip", "hold"] = "skip"
    on_unhandled: Literal["ignore", "dead-letter"] = "ignore"
    keep_finalized: timedelta | None = None
    reset_on_finalize: bool = False
    default_instance: bool | Event = False
    resource: Resource | None = None
    stateless: bool = False
    """Only an action has this option."""

    def mistakes(self) -> Iterator[str]:
        if isinstance(self.retry, Retry):
            yield from self.retry._mistakes()
        elif self.retry is not None:
            yield f"retry= takes a Retry, such as Retry(attempts=5), not {self.retry!r}"
        yield from mistakes_in_resource(self.resource)
        if self.on_failure not in ("skip", "hold"):
            yield f'on_failure= takes "skip" or "hold", not {self.on_failure!r}'
        if self.on_unhandled not in ("ignore", "dead-letter"):
            yield f'on_unhandled= takes "ignore" or "dead-letter", not {self.on_unhandled!r}'
        if self.keep_finalized is not None and not _is_duration(self.keep_finalized):
            yield f"keep_finalized= takes a timedelta that is not negative, not {self.keep_finalized!r}"
        if self.keep_finalized is not None and self.reset_on_finalize:
            yield "keep_finalized= has nothing to keep with reset_on_finalize=True"
        if not isinstance(self.default_instance, bool | Event):
            yield f"default_instance= takes True, or an event to send, not {self.default_instance!r}"


def _is_duration(value: object) -> bool:
    return isinstance(value, timedelta) and value >= timedelta(0)
