"""What a diagram shows, in terms that both formats share."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from stateflows_es.behaviors.activities.graph import Kind as NodeKind
from stateflows_es.behaviors.machines.vertices import Kind as VertexKind


@dataclass(frozen=True)
class Arrow:
    source: str
    target: str
    label: list[str]
    is_dashed: bool = False


@dataclass
class Box:
    id: str
    kind: VertexKind | NodeKind | Literal["deep history", "region", "end", "label"]
    name: str
    lines: list[str] = field(default_factory=list)
    is_active: bool = False
    boxes: list["Box"] = field(default_factory=list)
    starts: list[Arrow] = field(default_factory=list)
    """From the box's initial dot."""
    subject: str | None = None
    """The state or node that it stands for, as an instance's active states name it."""

    def walk(self) -> Iterator["Box"]:
        for box in self.boxes:
            yield box
            yield from box.walk()


@dataclass(frozen=True)
class Picture:
    title: str
    root: Box
    arrows: list[Arrow]
    is_activity: bool = False
