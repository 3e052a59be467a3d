"""The events of an SCXML machine, and the descriptors that match them."""

from pydantic import Field

from stateflows_es.behaviors.machines.transitions import Pattern
from stateflows_es.model.events import MAX_NAME_LENGTH, Event

_SEND = "<send> "


class Signal(Event):
    """An SCXML event. On the wire its type is `Signal`, and its data `{"name": "door.open"}`."""

    name: str = Field(min_length=1, max_length=MAX_NAME_LENGTH)

    def __init__(self, name: str) -> None:
        super().__init__(**{"name": name})  # noqa: PIE804 (the base's typed signature has no fields)

    # Else pydantic would pass a sender's JSON to it, and a missing name would be a TypeError rather than invalid.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]


def done_signal(state: str) -> Signal:
    return Signal.model_construct(name=f"done.state.{state}")


def timer_of(signal: Signal) -> str:
    return f"{_SEND}{signal.name}"


def sent_signal(timer: str) -> Signal | None:
    return Signal.model_construct(name=timer.removeprefix(_SEND)) if timer.startswith(_SEND) else None


def pattern_of(descriptors: list[str]) -> Pattern:
    """`door`, `door.` and `door.*` all match `door` and `door.open`, but not `doorbell`. `*` matches everything."""
    stems = ("" if descriptor == "*" else descriptor.removesuffix(".*").removesuffix(".") for descriptor in descriptors)
    prefixes = tuple(stem and f"{stem}." for stem in stems)
    return Pattern(" ".join(descriptors), lambda signal: f"{signal.name}.".startswith(prefixes))
