"""Writes the picture of an activity as a Mermaid flowchart. A state diagram has too few shapes, and no dashes."""

from collections.abc import Iterator

from stateflows_es.diagrams.parts import Arrow, Box, Picture
from stateflows_es.diagrams.text import mermaid_text

_SYMBOLS = {
    "initial": "f-circ",
    "end": "fr-circ",
    "decision": "diam",
    "merge": "diam",
    "fork": "fork",
    "join": "fork",
}
_SHAPES = {
    "action": "rounded",
    "input": "lean-r",
    "output": "lean-l",
    "store": "cyl",
    "send": "delay",
    "publish": "doc",
    "accept": "odd",
    "time": "hex",
    "label": "text",
}


def flowchart(picture: Picture) -> Iterator[str]:
    yield from _inside(picture.root)
    yield from map(_arrow, picture.arrows)


def _inside(box: Box) -> Iterator[str]:
    for inner in box.boxes:
        yield from _box(inner)


def _box(box: Box) -> Iterator[str]:
    if box.kind in _SYMBOLS:
        yield f'{box.id}@{{ shape: {_SYMBOLS[box.kind]}, label: " " }}'
    elif box.boxes:
        yield f'subgraph {box.id} ["{mermaid_text(box.name)}"]'
        # A title of several lines would lie over the nodes.
        details = [_shape(f"{box.id}a", "text", box.lines)] if box.lines else []
        yield from (f"    {line}" for line in (*details, *_inside(box)))
        yield "end"
    else:
        yield _shape(box.id, _SHAPES.get(box.kind, "rect"), [box.name, *box.lines])


def _shape(id: str, shape: str, lines: list[str]) -> str:
    return f'{id}["{_text(lines)}"]@{{ shape: {shape} }}'


def _arrow(arrow: Arrow) -> str:
    label = f'|"{_text(arrow.label)}"|' if arrow.label else ""
    return f"{arrow.source} {'-.->' if arrow.is_dashed else '-->'}{label} {arrow.target}"


def _text(lines: list[str]) -> str:
    # With <br> in a node's label, Mermaid 11 undoes the escapes before it looks for formulas and icons.
    return r"\n".join(map(mermaid_text, lines))
