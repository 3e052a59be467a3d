"""How scopes open, split into chunks, complete and close (AC-23 to AC-28). The root is a structured scope.

Nothing here runs a user's code. Each step that does is a firing, so a barrier can come between any two.
"""

from collections import deque
from collections.abc import Sequence

from stateflows_es.behaviors.activities.agenda import Agenda
from stateflows_es.behaviors.activities.causes import Cause
from stateflows_es.behaviors.activities.graph import CHUNKED, EVENT_NODES, SCOPES, Node
from stateflows_es.behaviors.activities.kinds import Token, fits
from stateflows_es.behaviors.activities.marking import (
    Arrival,
    Firing,
    Frame,
    Invocation,
    Parcel,
    derive,
    id_for,
    tokens_of,
)

# Chunks start a few at a time, behind the work of those before, so that only those which wait are ever open together.
_CHUNKS_PER_SPLIT = 32


class Scopes:
    def __init__(self, agenda: Agenda) -> None:
        self._agenda = agenda

    def try_node(self, node: Node, frame: Frame, cause: Cause, id: str) -> None:
        """AC-5, for a node of this frame."""
        if not frame.can_fire(node):
            return
        if node.kind in EVENT_NODES:
            self._agenda.arm(node, frame, cause, id)
        elif node.kind in SCOPES:
            parcels = frame.take(node)
            self.arrive(node, frame, id_for(node, parcels), tokens_of(parcels), self._agenda.cause_of(parcels, cause))
        else:
            self._agenda.fire(node, frame, cause)

    def arrive(self, node: Node, frame: Frame, id: str, tokens: Sequence[Token], cause: Cause) -> None:
        invocation = frame.invocations.get(node)
        if invocation is None:
            frame.invocations[node] = Invocation(node, frame, id)
            self._agenda.add(node, frame, "open", id, tokens, cause)
        elif invocation.stage == "open" and (node.interleaves or node.kind == "root"):
            self._feed(invocation, id, tokens, cause)
        else:
            invocation.waiting.append(self._agenda.hold(Arrival(id, tokens, None if _is_idle(invocation) else cause)))

    def note_end(self, firing: Firing) -> None:
        """Whatever follows is added before the firing stops counting, so no scope seems drained in between."""
        frame, cause = firing.frame, firing.cause
        invocation = frame.invocations.get(firing.node)
        if invocation is not None and firing.phase != "emit":
            if firing.phase == "split":
                self._split(invocation, cause)
            elif firing.phase == "open" and not firing.has_failed:
                self._open(invocation, firing)
            else:
                self._remove(invocation, cause)
        del frame.firings[firing]
        for each in frame.outwards():
            each.work -= 1
            if not each.work and each.invocation is not None:
                self._note_drained(each, each.invocation, cause)
        self._agenda.remove(firing)

    def complete(self, invocation: Invocation, cause: Cause, final: Firing | None = None) -> None:
        """Cancels all its work, but for `final` and what has reached its output pins. It closes once that has ended."""
        if invocation.stage != "open":
            return
        invocation.stage = "ending"
        frames = list(invocation.frames)
        self._drop_pending(invocation)
        for frame in frames:
            self._clear(frame, [f for f in frame.firings if f is not final and f.node.kind != "output"])
        for frame in frames:
            if not frame.work and frame in invocation.frames:
                self._note_drained(frame, invocation, cause)

    def close_at_once(self, node: Node, frame: Frame, id: str, cause: Cause) -> None:
        """As if it had been running, and had completed."""
        frame.invocations[node] = invocation = Invocation(node, frame, id)
        self._close(invocation, [], cause)

    def abandon(self, frame: Frame) -> None:
        """Cancels everything in a frame, and runs no hook."""
        self._clear(frame, list(frame.firings))

    def drop_work(self, frame: Frame) -> None:
        """Like `abandon`, but what is only waiting for an event stays."""
        busy = {firing.node for firing in frame.firings}
        busy.update(node for node, each in frame.invocations.items() if any(inner.work for inner in each.frames))
        for node in busy & frame.invocations.keys():
            self._discard(frame.invocations.pop(node))
        self._cancel(list(frame.firings))

    def give_up(self, cause: Cause, top: Frame) -> None:
        """Its firings will end without running, and its tokens that wait for a scope are dropped."""
        cause.is_given_up = True
        for invocation in (each for frame in top.walk() for each in frame.invocations.values()):
            for arrivals in invocation.pending, invocation.waiting:
                for arrival in [each for each in arrivals if each.cause is cause]:
                    arrivals.remove(arrival)
                    self._agenda.release(arrival)

    def _open(self, invocation: Invocation, firing: Firing) -> None:
        node, parent, cause = invocation.node, invocation.parent, firing.cause
        invocation.stage = "open"
        frame = None if node.kind in CHUNKED else self._start(Frame(invocation, firing.id), invocation, cause)
        self._feed(invocation, firing.id, firing.tokens, cause)
        while invocation.waiting and node.interleaves:
            arrival = invocation.waiting.popleft()
            self._feed(invocation, arrival.id, arrival.tokens, arrival.cause or self._agenda.adopt(cause))
            self._agenda.release(arrival)
        if frame is None:
            self._go_on_with_chunks(invocation, cause)
            return
        for flow in [flow for flow in parent.queues if node in flow.target.scopes()]:
            frame.queues[flow] = parent.queues.pop(flow)
            if flow.source.kind == "store":
                frame.queues[flow].renew(firing.id)
        for target in dict.fromkeys(flow.target for flow in frame.queues if flow.target.scope is node):
            self.try_node(target, frame, cause, firing.id)
        if not frame.work:
            self._note_drained(frame, invocation, cause)

    def _start(self, frame: Frame, invocation: Invocation, cause: Cause) -> Frame:
        invocation.frames[frame] = None
        for node in invocation.node.nodes:
            if node.kind == "initial":
                self._agenda.add(node, frame, "run", derive(node.name, frame.id), (), cause)
            elif node.kind in EVENT_NODES and not node.incoming:
                self._agenda.arm(node, frame, cause, frame.id)
        return frame

    def _feed(self, invocation: Invocation, id: str, tokens: Sequence[Token], cause: Cause) -> None:
        node = invocation.node
        if node.kind not in CHUNKED:
            self._feed_pins(node, next(iter(invocation.frames)), id, tokens, cause)
        elif selected := [token for token in tokens if fits(token.kind, node.types)]:
            others = [token for token in tokens if not fits(token.kind, node.types)]
            invocation.pending.append(self._agenda.hold(Arrival(id, selected, cause, others)))
            self._go_on_with_chunks(invocation, cause)

    def _feed_pins(self, scope: Node, frame: Frame, id: str, tokens: Sequence[Token], cause: Cause) -> None:
        for pin in scope.nodes:
            if pin.kind == "input" and (own := [token for token in tokens if fits(token.kind, pin.types)]):
                self._agenda.add(pin, frame, "run", derive(pin.name, id), own, cause)

    def _go_on_with_chunks(self, invocation: Invocation, cause: Cause) -> None:
        if invocation.is_splitting:
            return
        if invocation.pending and _has_room(invocation):
            invocation.is_splitting = True
            own = invocation.pending[0].cause or self._agenda.adopt(cause)
            self._agenda.add(invocation.node, invocation.parent, "split", invocation.id, (), own)
        elif not (invocation.pending or invocation.frames):
            invocation.output.sort(key=lambda each: each[0])
            self._close(invocation, [parcel for _, parcel in invocation.output], cause)
        elif _is_idle(invocation):
            self._rest(invocation)

    def _split(self, invocation: Invocation, cause: Cause) -> None:
        node, pending = invocation.node, invocation.pending
        for _ in range(_CHUNKS_PER_SPLIT):
            if not (pending and _has_room(invocation)):
                break
            arrival = pending[0]
            chunk = tuple(arrival.tokens[arrival.taken : arrival.taken + node.chunk_size])
            # Not by its position, which a race may have decided.
            id = derive(arrival.id, *sorted(token.id for token in chunk))
            frame = Frame(invocation, id, invocation.chunks, chunk)
            invocation.chunks += 1
            arrival.taken += len(chunk)
            own = arrival.cause or self._agenda.adopt(cause)
            self._feed_pins(node, self._start(frame, invocation, own), frame.id, (*chunk, *arrival.others), own)
            if arrival.taken == len(arrival.tokens):
                self._agenda.release(pending.popleft())
            if not frame.work:
                self._note_drained(frame, invocation, own)
        invocation.is_splitting = False
        self._go_on_with_chunks(invocation, cause)

    def _note_drained(self, frame: Frame, invocation: Invocation, cause: Cause) -> None:
        node = invocation.node
        if invocation.stage == "gone" or frame not in invocation.frames:
            return
        if node.kind in CHUNKED:
            if not frame.invocations:  # Or a scope inside it is waiting for an event.
                del invocation.frames[frame]
                invocation.output += [(frame.number, parcel) for parcel in frame.collected]
                _drop_tokens(frame)
            self._go_on_with_chunks(invocation, cause)
        elif invocation.stage == "ending" or not (node.stays or frame.armed or frame.invocations):
            del invocation.frames[frame]
            _drop_tokens(frame)
            self._close(invocation, frame.collected, cause)
        else:
            if parcels := frame.collected:
                frame.collected = []
                id, own = derive(invocation.id, id_for(node, parcels)), self._agenda.cause_of(parcels, cause)
                self._agenda.add(node, invocation.parent, "emit", id, tokens_of(parcels), own)
            self._rest(invocation)

    def _rest(self, invocation: Invocation) -> None:
        """Its arrivals may now wait for days, which must not stop the stream."""
        for arrival in (*invocation.pending, *invocation.waiting):
            self._agenda.release(arrival)
            arrival.cause = None

    def _close(self, invocation: Invocation, parcels: list[Parcel], cause: Cause) -> None:
        invocation.stage, invocation.output = "closing", []
        id = derive(invocation.id, "close", id_for(invocation.node, parcels))
        own = self._agenda.cause_of(parcels, cause)
        self._agenda.add(invocation.node, invocation.parent, "close", id, tokens_of(parcels), own)

    def _remove(self, invocation: Invocation, cause: Cause) -> None:
        node, parent = invocation.node, invocation.parent
        del parent.invocations[node]
        invocation.stage = "gone"
        if invocation.waiting:
            first = invocation.waiting.popleft()
            self.arrive(node, parent, first.id, first.tokens, first.cause or self._agenda.adopt(cause))
            self._agenda.release(first)
            parent.invocations[node].waiting = invocation.waiting

    def _clear(self, frame: Frame, firings: list[Firing]) -> None:
        for node in list(frame.armed):
            self._agenda.disarm(node, frame)
        invocations, frame.invocations = frame.invocations, {}
        for invocation in invocations.values():
            self._discard(invocation)
        _drop_tokens(frame)
        self._cancel(firings)

    def _discard(self, invocation: Invocation) -> None:
        invocation.stage = "gone"
        self._drop_pending(invocation)
        for arrival in invocation.waiting:
            self._agenda.release(arrival)
        for inner in invocation.frames:
            self.abandon(inner)

    def _cancel(self, firings: list[Firing]) -> None:
        for firing in firings:
            if not firing.is_cancelled and firing.cancel():
                self.note_end(firing)

    def _drop_pending(self, invocation: Invocation) -> None:
        for arrival in invocation.pending:
            self._agenda.release(arrival)
        invocation.pending = deque()


def _drop_tokens(frame: Frame) -> None:
    """Those of a store outside the scope wait for its next invocation (AC-17)."""
    if (invocation := frame.invocation) is not None:
        for flow, queue in frame.queues.items():
            if flow.source.kind == "store" and invocation.node not in flow.source.scopes():
                invocation.parent.queues[flow] = queue
    frame.queues.clear()


def _is_idle(invocation: Invocation) -> bool:
    """Whether it only waits for an event. The newest chunks are the likeliest to have work."""
    is_busy = invocation.is_splitting or any(frame.work for frame in reversed(invocation.frames))
    return invocation.stage == "open" and not is_busy


def _has_room(invocation: Invocation) -> bool:
    limit = invocation.node.max_concurrency
    return limit < 0 or len(invocation.frames) < limit
