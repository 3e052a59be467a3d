"""Runs the deferred events that are no longer deferred (SM-25)."""

from __future__ import annotations

import types
from collections.abc import Generator, Mapping
from typing import TYPE_CHECKING

from pydantic import ValidationError

from stateflows_es.behaviors import traced, upcasting
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.events import Event
from stateflows_es.model.outcome import Deferred
from stateflows_es.model.statuses import Lifecycle, Status
from stateflows_es.model.times import to_text
from stateflows_es.model.values import problems_of

if TYPE_CHECKING:
    from stateflows_es.behaviors.machines.run import Run

# Guarded deferrals can make a long queue's rescans quadratic, and other instances must not wait for that.
_CHECKS_BETWEEN_PAUSES = 1000


async def release(run: Run, event_types: Mapping[str, type[Event]]) -> None:
    """Each event that runs leaves the queue and none joins it, so this always ends."""
    turn = run.turn
    queue = []
    for deferred in turn.deferred:
        if deferred.expires and deferred.expires <= turn.now:
            turn.drop(deferred, Status.INVALID, f"the event expired at {to_text(deferred.expires)}, while deferred")
        else:
            queue.append(deferred)

    decoded: dict[int, Event | str] = {}
    # A rescan skips the head of the queue for as long as the same types are deferred without a guard.
    index = settled = checks = 0
    always_deferred = run.configuration.always_deferred
    while index < len(queue) and turn.lifecycle is Lifecycle.INITIALIZED:
        deferred = queue[index]
        if deferred.envelope.type in always_deferred:
            settled += index == settled
            index += 1
            continue
        if (checks := checks + 1) % _CHECKS_BETWEEN_PAUSES == 0:
            await turn.settle(_pause())
        if id(deferred) not in decoded:
            decoded[id(deferred)] = read_deferred(turn, deferred, event_types)
        event = decoded[id(deferred)]
        if isinstance(event, str):
            turn.drop(queue.pop(index), Status.INVALID, event)
            continue
        with turn.releasing(deferred, event):
            if await run.deferring_state(event):
                index += 1
                continue
            del queue[index]
            work = run.process(event)
            if await (work if turn.span is None else traced.run_released(turn, work)) is Status.NOT_CONSUMED:
                turn.drop(deferred, Status.NOT_CONSUMED, "no transition took the event once it was released")
        if not always_deferred <= run.configuration.always_deferred:
            settled = 0
        index, always_deferred = settled, run.configuration.always_deferred
    if len(queue) < len(turn.deferred):
        turn.deferred = tuple(queue)


@types.coroutine
def _pause() -> Generator[None, None, None]:
    yield


def read_deferred(turn: Turn, deferred: Deferred, event_types: Mapping[str, type[Event]]) -> Event | str:
    """The event, or why it can no longer be read: the code may have changed while it waited."""
    envelope = deferred.envelope
    chains = turn.app_hooks.upcasters.chains(envelope.type, event_types)
    if envelope.type not in event_types and not chains:
        return f"the machine no longer has the deferred event's type {envelope.type!r}"
    try:
        return upcasting.read(envelope.data, event_types.get(envelope.type), chains)
    except ValidationError as error:
        return f"the deferred event no longer fits its type: {problems_of(error)[0]}"
