"""Whether a new Avro schema can read all that an old one wrote, by the specification's rules of resolution."""

from collections.abc import Iterator

from stateflows_es.wire.avro_types import Type

_PROMOTIONS = {
    "int": ("long", "float", "double"),
    "long": ("float", "double"),
    "float": ("double",),
    "string": ("bytes",),
    "bytes": ("string",),
}


def avro_changes(old: Type, new: Type, name: str) -> list[str]:
    """A sentence for each thing that `new` cannot read. Fields go by their paths from `name`.

    A changed logical type counts too. The specification lets it pass, and the value would be another.
    """
    return list(dict.fromkeys(_changes(old, new, name, set())))


def _changes(old: Type, new: Type, path: str, seen: set[tuple[Type, Type]]) -> Iterator[str]:
    for written in old.branches:
        same = [read for read in new.branches if (read.kind, read.short_name) == (written.kind, written.short_name)]
        promoted = [read for read in new.branches if read.kind in _PROMOTIONS.get(written.kind, ())]
        read = next(iter(same + promoted), None)
        if read is None or (read.logical, read.scale, read.size) != (written.logical, written.scale, written.size):
            now = " or ".join(map(_in_words, new.branches))
            yield f"{path} {'could be' if old.kind == 'union' else 'was'} {_in_words(written)} and is now {now}"
        elif (written, read) not in seen:
            seen.add((written, read))
            yield from _within(written, read, path, seen)


def _within(old: Type, new: Type, path: str, seen: set[tuple[Type, Type]]) -> Iterator[str]:
    if lost := [symbol for symbol in old.symbols if symbol not in new.symbols]:
        yield f"{path} has lost the symbol{'s' * (len(lost) > 1)} {', '.join(lost)}"
    if old.inner:
        yield from _changes(old.inner[0], new.inner[0], f"{path}[]", seen)
    for name, field in new.fields.items():
        place = f"{path}.{field.json_name or name}"
        if name in old.fields:
            yield from _changes(old.fields[name].type, field.type, place, seen)
        elif not field.has_default:
            yield f"{place} is new and has no default"


def _in_words(kind: Type) -> str:
    return f"the {kind.kind} {kind.short_name}" if kind.name else kind.logical or kind.kind
