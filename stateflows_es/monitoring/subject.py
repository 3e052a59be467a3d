"""What a service tells of itself. These are called on threads other than the service's own."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from prometheus_client import Metric


class Verdict(NamedTuple):
    is_good: bool
    details: dict[str, Any]
    """The body of the answer, as JSON."""


class Subject(Protocol):
    def health(self) -> Verdict: ...

    def readiness(self) -> Verdict: ...

    def collect(self) -> "Iterable[Metric]": ...
