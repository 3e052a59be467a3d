"""Where an instance's tokens are: on flows, with work that is yet to run, or inside scopes."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import TYPE_CHECKING, Literal, NamedTuple

from stateflows_es.behaviors.activities.graph import Flow, Node
from stateflows_es.behaviors.activities.kinds import Token

if TYPE_CHECKING:
    from stateflows_es.behaviors.activities.activation import Activation
    from stateflows_es.behaviors.activities.causes import Cause

Phase = Literal["run", "arm", "open", "split", "emit", "close"]
"""`arm` sets a time node's timer. The last four are the steps of a scope."""
Stage = Literal["opening", "open", "ending", "closing", "gone"]
"""A scope is ending from when a final node has fired until the bodies that were running have returned."""


def derive(*parts: object) -> str:
    """Ids follow from those of the work before, so work that runs again after a crash has the same."""
    return blake2b(" ".join(map(str, parts)).encode(), digest_size=16).hexdigest()


def joined(ids: Iterable[str]) -> str:
    """One id for several, in whatever order and groups they came: racing branches may finish otherwise next time."""
    return f"{sum(int(id, 16) for id in ids) % (1 << 128):032x}"


class Parcel(NamedTuple):
    """What one firing put on one flow. On a control flow it has no tokens, and counts as one."""

    id: str
    tokens: Sequence[Token]
    cause: Cause | None
    """None if it is left from an earlier turn, or stands for the parcels of several causes."""

    @classmethod
    def pack(cls, id: str, tokens: Sequence[Token], cause: Cause) -> Parcel:
        """Gives the new tokens their ids."""
        origin = id[:20]
        for number, token in enumerate(tokens):
            token.id = token.id or f"{origin}.{number}"
        return cls(id, tokens, cause)


def id_for(node: Node, parcels: Iterable[Parcel]) -> str:
    return derive(node.name, joined(parcel.id for parcel in parcels))


@dataclass(slots=True)
class Queue:
    parcels: list[Parcel] = field(default_factory=list)
    size: int = 0
    _held: set[Token] | None = None
    """Made for the second parcel: most are taken as soon as they come."""

    def add(self, flow: Flow, parcel: Parcel) -> None:
        """It grows only by what a firing would notice, so a flow that is never taken does not record its history."""
        if self.parcels:
            parcel = self._without_held(parcel)
            if not parcel.tokens and (self.size >= flow.weight or not flow.is_control):
                last = self.parcels[-1]
                cause = last.cause if last.cause is parcel.cause else None
                self.parcels[-1] = Parcel(joined([last.id, parcel.id]), last.tokens, cause)
                return
        self.parcels.append(parcel)
        self.size += 1 if flow.is_control else len(parcel.tokens)

    def renew(self, id: str) -> None:
        """For a store's tokens, which each invocation of a scope gets again: the firings that take them must differ."""
        self.parcels[-1] = self.parcels[-1]._replace(id=joined([self.parcels[-1].id, id]))

    def _without_held(self, parcel: Parcel) -> Parcel:
        if self._held is None:
            self._held = set(self.parcels[0].tokens)
        new = [token for token in parcel.tokens if token not in self._held]
        self._held.update(new)
        return Parcel(parcel.id, new, parcel.cause)


def tokens_of(parcels: Iterable[Parcel]) -> list[Token]:
    """Each once, by however many flows it came."""
    return list(dict.fromkeys(token for parcel in parcels for token in parcel.tokens))


@dataclass(slots=True, eq=False)
class Firing:
    """One piece of work. It has taken its tokens already, so until it starts it is ready work (AC-52)."""

    node: Node
    frame: Frame
    phase: Phase
    id: str
    tokens: Sequence[Token]
    cause: Cause
    order: int = 0
    event: object = None
    """For an accept node. Such a firing never outlasts its event."""
    activation: Activation | None = None
    """While it runs."""
    stop: Callable[[], object] | None = None
    """Cancels its task, if it has one."""
    is_cancelled: bool = False
    has_failed: bool = False
    heir: Cause | None = None
    """Whose its output is, if not its own cause's."""

    def cancel(self) -> bool:
        """Returns whether it had not started. One that has ends when its body returns."""
        self.is_cancelled = True
        if self.activation is not None:
            self.activation.void()
        if self.stop is not None:
            self.stop()
        return self.activation is None


@dataclass(slots=True, eq=False)
class Arrival:
    """Tokens that wait for a scope, or for their chunks' turn."""

    id: str
    tokens: Sequence[Token]
    cause: Cause | None
    """None while the scope is waiting for an event."""
    others: Sequence[Token] = ()
    """Those that every chunk gets."""
    taken: int = 0


@dataclass(slots=True, eq=False)
class Frame:
    """The marking of one scope or one chunk."""

    invocation: Invocation | None
    """None for the frame that holds the root."""
    id: str = ""
    number: int = 0
    selection: Sequence[Token] = ()
    queues: dict[Flow, Queue] = field(default_factory=dict)
    """Of the flows into its nodes, and into its structured nodes that are not active."""
    armed: dict[Node, int] = field(default_factory=dict)
    """With the order in which they were armed, which also names a time node's timer."""
    invocations: dict[Node, Invocation] = field(default_factory=dict)
    collected: list[Parcel] = field(default_factory=list)
    firings: dict[Firing, None] = field(default_factory=dict)
    work: int = 0
    """Its unfinished firings, and those of the frames inside it."""

    @property
    def parent(self) -> Frame | None:
        return self.invocation.parent if self.invocation else None

    def walk(self) -> Iterator[Frame]:
        yield self
        for invocation in self.invocations.values():
            for frame in invocation.frames:
                yield from frame.walk()

    def outwards(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.parent

    def runs(self, node: Node) -> bool:
        """Whether it is the node's own frame, and not one where its tokens wait for its scope."""
        return self.invocation is not None and self.invocation.node is node.scope

    def is_ready(self, flow: Flow, more: int = 0) -> bool:
        queue = self.queues.get(flow)
        return (queue is not None or more > 0) and (queue.size if queue else 0) + more >= flow.weight

    def can_fire(self, node: Node) -> bool:
        return (any if node.fires_on_any else all)(map(self.is_ready, node.incoming))

    def take(self, node: Node) -> list[Parcel]:
        """All that is on its ready flows. A data store's stay as they are."""
        parcels: list[Parcel] = []
        for flow in filter(self.is_ready, node.incoming):
            parcels += (self.queues[flow] if flow.source.kind == "store" else self.queues.pop(flow)).parcels
        return parcels

    def home_of(self, target: Node) -> Frame:
        """Where tokens for a node wait: in its own frame or, if its scope is not active, the nearest around it."""
        if self.runs(target):
            return self
        scopes = list(target.scopes())
        frame = next(each for each in self.outwards() if each.invocation and each.invocation.node in scopes)
        assert frame.invocation is not None
        for scope in reversed(scopes[: scopes.index(frame.invocation.node)]):
            if (inner := frame.invocations.get(scope)) is None or inner.stage != "open":
                break
            frame = next(iter(inner.frames))
        return frame


@dataclass(slots=True, eq=False)
class Invocation:
    """One run of a scope node: the continuation frame of AC-53."""

    node: Node
    parent: Frame
    id: str
    stage: Stage = "opening"
    frames: dict[Frame, None] = field(default_factory=dict)
    pending: deque[Arrival] = field(default_factory=deque)
    """What is left to split into chunks."""
    chunks: int = 0
    is_splitting: bool = False
    output: list[tuple[int, Parcel]] = field(default_factory=list)
    """Of the completed chunks, with their numbers."""
    waiting: deque[Arrival] = field(default_factory=deque)
    """For the next invocation, or for this one's hook to return."""
