"""Writes a picture as Mermaid: a machine's is a state diagram."""

from collections.abc import Iterator

from stateflows_es.diagrams.flowchart import flowchart
from stateflows_es.diagrams.parts import Arrow, Box, Picture
from stateflows_es.diagrams.text import mermaid_text

_SYMBOLS = {"choice": "choice", "junction": "choice", "fork": "fork", "join": "join"}
_HISTORIES = {"history": "H", "deep history": "H*"}
_STYLES = {
    "region": "stroke-dasharray:6 4",
    "actions": "fill:none,stroke:none",
    "enclosing": "stroke:#b45309,stroke-width:3px",
    "active": "fill:#ffe08a,stroke:#b45309,stroke-width:3px,color:#000",
}


def to_mermaid(picture: Picture) -> str:
    if picture.is_activity:
        head, lines = "flowchart TB", list(flowchart(picture))
    else:
        head, lines = "stateDiagram-v2", [*_inside(picture.root), *map(_arrow, picture.arrows)]
    # No title: it is the one place where Mermaid reads markup in spite of escapes.
    return "\n".join([head, *_indented([*lines, *_styles(list(picture.root.walk()))])])


def _inside(box: Box) -> Iterator[str]:
    # A state belongs to the last block that mentions it, so arrows to deeper states come before those.
    yield from map(_arrow, box.starts)
    for inner in box.boxes:
        yield from _box(inner)


def _box(box: Box) -> Iterator[str]:
    if box.kind in _SYMBOLS:
        yield f"state {box.id} <<{_SYMBOLS[box.kind]}>>"
        return
    title = f'state "{mermaid_text(_HISTORIES.get(box.kind, box.name))}" as {box.id}'
    if box.boxes:
        yield f"{title} {{"
        # A composite state cannot have a description.
        actions = [f'state "{mermaid_text(*box.lines)}" as {box.id}a'] if box.lines else []
        yield from _indented([*_inside(box), *actions])
        yield "}"
    else:
        yield title
        if box.lines:
            yield f"{box.id} : {mermaid_text(*box.lines)}"
    if box.kind == "final":
        yield f"{box.id} --> [*]"


def _arrow(arrow: Arrow) -> str:
    return f"{arrow.source} --> {arrow.target}" + (f" : {mermaid_text(*arrow.label)}" if arrow.label else "")


def _styles(boxes: list[Box]) -> Iterator[str]:
    members = {
        "region": [box.id for box in boxes if box.kind == "region"],
        "actions": [f"{box.id}a" for box in boxes if box.boxes and box.lines],
        "enclosing": [box.id for box in boxes if box.is_active and box.boxes],
        "active": [box.id for box in boxes if box.is_active and not box.boxes],
    }
    for name, ids in members.items():
        if ids:
            yield f"classDef {name} {_STYLES[name]}"
            yield f"class {','.join(ids)} {name}"


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
