"""Writes a picture as a PlantUML state diagram. Its activity diagrams take nested blocks, not any graph."""

from collections.abc import Iterator

from stateflows_es.diagrams.parts import Arrow, Box, Picture
from stateflows_es.diagrams.text import plantuml_text

_SYMBOLS = {
    "choice": "choice",
    "junction": "start",
    "fork": "fork",
    "join": "join",
    "history": "history",
    "deep history": "history*",
    "initial": "start",
    "end": "end",
    "decision": "choice",
    "merge": "choice",
}


def to_plantuml(picture: Picture) -> str:
    head = ["@startuml", "hide empty description", f"title {plantuml_text(picture.title)}"]
    return "\n".join([*head, *_inside(picture.root), *map(_arrow, picture.arrows), "@enduml"])


def _inside(box: Box) -> Iterator[str]:
    # A state belongs to the first block that mentions it, so arrows come after the states.
    for inner in box.boxes:
        yield from _box(inner)
    yield from map(_arrow, box.starts)


def _box(box: Box) -> Iterator[str]:
    if box.kind in _SYMBOLS:
        yield f"state {box.id} <<{_SYMBOLS[box.kind]}>>"
        return
    fill = " #ffe08a" if box.is_active and not box.boxes else ""
    stroke = "[dashed]" if box.kind in ("region", "label") else "[bold]" if box.is_active else ""
    border = f" ##{stroke}{'b45309' if box.is_active else ''}" if stroke else ""
    title = f'state "{plantuml_text(box.name) or " "}" as {box.id}{fill}{border}'
    if box.boxes:
        yield f"{title} {{"
        yield from (f"  {line}" for line in _inside(box))
        yield "}"
    else:
        yield title
    yield from (f"{box.id} : {plantuml_text(line)}" for line in box.lines)
    if box.kind == "final":
        yield f"{box.id} --> [*]"


def _arrow(arrow: Arrow) -> str:
    line = "-[dashed]->" if arrow.is_dashed else "-->"
    return f"{arrow.source} {line} {arrow.target}" + (f" : {plantuml_text(*arrow.label)}" if arrow.label else "")
