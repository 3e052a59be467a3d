"""The checkpoint image: a marking with its ready work and continuation frames, as JSON (AC-53).

Nodes, flows and types go by their names. Each token and each cause is written once, and referred to by its number.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from stateflows_es.behaviors.activities import stored_names
from stateflows_es.behaviors.activities.agenda import Agenda
from stateflows_es.behaviors.activities.causes import Cause, Source
from stateflows_es.behaviors.activities.graph import CHUNKED, SCOPES, Flow, Graph, Node
from stateflows_es.behaviors.activities.kinds import Kinds, Token
from stateflows_es.behaviors.activities.marking import Arrival, Frame, Invocation, Parcel, Phase, Queue, Stage, joined
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.values import type_name

T = TypeVar("T")


class Gone(StateflowsError):
    def __init__(self, what: str, name: str) -> None:
        super().__init__(
            f"the instance has work at the {what} {name}, which its version no longer has; put that back, and make "
            "the change in a new version"
        )
        self.what, self.name = what, name


class Catalog:
    """What the names in an image stand for."""

    def __init__(self, graph: Graph) -> None:
        self.root = graph.root
        self.kinds = Kinds(graph.token_types())
        self.node_names = stored_names.of_nodes(graph)
        self.flow_names = stored_names.of_flows(graph, self.node_names)
        self.nodes = {name: node for node, name in self.node_names.items()}
        self.flows = {name: flow for flow, name in self.flow_names.items()}


class _Record(Struct, omit_defaults=True, gc=False):
    pass


class _Parcel(_Record):
    id: str
    tokens: list[int] = []


class _Work(_Record):
    node: str
    phase: Phase
    id: str
    order: int
    cause: int
    tokens: list[int] = []


class _Arrival(_Record):
    id: str
    tokens: list[int] = []
    others: list[int] = []
    cause: int | None = None


class _Frame(_Record):
    id: str = ""
    number: int = 0
    selection: list[int] = []
    queues: dict[str, list[_Parcel]] = {}
    armed: dict[str, int] = {}
    collected: list[_Parcel] = []
    ready: list[_Work] = []
    scopes: dict[str, _Invocation] = {}


class _Invocation(_Record):
    id: str
    stage: Stage
    is_chunked: bool = False
    chunks: int = 0
    frames: list[_Frame] = []
    pending: list[_Arrival] = []
    output: list[tuple[int, _Parcel]] = []
    waiting: list[_Arrival] = []


class _Image(_Record):
    top: _Frame
    armings: int = 0
    tokens: list[tuple[str, Raw, str]] = []
    causes: list[tuple[str, str, dict[str, str], int]] = []


_decode = msgspec.json.Decoder(_Image).decode


def save(catalog: Catalog, top: Frame, agenda: Agenda) -> bytes:
    writer = _Writer(catalog, keeps_causes=top.work > 0)
    frame = writer.frame(top)
    names = {kind: type_name(kind) for kind in {token.kind for token in writer.tokens}}
    tokens = [(names[token.kind], Raw(token.data), token.id) for token in writer.tokens]
    causes: list[Any] = [tuple(cause.source) for cause in writer.causes]
    return msgspec.json.encode(_Image(frame, agenda.armings, tokens, causes))


def load(stored: bytes, catalog: Catalog, top: Frame, agenda: Agenda, turn: Turn) -> None:
    image = _decode(stored)
    agenda.armings = image.armings
    reader = _Reader(image, catalog, agenda, turn)
    reader.fill(top, image.top)
    for frame, work in sorted(reader.ready, key=lambda each: each[1].order):
        node = _node_in(frame, catalog, work.node)
        agenda.add(node, frame, work.phase, work.id, reader.pick(work.tokens), reader.causes[work.cause])
        if work.phase == "split":
            frame.invocations[node].is_splitting = True


class _Writer:
    def __init__(self, catalog: Catalog, keeps_causes: bool) -> None:
        self._nodes, self._flows = catalog.node_names, catalog.flow_names
        self._keeps_causes = keeps_causes
        self.tokens: dict[Token, int] = {}
        self.causes: dict[Cause, int] = {}

    def frame(self, frame: Frame) -> _Frame:
        return _Frame(
            frame.id,
            frame.number,
            self._numbers(frame.selection),
            {self._flows[flow]: self._queue(flow, queue) for flow, queue in frame.queues.items()},
            {self._nodes[node]: arming for node, arming in frame.armed.items()},
            list(map(self._parcel, frame.collected)),
            [
                _Work(self._nodes[f.node], f.phase, f.id, f.order, self._cause(f.cause), self._numbers(f.tokens))
                for f in frame.firings
            ],
            {self._nodes[node]: self._invocation(invocation) for node, invocation in frame.invocations.items()},
        )

    def _invocation(self, invocation: Invocation) -> _Invocation:
        return _Invocation(
            invocation.id,
            invocation.stage,
            invocation.node.kind in CHUNKED,
            invocation.chunks,
            list(map(self.frame, invocation.frames)),
            list(map(self._arrival, invocation.pending)),
            [(number, self._parcel(parcel)) for number, parcel in invocation.output],
            list(map(self._arrival, invocation.waiting)),
        )

    def _arrival(self, arrival: Arrival) -> _Arrival:
        cause = self._cause(arrival.cause) if arrival.cause and self._keeps_causes else None
        return _Arrival(
            arrival.id, self._numbers(arrival.tokens[arrival.taken :]), self._numbers(arrival.others), cause
        )

    def _queue(self, flow: Flow, queue: Queue) -> list[_Parcel]:
        """Only control is counted by its parcels."""
        if flow.is_control:
            return list(map(self._parcel, queue.parcels))
        tokens = (token for parcel in queue.parcels for token in parcel.tokens)
        return [_Parcel(joined(parcel.id for parcel in queue.parcels), self._numbers(tokens))]

    def _parcel(self, parcel: Parcel) -> _Parcel:
        return _Parcel(parcel.id, self._numbers(parcel.tokens))

    def _numbers(self, tokens: Iterable[Token]) -> list[int]:
        known = self.tokens
        return [known.setdefault(token, len(known)) for token in tokens]

    def _cause(self, cause: Cause) -> int:
        return self.causes.setdefault(cause, len(self.causes))


class _Reader:
    def __init__(self, image: _Image, catalog: Catalog, agenda: Agenda, turn: Turn) -> None:
        self._catalog = catalog
        self._agenda = agenda
        found = {name: kind for name in {name for name, _, _ in image.tokens} if (kind := catalog.kinds.named(name))}
        self._tokens = [
            Token(_find(found, name, "type of token"), bytes(data), None, id) for name, data, id in image.tokens
        ]
        self.causes = [Cause.streamed(turn, Source(*source)) for source in image.causes]
        self.ready: list[tuple[Frame, _Work]] = []

    def pick(self, numbers: list[int]) -> tuple[Token, ...]:
        return tuple(map(self._tokens.__getitem__, numbers))

    def fill(self, frame: Frame, stored: _Frame) -> Frame:
        for name, parcels in stored.queues.items():
            flow = _find(self._catalog.flows, name, "flow")
            queue = frame.queues[flow] = Queue()
            for parcel in parcels:
                queue.add(flow, self._parcel(parcel))
        frame.armed = {_node_in(frame, self._catalog, name): arming for name, arming in stored.armed.items()}
        frame.collected = list(map(self._parcel, stored.collected))
        self.ready += [(frame, work) for work in stored.ready]
        for name, scope in stored.scopes.items():
            node = _node_in(frame, self._catalog, name)
            if node.kind not in SCOPES or (node.kind in CHUNKED) != scope.is_chunked:
                raise Gone("iterative or parallel node" if scope.is_chunked else "structured node", name)
            invocation = frame.invocations[node] = Invocation(node, frame, scope.id, scope.stage, chunks=scope.chunks)
            for inner in scope.frames:
                invocation.frames[
                    self.fill(Frame(invocation, inner.id, inner.number, self.pick(inner.selection)), inner)
                ] = None
            invocation.pending = deque(map(self._arrival, scope.pending))
            invocation.output = [(number, self._parcel(parcel)) for number, parcel in scope.output]
            invocation.waiting = deque(map(self._arrival, scope.waiting))
        return frame

    def _arrival(self, stored: _Arrival) -> Arrival:
        cause = None if stored.cause is None else self.causes[stored.cause]
        return self._agenda.hold(Arrival(stored.id, self.pick(stored.tokens), cause, self.pick(stored.others)))

    def _parcel(self, stored: _Parcel) -> Parcel:
        return Parcel(stored.id, self.pick(stored.tokens), None)


def _node_in(frame: Frame, catalog: Catalog, name: str) -> Node:
    node = _find(catalog.nodes, name, "node")
    if frame.invocation is not None and not frame.runs(node):
        raise Gone("node", f"{name} in {frame.invocation.node.name}")
    return node


def _find(known: Mapping[str, T], name: str, what: str) -> T:
    if name not in known:
        raise Gone(what, name)
    return known[name]
