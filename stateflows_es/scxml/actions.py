"""SCXML's executable content, as handlers."""

import math
import re
from collections.abc import Iterator
from decimal import Decimal

from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.machines.handlers import Action
from stateflows_es.model.errors import excerpt
from stateflows_es.model.events import MAX_NAME_LENGTH
from stateflows_es.scxml.document import Element, Problems
from stateflows_es.scxml.signals import Signal, timer_of

_DELAY = re.compile(r"(\d{1,15}(?:\.\d{1,15})?|\.\d{1,15})(ms|s|m|h|d)", re.ASCII)
_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_LONGEST_DELAY = 1000 * 365 * _MILLISECONDS["d"]


def actions_in(block: Element, problems: Problems) -> Iterator[Action[None]]:
    for element in block.children:
        try:
            yield _action(element)
        except ValueError as error:
            problems.append((element.line, f"<{element.tag}>: {error}"))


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
        else:
            # A timer of the instance, and of no state: it ends with the session, so it cannot start another.
            ctx._turn.arm("", timer_of(signal), ctx._turn.clock() + delay)

    act.__name__ = act.__qualname__ = f"{element.tag} {signal.name}"
    return act


def _delay(text: str) -> int:
    if match := _DELAY.fullmatch(text.strip()):
        milliseconds = math.ceil(Decimal(match[1]) * _MILLISECONDS[match[2]])
        if milliseconds <= _LONGEST_DELAY:
            return milliseconds
    raise ValueError(f"delay must be a number and ms, s, m, h or d, and at most 1000 years, not {excerpt(text)}")
