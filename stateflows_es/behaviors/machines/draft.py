"""What the parts of one machine share while it is being written."""

from typing import Any, TypeVar

from stateflows_es.behaviors.behavior import calling_site
from stateflows_es.model.errors import DefinitionError

T = TypeVar("T")


class Draft:
    def __init__(self) -> None:
        self.closed = False
        """Once an `App` has the machine, it takes no more changes."""
        self.mistakes: list[tuple[str, str]] = []
        """Those that leave no trace in the blueprint, each after its file and line."""
        self.copies: dict[int, tuple[Any, Any]] = {}
        """Each vertex of the machines that this one extends, with its copy here, by the original's `id`."""

    def check(self) -> None:
        if self.closed:
            raise DefinitionError(f"{calling_site()}: the machine is already part of an App; define it first")

    def append(self, parts: list[Any], part: T) -> T:
        self.check()
        parts.append(part)
        return part

    def report(self, mistake: str) -> None:
        self.append(self.mistakes, (calling_site(), mistake))

    def own(self, vertex: T) -> T:
        """This machine's copy of an inherited vertex. Anything else is returned as it is."""
        copy: T = self.copies.get(id(vertex), (vertex, vertex))[1]
        return copy
