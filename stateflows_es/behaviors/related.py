"""The names of related entities (EN-25)."""

from typing import Any
from urllib.parse import unquote

from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.errors import UsageError
from stateflows_es.model.keys import Target, class_key, class_of, relative_of


def related_name(parent: str, entity: str) -> str:
    return f"{parent}.entity.{entity}"


def is_related(key: str) -> bool:
    kind, _, name = class_of(key).partition("/")
    return kind == "Entity" and related_name("", "") in name


def entity_of(turn: Turn, related: Any, of: str) -> Target[Any]:
    if getattr(related, "kind", None) != "Entity":
        raise UsageError(f"entity() takes an Entity, not {related!r}")
    if of not in ("self", "parent", "root"):
        raise UsageError(f'of= takes "self", "parent" or "root", not {of!r}')
    key = turn.envelope.key
    classes = class_of(key), *turn.lineage
    found = classes[1:2] if of == "parent" else classes[-1:] if of == "root" else classes
    holder = unquote(found[0].partition("/")[2]) if found else "no-parent"
    return Target(relative_of(key, class_key(related.kind, related_name(holder, related._own_name))))
