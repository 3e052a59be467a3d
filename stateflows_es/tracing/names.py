"""What spans are called and tagged (B-56, EN-29)."""

from typing import NamedTuple

from stateflows_es.behaviors.hooks import Step
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.keys import Key

_LONGEST = 256

# By the kind of step: the tag for its name, and the span's name. The kinds that are missing have no span.
_LIFE = {"initializer": ("", "Initialization"), "finalizer": ("", "Finalization")}
_STEPS = {
    "StateMachine": _LIFE
    | {
        "entry": ("State", "State '{}' entry"),
        "exit": ("State", "State '{}' exit"),
        "init": ("State", "State '{}' initialization"),
        "finalize": ("State", "State '{}' finalization"),
        "deferral": ("State", "State '{}' deferral"),
        "guard": ("Transition", "Transition '{}' guard"),
        "effect": ("Transition", "Transition '{}' effect"),
    },
    "Activity": _LIFE
    | {
        "node": ("Node", "Node '{}'"),
        "init": ("Node", "Node '{}' initialization"),
        "finalize": ("Node", "Node '{}' finalization"),
        "flow": ("Flow", "Flow '{}'"),
    },
    "Entity": {
        "mutation": ("Mutation", "Mutation '{}'"),
        "computed": ("Field", "Computed field '{}'"),
        "projection": ("Projection", "Projection '{}'"),
    },
    "Action": _LIFE,
}
# These show the way that a machine has taken, even where they run nothing.
_ALWAYS_SHOWN = ("entry", "exit", "effect")


class Label(NamedTuple):
    name: str
    tags: dict[str, str]


class Names:
    """For one event. Whatever a sender has chosen is cut short."""

    def __init__(self, event: Envelope) -> None:
        _, kind, name, instance = Key.parse(event.key)
        event_type = event.type[:_LONGEST]
        self._steps = _STEPS[kind]
        self._id = {f"{kind}Id": event.key}
        self.of_event = Label(
            f"{kind} '{name}:{instance[:_LONGEST] or '<default>'}' processing '{event_type}'",
            self._id | {"Event": event_type, "EventId": event.event_id[:_LONGEST]},
        )

    def of_step(self, step: Step) -> Label | None:
        if step.kind not in self._steps or not (step._has_code or step.kind in _ALWAYS_SHOWN):
            return None
        tag, pattern = self._steps[step.kind]
        return Label(pattern.format(step.name), self._id | ({tag: step.name} if tag else {}))
