"""Escapes the characters of a label that a diagram tool could take for syntax or markup."""

import re
from collections.abc import Callable

# Letters and digits are safe. So are these signs, where they can start no markup of either tool.
_SAFE = r"""
    [^\W_] | [«»→,?]
    | (?<=\S)\ (?=\S)
    | (?<=[^\W_])[_./-](?=[^\W_])
    | (?<![^ ])/(?=\ ) | (?<![^ ])\[(?=[^\W_]{2}) | (?<=[^\W_])\](?![^ ])
    | (?<=[^\W_])\(\)(?![^ ])
"""
# Mermaid takes any line with "direction" and a space in it for a statement, and cuts short one with the others.
_KEYWORD = r"(?=direction\s|style|classDef)"
_CHARACTER = re.compile(rf"(?!{_KEYWORD})(?:{_SAFE})|(?P<unsafe>.)", re.VERBOSE | re.IGNORECASE)


def mermaid_text(*lines: str) -> str:
    return "<br>".join(_escaped(line, lambda code: f"#{code};") for line in lines)


def plantuml_text(*lines: str) -> str:
    return r"\n".join(_escaped(line, lambda code: f"<U+{code:04X}>") for line in lines)


def _escaped(text: str, escape: Callable[[int], str]) -> str:
    """Control characters are spelt out, as in `\\n`. `escape` gets the code of each character that is not safe."""
    printable = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return _CHARACTER.sub(lambda found: escape(ord(found[0])) if found["unsafe"] else found[0], printable)
