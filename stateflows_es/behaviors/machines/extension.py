"""Copies a machine into one that extends it, so that nothing done to the extension reaches its base (SM-35)."""

from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

from stateflows_es.behaviors.machines.blueprint import Blueprint
from stateflows_es.behaviors.machines.draft import Draft
from stateflows_es.behaviors.machines.vertices import AnyRegion, AnyState, State

T = TypeVar("T")


def copy_of(base: Blueprint, draft: Draft) -> Blueprint:
    root = _copy_region(base.root, None, draft)
    older = base.root._draft
    draft.copies |= {key: (original, draft.own(between)) for key, (original, between) in older.copies.items()}
    draft.mistakes += older.mistakes
    vertices = list(root._walk())
    for vertex in vertices:
        vertex._transitions = [_with_own_lists(transition) for transition in vertex._transitions]
        for transition in vertex._transitions:
            transition._source, transition._targets = vertex, tuple(map(draft.own, transition._targets))
    for region in (root, *(region for vertex in vertices for region in vertex._regions)):
        if initial := region._initial_transition:
            region._initial_transition = replace(initial, targets=tuple(map(draft.own, initial.targets)))
    initializers = [replace(initializer, is_inherited=True) for initializer in base.initializers]
    return replace(_with_own_lists(base), root=root, initializers=initializers)


def _copy_region(original: AnyRegion, owner: AnyState | None, draft: Draft) -> AnyRegion:
    region = copy(original)
    region._owner, region._draft, region._vertices = owner, draft, []
    for inherited in original._vertices:
        vertex = _with_own_lists(inherited)
        vertex._region, vertex._draft = region, draft
        vertex._ancestors = () if owner is None else (*owner._ancestors, owner)
        if isinstance(vertex, State):
            vertex._regions = [_copy_region(inner, vertex, draft) for inner in inherited._regions]
        region._vertices.append(vertex)
        draft.copies[id(inherited)] = inherited, vertex
    return region


def _with_own_lists(original: T) -> T:
    twin: Any = copy(original)
    vars(twin).update({name: value.copy() for name, value in vars(original).items() if isinstance(value, list)})
    result: T = twin
    return result
