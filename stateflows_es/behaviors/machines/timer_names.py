"""What a state's timers are called.

Pending timers are stored by name, so a name must keep its meaning when a deployment adds or removes another timer.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from stateflows_es.behaviors.machines.transitions import Transition
from stateflows_es.behaviors.timers import TimeTrigger


def by_name(transitions: Sequence[Transition]) -> list[tuple[str, TimeTrigger]]:
    """`after -> Cancelled` or `after / remind`. Namesakes add their value, and only then their position."""
    firsts = _first_of_each_timer(transitions)
    names = [f"{trigger.kind}{_deed(transition)}" for trigger, transition in firsts]
    totals = Counter(names)
    names = [
        name if totals[name] == 1 else f"{trigger.label}{_deed(transition)}"
        for name, (trigger, transition) in zip(names, firsts, strict=True)
    ]
    totals, seen = Counter(names), Counter[str]()
    named = []
    for name, (trigger, _) in zip(names, firsts, strict=True):
        seen[name] += 1
        # With the total in it, one more namesake makes the pending ones unknown, rather than shift them.
        named.append((name if (total := totals[name]) == 1 else f"{name} #{seen[name]} of {total}", trigger))
    return named


def find_timer(transitions: Sequence[Transition], wanted: str) -> TimeTrigger | None:
    """By its name, or by its kind and position: `after`, then `after#2` for another delay."""
    timers, seen = by_name(transitions), Counter[str]()
    for _, trigger in timers:
        seen[trigger.kind] += 1
        if wanted == (trigger.kind if seen[trigger.kind] == 1 else f"{trigger.kind}#{seen[trigger.kind]}"):
            return trigger
    return dict(timers).get(wanted)


def _first_of_each_timer(transitions: Sequence[Transition]) -> list[tuple[TimeTrigger, Transition]]:
    firsts: dict[TimeTrigger, Transition] = {}
    for transition in transitions:
        if isinstance(trigger := transition._trigger, TimeTrigger):
            firsts.setdefault(trigger, transition)
    return list(firsts.items())


def _deed(transition: Transition) -> str:
    if transition._targets:
        return f" -> {getattr(transition._targets[0], 'name', '')}"
    return next((f" / {name}" for name in map(_own_name, transition._effects[:1]) if name.isidentifier()), "")


def _own_name(handler: Any) -> str:
    return _own_name(handler.func) if isinstance(handler, partial) else str(getattr(handler, "__name__", ""))
