"""SCXML's executable content, as handlers."""

import math
import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from decimal import Decimal

from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.machines.handlers import Action
from stateflows_es.behaviors.machines.vertices import AnyState, AnyVertex
from stateflows_es.model.errors import excerpt
from stateflows_es.model.events import MAX_NAME_LENGTH
from stateflows_es.model.keys import Target
from stateflows_es.scxml.document import Element, Problems
from stateflows_es.scxml.signals import Signal

_DELAY = re.compile(r"(\d{1,15}(?:\.\d{1,15})?|\.\d{1,15})(ms|s|m|h|d)", re.ASCII)
_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_LONGEST_DELAY = 1000 * 365 * _MILLISECONDS["d"]


def actions_in(block: Element, problems: Problems) -> Iterator[Action[None]]:
    for element in block.children:
        try:
            yield _action(element)
        except ValueError as error:
            problems.append((element.line, f"<{element.tag}>: {error}"))


def announce_done(parent: AnyState) -> Action[None]:
    """The last entry action of a `<final>` in `parent`."""
    grandparent = parent._region._owner if parent._region._is_wrapper else None

    def raise_done(ctx: Context[None]) -> None:
        ctx.raise_event(Signal.model_construct(name=f"done.state.{parent.name}"))
        if grandparent is not None and _is_done(grandparent, ctx.states):
            ctx.raise_event(Signal.model_construct(name=f"done.state.{grandparent.name}"))

    return raise_done


def _is_done(state: AnyVertex, active: Sequence[str]) -> bool:
    if state._regions and state._regions[0]._is_wrapper:
        return all(_is_done(region._vertices[0], active) for region in state._regions)
    return bool(state._regions) and state._is_complete_in(active)


def _action(element: Element) -> Action[None]:
    names, target = element.attributes.get("event", "").split(), element.attributes.get("target")
    if len(names) != 1 or len(names[0]) > MAX_NAME_LENGTH:
        raise ValueError(f"event must be one name of up to {MAX_NAME_LENGTH} characters")
    signal, delay = Signal(names[0]), _delay(element.attributes.get("delay", "0s"))
    if target is not None and (target != "#_internal" or delay):
        raise ValueError(f"the target {excerpt(target)} is not supported; only #_internal is, without a delay")

    def act(ctx: Context[None], *_: object) -> None:
        if element.tag == "raise" or target:
            ctx.raise_event(signal)
        elif delay:
            ctx.schedule(Target(ctx.key), signal, after=delay)
        else:
            ctx.send(Target(ctx.key), signal)

    act.__name__ = act.__qualname__ = f"{element.tag} {signal.name}"
    return act


def _delay(text: str) -> timedelta:
    if match := _DELAY.fullmatch(text.strip()):
        milliseconds = math.ceil(Decimal(match[1]) * _MILLISECONDS[match[2]])
        if milliseconds <= _LONGEST_DELAY:
            return timedelta(milliseconds=milliseconds)
    raise ValueError(f"delay must be a number and ms, s, m, h or d, and at most 1000 years, not {excerpt(text)}")
