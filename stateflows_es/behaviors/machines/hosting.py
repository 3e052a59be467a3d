"""The handlers by which a machine starts, stops and runs its embedded behaviors. A chart plans them like any other."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from stateflows_es.behaviors import errands
from stateflows_es.behaviors.behavior import Behavior
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.hooks import Step
from stateflows_es.behaviors.machines.blueprint import Blueprint
from stateflows_es.behaviors.machines.children import child_name, delegate_name, is_delegate
from stateflows_es.behaviors.machines.steps import Handler, Wrap
from stateflows_es.behaviors.machines.vertices import AnyState, AnyVertex
from stateflows_es.behaviors.sending import sender_of
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.entries import NO_BUBBLING, Entry, Errand
from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import BUILT_INS, ChildFinalized, Event, Initialize, wire_name
from stateflows_es.model.keys import class_key

_NO_BUBBLING = {"flags": NO_BUBBLING}


class Hosting:
    def __init__(self, machine: Blueprint, wrap: Wrap) -> None:
        self._machine = machine
        self._wrap = wrap
        self.after_entry: dict[AnyVertex, Sequence[Handler]] = {}
        self.before_exit: dict[AnyVertex, Sequence[Handler]] = {}
        self.forwarded: dict[str, frozenset[str]] = {}
        """By state, the wire names of the events that its child has as triggers."""
        self.event_types: dict[str, type[Event]] = {}
        """Those that may be forwarded, or put to a delegated guard."""
        for state in machine.states():
            asked: list[Any] = [t._trigger for t in state._transitions if any(map(is_delegate, t._guards))]
            if state._children:
                triggers = list(state._children[0].behavior._triggers())
                self.forwarded[state.name] = frozenset(map(wire_name, triggers))
                self.event_types |= {wire_name(event): event for event in triggers}
                self.after_entry[state] = wrap(Step("child", f"start {state.name}"), [partial(self._start, state)])
                self.before_exit[state] = wrap(Step("child", f"stop {state.name}"), [partial(_leave, state)])
            elif asked:
                self.after_entry[state] = [lambda ctx, name=state.name: enter(ctx._turn, name)]
                self.before_exit[state] = [partial(_leave, state)]
            self.event_types |= {wire_name(event): event for event in asked}

    def wrap(self, step: Step, handlers: Sequence[Any]) -> tuple[Handler, ...]:
        """Like any `Wrap`, but an action or an activity may stand for a handler."""
        return self._wrap(step, [self._runner_of(each) if is_delegate(each) else each for each in handlers])

    def class_of(self, delegate: Behavior) -> str:
        return class_key(delegate.kind, delegate_name(self._machine.name, delegate))

    def _runner_of(self, delegate: Behavior) -> Handler:
        recipient, errand = self.class_of(delegate), Errand("run", version=self._machine.version)

        def run(ctx: Context[Any], cause: object = None) -> None:
            turn = ctx._turn
            if isinstance(cause, Event) and wire_name(type(cause)) not in BUILT_INS:
                errands.tell(turn, recipient, errand, cause, errands.origin_of(turn))
            else:
                errands.tell(turn, recipient, errand, Initialize(), sender_of(turn))

        return self._wrap(Step("child", f"run {delegate.name}"), [run])[0]

    async def _start(self, state: AnyState, ctx: Context[Any]) -> None:
        turn, child = ctx._turn, state._children[0]
        event = await turn.settle(child.start(ctx)) if callable(child.start) else child.start or Initialize()
        if not can_start(event):
            raise UsageError(f"start= of {state.name} must give Initialize or an event of your own, not {event!r}")
        assert isinstance(event, Event)
        recipient = class_key(child.behavior.kind, child_name(self._machine.name, state.name))
        entry = enter(turn, state.name, recipient, any(t._trigger is ChildFinalized for t in state._transitions))
        errand = Errand("start", entry, self._machine.version)
        errands.tell(turn, recipient, errand, event, sender_of(turn) | _NO_BUBBLING)


def can_start(event: object) -> bool:
    return type(event) is Initialize or (isinstance(event, Event) and wire_name(type(event)) not in BUILT_INS)


def entry_of(turn: Turn, state: str) -> Entry | None:
    """None if the instance entered the state before the definition gave it a child or a delegated guard."""
    own = errands.own_entry(turn)
    return next((entry for entry in turn.entries if entry.state == state and entry is not own), None)


def enter(turn: Turn, state: str, child: str = "", reports: bool = False) -> Entry:
    # The revision is there because an event's id may be used again.
    entry = Entry(state, f"{turn.revision}.{turn.next_id()[:12]}", child, reports)
    turn.entries = (*turn.entries, entry)
    return entry


def _leave(state: AnyState, ctx: Context[Any]) -> None:
    turn = ctx._turn
    if entry := entry_of(turn, state.name):
        turn.entries = tuple(other for other in turn.entries if other is not entry)
        if entry.child:
            errands.stop(turn, entry)
