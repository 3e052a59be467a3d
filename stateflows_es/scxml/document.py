"""Reads an SCXML file into elements that know their line, and refuses all that is not structural."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

NAMESPACE = "http://www.w3.org/2005/07/scxml"
MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 100
# The file's size alone would allow a million elements, each of which takes kilobytes.
MAX_ELEMENTS = 20_000

_ACTIONS = "raise send"
# Each element's attributes, and its children. `datamodel`, `binding` and a send's `id` change nothing without data.
_GRAMMAR = {
    "scxml": ("initial name version datamodel binding", "state parallel final"),
    "state": ("id initial", "state parallel final history initial transition onentry onexit"),
    "parallel": ("id", "state parallel history transition onentry onexit"),
    "final": ("id", "onentry onexit"),
    "history": ("id type", "transition"),
    "initial": ("", "transition"),
    "transition": ("event target type", _ACTIONS),
    "onentry": ("", _ACTIONS),
    "onexit": ("", _ACTIONS),
    "raise": ("event", ""),
    "send": ("event delay target id", ""),
}

Problems = list[tuple[int, str]]
"""Each after its line."""


@dataclass(eq=False)
class Element:
    tag: str
    attributes: dict[str, str]
    line: int
    children: list[Element] = field(default_factory=list)

    def all(self, *tags: str) -> list[Element]:
        return [child for child in self.children if child.tag in tags]

    def words(self, attribute: str) -> list[str]:
        return list(dict.fromkeys(self.attributes.get(attribute, "").split()))


class _Unreadable(Exception):
    """There is no point in reading on."""


def read(path: Path, problems: Problems) -> Element | None:
    """The root, without the elements that were refused. None if the file cannot be read to its end."""
    parser = expat.ParserCreate(namespace_separator=" ")
    reader = _Reader(parser, problems)
    parser.StartElementHandler, parser.EndElementHandler = reader.start, reader.end
    parser.StartDoctypeDeclHandler = _refuse_doctype
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise _Unreadable(f"the file is larger than {MAX_BYTES // 1024 // 1024} MiB")
        parser.Parse(content, True)
    except OSError as error:
        problems.append((0, f"the file cannot be read: {error.strerror}"))
    except expat.ExpatError as error:
        problems.append((error.lineno, f"this is not well-formed XML: {expat.ErrorString(error.code)}"))
    except (_Unreadable, LookupError, ValueError) as error:  # the last two: an encoding that expat lacks
        problems.append((parser.CurrentLineNumber, str(error)))
    else:
        return reader.root
    return None


def _refuse_doctype(*declaration: object) -> None:
    raise _Unreadable("<!DOCTYPE> is not supported, nor are entities")


class _Reader:
    def __init__(self, parser: expat.XMLParserType, problems: Problems) -> None:
        self._parser = parser
        self._problems = problems
        self._open: list[Element | None] = []
        """None for a refused element, and for all inside it."""
        self._elements = 0
        self.root: Element | None = None

    def start(self, name: str, attributes: dict[str, str]) -> None:
        namespace, _, tag = name.rpartition(" ")
        element = Element(tag, attributes, self._parser.CurrentLineNumber)
        is_ours = namespace in ("", NAMESPACE)
        self._elements += 1
        if self._elements > MAX_ELEMENTS:
            raise _Unreadable(f"the document has more than {MAX_ELEMENTS:,} elements")
        if len(self._open) >= MAX_DEPTH:
            raise _Unreadable(f"<{tag}> is nested more than {MAX_DEPTH} elements deep")
        if not self._open:
            if tag != "scxml" or not is_ours:
                raise _Unreadable(f"the root must be <scxml> in the namespace {NAMESPACE}, not <{name}>")
            self.root = element
        elif (parent := self._open[-1]) is None:
            return self._open.append(None)
        elif not is_ours or tag not in _GRAMMAR[parent.tag][1].split():
            origin = "" if is_ours else f" of {namespace}"
            fault = f"cannot be inside <{parent.tag}>" if is_ours and tag in _GRAMMAR else "is not supported"
            self._problems.append((element.line, f"<{tag}>{origin} {fault}"))
            return self._open.append(None)
        else:
            parent.children.append(element)
        for attribute in attributes:
            # Those of other namespaces, such as an editor's coordinates, mean nothing to SCXML.
            is_foreign = attribute.rpartition(" ")[0] not in ("", NAMESPACE)
            if not is_foreign and attribute not in _GRAMMAR[tag][0].split():
                self._problems.append((element.line, f"<{tag}>: the attribute {attribute} is not supported"))
        return self._open.append(element)

    def end(self, name: str) -> None:
        self._open.pop()
