"""An activity, as the pipeline uses it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec

from stateflows_es.behaviors.activities.agenda import armed_for
from stateflows_es.behaviors.activities.batches import Unfit, read_batch, written
from stateflows_es.behaviors.activities.causes import Cause, Source
from stateflows_es.behaviors.activities.graph import Graph, Node
from stateflows_es.behaviors.activities.image import Catalog
from stateflows_es.behaviors.activities.initializing import Initializing
from stateflows_es.behaviors.activities.kinds import Token
from stateflows_es.behaviors.activities.marking import Frame
from stateflows_es.behaviors.activities.run import Run
from stateflows_es.behaviors.customs import Customs
from stateflows_es.behaviors.errands import own_entry
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.entries import errand_of
from stateflows_es.model.envelope import CALL, STREAM, Envelope
from stateflows_es.model.errors import StateflowsError, add_note, describe
from stateflows_es.model.events import BUILT_INS, Event, Initialize, TimeEvent, wire_name
from stateflows_es.model.outcome import Instance, Publication
from stateflows_es.model.statuses import INITIALIZED, NOT_INITIALIZED, Status
from stateflows_es.model.tape import Cue
from stateflows_es.model.tokens import TokensInput, write_batch
from stateflows_es.model.values import Codec, codec_of


class ActivityEngine:
    customs = Customs(streams=True)
    state_names: tuple[str, ...] = ()

    def __init__(self, name: str, version: int, graph: Graph) -> None:
        self.name = name
        self.version = version
        self.graph = graph
        self.catalog = Catalog(graph)
        self._nodes = {node.name: node for node in graph.root.walk()}
        self.data_codec: Codec[Any] | None = codec_of(graph.data_type) if graph.data_type else None
        # A host may start it with an event for a pin, whose name alone could mean another class.
        inputs = [kind for pin in graph.root.inner("input") for kind in pin.types if issubclass(kind, Event)]
        inputs = [event for event in inputs if event is not Event and wire_name(event) not in BUILT_INS]
        events: list[type[Event]] = [*inputs, TokensInput, *(event for _, event in graph.event_uses())]
        self.event_types: Mapping[str, type[Event]] = {wire_name(event): event for event in events}
        self._initializers = {each.event: each.function.call for each in graph.initializers} or {None: None}

    async def initialize(self, turn: Turn, implicit: bool) -> Status:
        kind = type(turn.trigger)
        is_typed = kind in self._initializers
        if not (is_typed or implicit or kind is Initialize):
            return Status.NOT_INITIALIZED
        is_stream = STREAM in turn.envelope.flags
        if is_stream and self._initializers.keys() - {None}:
            return _refuse(
                turn, "Stream: the activity has initializers for its own events, so one of those comes first"
            )
        try:
            batch = self._batch_of(turn)
        except Unfit as unfit:
            return _turn_away(turn, unfit)
        if not (is_typed or None in self._initializers):
            return Status.NOT_INITIALIZED
        run, cause = Run(self.name, self.catalog, turn), _cause_of(turn)
        turn.data = self.graph.data_type and self.graph.data_type()
        turn.lifecycle, turn.moved = INITIALIZED, True
        try:
            initializer = Initializing(self.name, self.catalog, cause)
            tokens = await initializer.run(self._initializers[kind if is_typed else None], is_typed)
        except Exception as error:
            if not is_stream:
                raise
            return _refuse(turn, f"Stream: the initializer failed: {describe(error)}")
        if tokens is None:
            turn.lifecycle = NOT_INITIALIZED
            return _refuse(turn, "Stream: the initializer declined") if is_stream else Status.NOT_INITIALIZED
        if turn.is_interrupted:
            return Status.CANCELLED
        is_explicit = is_typed or kind is Initialize
        if is_typed:
            cause.on_offer = turn.trigger
        run.feed(turn.derive("start"), [*tokens, *self._handed_over(turn)], cause)
        await self._work(run, turn, cause)
        status = Status.INITIALIZED if is_explicit else Status.NOT_CONSUMED
        if not is_explicit and run.root is not None:
            status = self._deliver(run, turn, cause, batch)
            await self._work(run, turn, cause)
        if status is Status.NOT_CONSUMED and errand_of(turn.envelope) is not None:
            status = Status.CONSUMED  # A host's event is there to start it.
        return await self._conclude(run, turn, cause, status)

    async def handle(self, turn: Turn) -> Status:
        try:
            batch = self._batch_of(turn)
        except Unfit as unfit:
            return _turn_away(turn, unfit)
        stretch, cause = turn.port.stretch, _cause_of(turn)
        if stretch is not None:
            await turn.settle(stretch.tape.reach(Cue.DELIVERY))
        if turn.is_interrupted:  # While an interceptor waited.
            return Status.CANCELLED
        if stretch is not None and stretch.is_ending:
            return Status.NOT_CONSUMED
        if batch is not None and STREAM in turn.envelope.flags:
            turn.admits = True
            return Status.ACCEPTED
        if batch is not None and wants_output(turn.envelope) and turn.port.is_streaming(turn.envelope.key):
            turn.open_tape().note(Cue.IMPOSED)
            return _refuse(
                turn, "the activity's stream is live, so no output is this input's alone; give it stream=True"
            )
        if stretch is None:
            run = Run(self.name, self.catalog, turn)
            run.load()
            status = self._deliver(run, turn, cause, batch)
            await self._work(run, turn, cause)
            return await self._conclude(run, turn, cause, status)
        status = self._deliver(stretch.run, turn, cause, batch)
        turn.has_fired = status is Status.CONSUMED
        await stretch.wait_for(cause)
        _raise_first(cause)
        return status

    async def finalize(self, turn: Turn) -> None:
        """The marking is not read, so an instance can be ended whatever has become of its definition."""
        run, cause = Run(self.name, self.catalog, turn), _cause_of(turn)
        run.scopes.close_at_once(self.graph.root, run.top, turn.derive("finalize"), cause)
        await self._work(run, turn, cause)
        run.save()

    def catches(self, error: BaseException) -> bool:
        return False

    def next_occurrence(self, timer: str, now: int) -> int | None:
        node = self.catalog.nodes.get(timer)
        if node is None or node.trigger is None or node.incoming or not node.trigger.recurs:
            return None
        return node.trigger.due(now, node.trigger.value)

    def describe(self, key: str, instance: Instance) -> bytes:
        active = [node for name in instance.states if (node := self._nodes.get(name))]
        expected: Iterable[Any] = (event for node in active if node.kind == "accept" for event in node.types)
        if instance.lifecycle is NOT_INITIALIZED:
            expected = (event or Initialize for event in self._initializers)
        info = {"key": key, "status": instance.lifecycle, "version": self.version, "states": instance.states}
        events = list(dict.fromkeys(map(wire_name, expected)))
        return msgspec.json.encode(info | {"expected_events": events, "active_nodes": _tree(self.graph.root, active)})

    def announce(self, key: str, instance: Instance) -> Publication | None:
        if not self.graph.publish_info:
            return None
        return Publication("ActivityInfo", self.describe(key, instance), retain=True)

    def _batch_of(self, turn: Turn) -> list[Token] | None:
        return read_batch(turn.envelope.data, self.catalog) if type(turn.trigger) is TokensInput else None

    def _handed_over(self, turn: Turn) -> list[Token]:
        """The event that a host starts it with is its input, if it has a pin for that (SM-33)."""
        pins = self.graph.root.inner("input")
        if errand_of(turn.envelope) is None or not any(isinstance(turn.trigger, pin.types) for pin in pins):
            return []
        return [token] if (token := self.catalog.kinds.token(turn.trigger)) else []

    def _deliver(self, run: Run, turn: Turn, cause: Cause, batch: Sequence[Token] | None) -> Status:
        event = turn.trigger
        if batch is not None and STREAM in turn.envelope.flags:
            turn.admits = True
            return Status.ACCEPTED
        if batch is not None:
            run.feed(turn.derive("input"), batch, cause)
            return Status.CONSUMED
        cause.on_offer = event
        found = _timed(run.top, turn) if isinstance(event, TimeEvent) else armed_for(run.top, event)
        if found is None:
            return Status.NOT_CONSUMED
        run.agenda.trigger(*found, cause)
        return Status.CONSUMED

    async def _work(self, run: Run, turn: Turn, cause: Cause) -> None:
        if turn.ended:  # An initializer or an interceptor has ignored its cancellation.
            raise StateflowsError("the turn has ended")
        turn.on_interrupt = partial(run.finish, cause)
        try:
            await run.scheduler.work()
        except BaseException:  # The turn has been dropped, or has missed its deadline.
            run.scopes.abandon(run.top)
            raise
        finally:
            turn.on_interrupt = None
        _raise_first(cause)

    async def _conclude(self, run: Run, turn: Turn, cause: Cause, status: Status) -> Status:
        if turn.lineage and own_entry(turn) is None and not any(frame.armed for frame in run.top.walk()):
            # As a guard or an effect it has had all its input, so its pins do not keep it.
            run.finish(cause)
            await self._work(run, turn, cause)
        run.save()
        if turn.lineage:
            turn.output = [token.value for token in cause.output]
        if type(turn.trigger) is TokensInput and status is Status.CONSUMED and wants_output(turn.envelope):
            turn.response = write_batch(written(cause.output))
        return Status.CANCELLED if turn.is_interrupted else status


def _cause_of(turn: Turn) -> Cause:
    return Cause(turn, Source.of(turn.envelope), is_streamed=False)


def wants_output(envelope: Envelope) -> bool:
    return "replyto" in envelope.attributes or CALL in envelope.marks


def _refuse(turn: Turn, reason: str) -> Status:
    turn.refusal = reason
    return Status.REJECTED


def _turn_away(turn: Turn, unfit: Unfit) -> Status:
    turn.refusal, turn.problems = str(unfit), unfit.details
    return unfit.status


def _raise_first(cause: Cause) -> None:
    """Even one that was handled fails the event (AC-31)."""
    if cause.errors:
        first, *others = cause.errors
        for other in others[:3]:
            add_note(first, f"Also: {describe(other)}")
        raise first


def _timed(top: Frame, turn: Turn) -> tuple[Node, Frame] | None:
    arming = next(int(timer.state) for timer in turn.timers if timer.id == turn.envelope.id)
    return next(((node, frame) for frame in top.walk() for node, n in frame.armed.items() if n == arming), None)


def _tree(scope: Node, active: list[Node]) -> list[dict[str, Any]]:
    return [{"name": node.name, "nodes": _tree(node, active)} for node in active if node.scope is scope]
