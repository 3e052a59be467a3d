"""The ACLs of each role, from `topology/acls.toml`."""

import re
import shlex
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from itertools import product
from typing import Any, NamedTuple

from stateflows_es.model.topics import Topic

_KINDS = {
    "topics": ("topic", "literal"),
    "groups": ("group", "literal"),
    "transactional_ids": ("transactional-id", "literal"),
    "transactional_id_prefixes": ("transactional-id", "prefixed"),
}


class Acl(NamedTuple):
    """In the words of `kafka-acls.sh`."""

    resource: str
    pattern: str
    name: str
    operations: tuple[str, ...]


@cache
def _definitions() -> Mapping[str, Any]:
    return tomllib.loads((files("stateflows_es._topology") / "acls.toml").read_text())


def role_names() -> list[str]:
    return [name for name in _definitions() if not name.startswith("_")]


def placeholders_of(roles: Iterable[str]) -> set[str]:
    return {name for *_, template, _ in _templates(roles) for name in _placeholders_in(template)}


def acls_of(roles: Iterable[str], prefix: str, **values: Sequence[str]) -> list[Acl]:
    """`values` are those of the other names in braces."""
    values |= {"prefix": [prefix], "topic": list(Topic)}
    granted: defaultdict[tuple[str, str, str], set[str]] = defaultdict(set)
    for resource, pattern, template, operations in _templates(roles):
        names = _placeholders_in(template)
        for chosen in product(*(values.get(name, ()) for name in names)):
            granted[resource, pattern, template.format_map(dict(zip(names, chosen, strict=True)))] |= {*operations}
    return [Acl(*place, _without_implied(operations)) for place, operations in sorted(granted.items())]


def prefixes_that_reach(prefix: str) -> list[str]:
    """Those of other apps whose patterns would also match this app's transactional ids."""
    patterns = [acl.name for acl in acls_of(role_names(), "") if acl.pattern == "prefixed"]
    return [prefix[:at] for at in range(1, len(prefix)) if prefix.startswith(tuple(patterns), at)]


def as_commands(acls: Iterable[Acl], principal: str, connection: Sequence[str]) -> Iterator[str]:
    """One for all the resources that get the same operations."""
    alike: defaultdict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for acl in acls:
        # Joined by =, since a name may begin with a dash.
        alike[acl.pattern, acl.operations].append(f"--{acl.resource}={acl.name}")
    for (pattern, operations), resources in alike.items():
        grant = f"--allow-principal={principal}", *(f"--operation={operation}" for operation in operations)
        yield shlex.join(
            ["kafka-acls.sh", *connection, "--add", *grant, f"--resource-pattern-type={pattern}", *resources]
        )


def _templates(roles: Iterable[str]) -> Iterator[Acl]:
    for role in (_definitions()[name] for name in roles):
        yield from _templates(role.get("includes", ()))
        for entry, (key, (resource, pattern)) in product(role["acls"], _KINDS.items()):
            yield from (Acl(resource, pattern, name, entry["operations"]) for name in entry.get(key, ()))


def _placeholders_in(template: str) -> list[str]:
    return re.findall(r"{(\w+)}", template)


def _without_implied(operations: set[str]) -> tuple[str, ...]:
    return tuple(sorted(operations - {"Describe"} if operations & {"Read", "Write"} else operations))
