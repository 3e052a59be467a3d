"""A machine's embedded behaviors: where it has them, and the classes that they become."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from stateflows_es.behaviors.behavior import Behavior
from stateflows_es.behaviors.policy import Policy

if TYPE_CHECKING:
    from stateflows_es.behaviors.machines.blueprint import Blueprint

DELEGATE_KINDS = ("Action", "Activity")
CHILD_KINDS = ("StateMachine", *DELEGATE_KINDS)


@dataclass(frozen=True)
class Child:
    """What a state hosts. Before validation, `behavior` and `start` may be anything."""

    behavior: Behavior
    start: Any
    site: str


def is_delegate(handler: object) -> bool:
    """Whether it is a behavior in the place of a guard, an effect, or an entry or exit action."""
    return isinstance(handler, Behavior) and handler.kind in DELEGATE_KINDS


def child_name(host: str, state: str) -> str:
    return f"{host}.{state}"


def delegate_name(host: str, delegate: Behavior) -> str:
    return f"{host}~{delegate.name}"


def place_child(host: Behavior, state: str, child: Behavior) -> Behavior:
    """It loses no event that its host would keep."""
    placed, own = child._within(host, child_name(host.name, state)), _kept_like(host, child._policy)
    unhandled = host._policy.on_unhandled if own.on_unhandled == "ignore" else own.on_unhandled
    placed._policy = replace(own, on_unhandled=unhandled, default_instance=False, stateless=False)
    return placed


def place_delegate(host: Behavior, delegate: Behavior) -> Behavior:
    """Each run starts afresh, so an action has nothing to store. An activity may have to wait."""
    placed = delegate._within(host, delegate_name(host.name, delegate))
    placed._policy = replace(_kept_like(host, placed._policy), default_instance=False)
    if delegate.kind == "Action":
        placed._policy = replace(placed._policy, stateless=True, keep_finalized=None, reset_on_finalize=False)
    return placed


def _kept_like(host: Behavior, own: Policy) -> Policy:
    """It is not kept for ever if its host is not."""
    if own.keep_finalized is not None or own.reset_on_finalize:
        return own
    return replace(own, keep_finalized=host._policy.keep_finalized, reset_on_finalize=host._policy.reset_on_finalize)


def delegates_of(machine: Blueprint) -> Iterator[Behavior]:
    """Each once, however often it is used."""
    lists = [handlers for state in machine.states() for handlers in (state._entry_actions, state._exit_actions)]
    lists += [each for vertex in machine.root._walk() for t in vertex._transitions for each in (t._guards, t._effects)]
    yield from dict.fromkeys(handler for handlers in lists for handler in handlers if is_delegate(handler))
