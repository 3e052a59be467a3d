"""Turns tokens that are ready into firings or armed nodes, and counts the work that is left."""

from collections.abc import Sequence

from stateflows_es.behaviors.activities.causes import Cause
from stateflows_es.behaviors.activities.graph import Node
from stateflows_es.behaviors.activities.kinds import Token
from stateflows_es.behaviors.activities.marking import Arrival, Firing, Frame, Parcel, Phase, derive, id_for, tokens_of
from stateflows_es.behaviors.activities.scheduler import Scheduler
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.events import Event


class Agenda:
    def __init__(self, turn: Turn, scheduler: Scheduler, is_live: bool) -> None:
        self._turn = turn
        self._scheduler = scheduler
        self.is_live = is_live
        self.armings = 0
        self.batches: dict[Cause, None] = {}
        """Those that have work left."""
        self.batch_bytes = 0

    def add(self, node: Node, frame: Frame, phase: Phase, id: str, tokens: Sequence[Token], cause: Cause) -> Firing:
        firing = Firing(node, frame, phase, id, tokens, cause)
        frame.firings[firing] = None
        for each in frame.outwards():
            each.work += 1
        cause.firings += 1
        self._note(cause)
        self._scheduler.add(firing)
        return firing

    def remove(self, firing: Firing) -> None:
        """Once it has left its frames, and all that follows from that has been added."""
        cause = firing.cause
        cause.firings -= 1
        self._note(cause)
        if not cause.firings and cause.done is not None:
            cause.done.set()

    def hold(self, arrival: Arrival) -> Arrival:
        """While it waits, its batch keeps its slot."""
        if arrival.cause is not None:
            arrival.cause.arrivals += 1
            self._note(arrival.cause)
        return arrival

    def release(self, arrival: Arrival) -> None:
        if arrival.cause is not None:
            arrival.cause.arrivals -= 1
            self._note(arrival.cause)

    def cause_of(self, parcels: Sequence[Parcel], cause: Cause) -> Cause:
        """Work that takes any streamed token is streamed. Regular events never overlap, so any other's token is."""
        if self.is_live and not cause.is_streamed and any(parcel.cause is not cause for parcel in parcels):
            return cause.twin
        return cause

    def adopt(self, cause: Cause) -> Cause:
        """For work that no event waits for while there is a stream."""
        return cause.twin if self.is_live else cause

    def fire(self, node: Node, frame: Frame, cause: Cause) -> None:
        parcels = frame.take(node)
        cause = self.adopt(cause) if node.kind == "store" else self.cause_of(parcels, cause)
        self.add(node, frame, "run", id_for(node, parcels), tokens_of(parcels), cause)

    def arm(self, node: Node, frame: Frame, cause: Cause, id: str) -> None:
        if node in frame.armed:
            return
        self.armings += 1
        frame.armed[node] = self.armings
        if node.kind == "time":
            self.add(node, frame, "arm", derive(node.name, "arm", id), (), cause)
        elif isinstance(cause.on_offer, node.types) and node not in cause.fired:
            self.trigger(node, frame, cause)

    def disarm(self, node: Node, frame: Frame) -> None:
        arming = frame.armed.pop(node)
        if node.kind == "time":
            self._turn.cancel_timers({str(arming)})

    def trigger(self, node: Node, frame: Frame, cause: Cause) -> None:
        """Fires an armed node on the cause's event. The firing is the event's own, so that it can respond and fail."""
        assert node.kind == "accept" or node.trigger is not None
        # Once for each event, or a loop through an accept node would never end.
        cause.fired.add(node)
        if node.incoming or (node.trigger is not None and not node.trigger.recurs):
            self.disarm(node, frame)
        parcels = frame.take(node)
        id = derive(node.name, frame.id, cause.turn.derive("event"))
        firing = self.add(node, frame, "run", id, tokens_of(parcels), cause)
        firing.event, firing.heir = cause.turn.trigger, self.cause_of(parcels, cause)

    def _note(self, cause: Cause) -> None:
        if size := cause.source.size:
            if cause.firings or cause.arrivals:
                if cause not in self.batches:
                    self.batches[cause] = None
                    self.batch_bytes += size
            elif cause in self.batches:
                del self.batches[cause]
                self.batch_bytes -= size


def armed_for(top: Frame, event: Event) -> tuple[Node, Frame] | None:
    """The deepest accept node that takes the event, and of those the earliest armed."""
    found = [
        (-len(list(node.scopes())), arming, node, frame)
        for frame in top.walk()
        for node, arming in frame.armed.items()
        if node.kind == "accept" and isinstance(event, node.types)
    ]
    return min(found, key=lambda each: each[:2])[2:] if found else None
