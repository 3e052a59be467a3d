"""Where vertices lie in relation to one another."""

from collections.abc import Sequence

from stateflows_es.behaviors.machines.vertices import AnyRegion, AnyVertex


def are_orthogonal(one: AnyVertex, other: AnyVertex) -> bool:
    """Whether they lie in sibling regions, and so can be active together."""
    for from_side, to_side in zip(one._path, other._path, strict=False):
        if from_side is not to_side:
            return from_side._region is not to_side._region
    return False


def uml_scope(source: AnyVertex, target: AnyVertex, is_external: bool) -> AnyRegion:
    """The region whose active state a transition exits (SM-14). Its ends are not orthogonal."""
    for from_side, to_side in zip(source._path, target._path, strict=False):
        if from_side is not to_side:
            return from_side._region
    outer, inner = sorted((source._path, target._path), key=len)
    if is_external or len(outer) == len(inner):
        return outer[-1]._region
    return inner[len(outer)]._region


def scxml_scope(source: AnyVertex, others: Sequence[AnyVertex], is_external: bool) -> AnyRegion:
    """What the W3C calls a transition's domain."""
    around = [vertex._region for vertex in reversed(source._path)]
    regions = around if is_external else source._regions + around
    return next(region for region in regions if not region._is_wrapper and all(map(region._holds, others)))


def selection_order(vertex: AnyVertex) -> int:
    """A key for sorting what is in document order: deepest first (SM-11)."""
    return -len(vertex._ancestors)
