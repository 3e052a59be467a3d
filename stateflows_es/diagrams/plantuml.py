"""Writes a picture as a PlantUML state diagram."""

from collections.abc import Iterator

from stateflows_es.diagrams.picture import Arrow, Box, Picture
from stateflows_es.diagrams.text import escaped

_SYMBOLS = {
    "choice": "choice",
    "junction": "start",
    "fork": "fork",
    "join": "join",
    "history": "history",
    "deep history": "history*",
}


def to_plantuml(picture: Picture) -> str:
    head = ["@startuml", "hide empty description", f"title {_text(picture.title)}"]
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
    stroke = "[dashed]" if box.kind == "region" else "[bold]" if box.is_active else ""
    border = f" ##{stroke}{'b45309' if box.is_active else ''}" if stroke else ""
    title = f'state "{_text(box.name) or " "}" as {box.id}{fill}{border}'
    if box.boxes:
        yield f"{title} {{"
        yield from (f"  {line}" for line in _inside(box))
        yield "}"
    else:
        yield title
    yield from (f"{box.id} : {_text(line)}" for line in box.lines)
    if box.kind == "final":
        yield f"{box.id} --> [*]"


def _arrow(arrow: Arrow) -> str:
    return f"{arrow.source} --> {arrow.target}" + (f" : {_text(*arrow.label)}" if arrow.label else "")


def _text(*lines: str) -> str:
    return r"\n".join(escaped(line, lambda code: f"<U+{code:04X}>") for line in lines)
