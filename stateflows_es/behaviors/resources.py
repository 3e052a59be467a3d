"""A limit on how many turns a worker runs at once."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta

from stateflows_es.model.topics import PREFIX_RULE, is_prefix


@dataclass(frozen=True, slots=True)
class Resource:
    """A worker process runs at most `concurrency` turns of the behaviors that use it; 0 is one for each CPU.

    Other events wait. A sender that awaits its reply is told `Overloaded` instead if `max_waiting` instances wait
    already, or once its event has waited for `max_wait`.
    """

    name: str
    _: KW_ONLY
    concurrency: int | None = None
    max_waiting: int | None = None
    max_wait: timedelta | None = None

    def _mistakes(self) -> Iterator[str]:
        if not (isinstance(self.name, str) and is_prefix(self.name)):
            yield f"a resource's name must be {PREFIX_RULE}, not {self.name!r}"
        if self.concurrency is not None and type(self.concurrency) is not int:
            yield "Resource(concurrency=) takes a whole number"
        if self.max_waiting is not None and (type(self.max_waiting) is not int or self.max_waiting < 0):
            yield "Resource(max_waiting=) takes a whole number from 0 up"
        if self.max_wait is not None and not (isinstance(self.max_wait, timedelta) and self.max_wait >= timedelta(0)):
            yield "Resource(max_wait=) takes a timedelta that is not negative"
        if self.concurrency is None and (self.max_waiting is not None or self.max_wait is not None):
            yield f"nothing waits for the resource {self.name} unless it has concurrency="


UNLIMITED = Resource("default")


def mistakes_in_resource(given: object) -> Iterator[str]:
    if isinstance(given, Resource):
        yield from given._mistakes()
    elif given is not None:
        yield f'resource= takes a Resource, such as Resource("database", concurrency=10), not {given!r}'
