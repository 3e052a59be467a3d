"""Puts an instance into other states, or another version's, with no transition and no entry or exit action."""

import re
from collections.abc import Container, Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from stateflows_es.behaviors import errands
from stateflows_es.behaviors.machines.chart import Chart
from stateflows_es.behaviors.machines.children import child_name
from stateflows_es.behaviors.machines.configurations import around, ends_the_machine, leaves
from stateflows_es.behaviors.machines.hosting import entry_of
from stateflows_es.behaviors.machines.moves import record_key
from stateflows_es.behaviors.machines.release import read_deferred
from stateflows_es.behaviors.machines.vertices import AnyState, ChartContext
from stateflows_es.behaviors.refitting import Migration, Refit, Unmovable, converted
from stateflows_es.behaviors.sending import stage
from stateflows_es.behaviors.timers import TimeTrigger
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.events import ChildFinalized, Completion, Settle, wire_name
from stateflows_es.model.keys import Target, class_key
from stateflows_es.model.statuses import FINALIZED, INITIALIZED

_TARGET = re.compile(r"(?<= -> ).+?(?=( #\d+ of \d+)?$)")


class MachineRefit(Refit):
    def __init__(self, chart: Chart) -> None:
        super().__init__(chart.machine.data_type)
        self.chart = chart

    async def migrate(self, turn: Turn, old: "MachineRefit", migration: Migration) -> None:
        await super().migrate(turn, old, migration)
        chart, names, before = self.chart, migration.names, turn.states
        heirs = {name: heir for name in old.chart.states if (heir := chart.states.get(names.get(name, name)))}
        innermost = leaves(old.chart, before)
        if lost := [name for name in innermost if name not in heirs]:
            raise Unmovable(f"version {chart.machine.version} has no state in the place of {lost[0]}")
        if before:  # One that was sent `Finalize` has none.
            turn.states = around(chart, (heirs[name] for name in innermost))
        self._carry_history(turn, old.chart, heirs)
        self._carry_state_data(turn, old.chart, heirs, before, migration)
        if turn.lifecycle is FINALIZED:
            return
        for deferred in turn.deferred:
            if isinstance(reason := read_deferred(turn, deferred, chart.event_types), str):
                raise Unmovable(f"in version {chart.machine.version}, {reason}")
        self._carry_entries(turn, heirs)
        carried = self._carry_timers(turn, old.chart, heirs, before)
        await self._take_up(turn, turn.states, carried)

    async def repair(self, turn: Turn, fields: bytes | None, states: Sequence[str]) -> None:
        chart, before = self.chart, turn.states
        if unknown := [name for name in states if name not in chart.states]:
            raise Unmovable(
                f"version {chart.machine.version} has no state {unknown[0]}; it has {', '.join(chart.states)}"
            )
        moments = await self._moments(turn, before)
        await super().repair(turn, fields, ())
        if states:
            turn.states = around(chart, (chart.states[name] for name in states), before)
            turn.lifecycle = FINALIZED if ends_the_machine(chart.states[turn.states[0]]) else INITIALIZED
        left = set(before).difference(turn.states)
        turn.cancel_timers(left)
        turn.forget_state_data(left - chart.remembered)
        for state in reversed(before):
            if state in left:
                self._leave(turn, state)
        if turn.lifecycle is FINALIZED:
            return
        pending = {timer.name for timer in turn.timers}
        for (state, name), due in (await self._moments(turn, set(before) - left)).items():
            # One that had a moment and is not pending has fired.
            was = moments.get((state, name), -1)
            if due != was and (name in pending or was is None):
                turn.timers = tuple(timer for timer in turn.timers if timer.name != name)
                if due is not None:
                    turn.arm(state, name, due)
        await self._take_up(turn, [name for name in turn.states if name not in before], set())

    async def _moments(self, turn: Turn, states: Container[str]) -> dict[tuple[str, str], int | None]:
        """Of the timers in these active states whose moment is read from the data."""
        moments = {}
        for state in filter(states.__contains__, turn.states):
            for name, trigger in self.chart.timers.get(state, {}).items():
                if trigger.kind == "at" and trigger.is_computed:
                    with suppress(Exception):  # The data is being repaired, so it may be anything.
                        moments[state, name] = await self._due(turn, trigger)
        return moments

    async def _take_up(self, turn: Turn, states: Sequence[str], carried: Set[str]) -> None:
        """Starts the children and timers that these active states lack."""
        chart = self.chart
        for state in states:
            if entry_of(turn, state) is None:
                for start in chart.hosting.after_entry.get(chart.states[state], ()):
                    await turn.settle(start(self._context(turn)))
            for name, trigger in chart.timers.get(state, {}).items():
                if name not in carried and (due := await self._due(turn, trigger)) is not None:
                    turn.arm(state, name, due)
        turn.remembered = chart.remembered
        # Handlers may fail, call and wait, so they get an ordinary turn.
        active, name = chart.configuration(turn.states), wire_name(Settle)
        is_released = any(deferred.envelope.type not in active.always_deferred for deferred in turn.deferred)
        if (is_released or Completion in active.candidates) and all(send.type != name for send in turn.sends):
            stage(turn, Target(turn.envelope.key), name, b"{}")

    async def _due(self, turn: Turn, trigger: TimeTrigger) -> int | None:
        value = await turn.settle(trigger.value(self._context(turn))) if trigger.is_computed else trigger.value
        return trigger.due(turn.clock(), value)

    def _context(self, turn: Turn) -> ChartContext:
        ctx = ChartContext(turn)
        ctx._vertices = self.chart.vertices
        return ctx

    def _leave(self, turn: Turn, state: str) -> None:
        if entry := entry_of(turn, state):
            turn.entries = tuple(other for other in turn.entries if other is not entry)
            if entry.child:
                errands.stop(turn, entry)

    def _carry_history(self, turn: Turn, old: Chart, heirs: Mapping[str, AnyState]) -> None:
        """A record goes to the history of its owner's heir or, failing that, to the nearest around its states."""
        history = {}
        for key, record in turn.history.items():
            remembered = [heirs[name] for name in leaves(old, record) if name in heirs]
            regions = [step._region for state in remembered[:1] for step in state._path if step._region._has_history]
            if regions:
                owner = heirs.get(key.rpartition(".")[0])
                region = next((each for each in regions if each._owner is owner), regions[-1])
                inside = {v for part in region._remembered_regions for v in part._walk()}
                kept = inside.intersection(step for state in remembered for step in state._path)
                history[record_key(region)] = tuple(vertex.name for vertex in self.chart.in_document_order(kept))
        turn.history = history

    def _carry_state_data(
        self, turn: Turn, old: Chart, heirs: Mapping[str, AnyState], before: Sequence[str], migration: Migration
    ) -> None:
        functions: dict[str, Any] = {state.name: function for state, function in migration.state_data.items()}
        # Where two states become one, the active one comes last and wins. It has its defaults if it stored nothing.
        stored = {name: data for name, data in turn.state_data.items() if name not in before}
        stored |= {n: turn.state_data.get(n, b"{}") for n in before if n in turn.state_data or functions.get(n)}
        state_data = {}
        for name, data in stored.items():
            heir = heirs.get(name)
            if heir is None or heir._data_type is None or functions.get(name, True) is None:
                continue
            if heir.name in turn.states or heir.name in self.chart.remembered:
                kinds = old.states[name]._data_type, heir._data_type
                state_data[heir.name] = converted(data, *kinds, functions.get(name), f"data of {name}")
        turn.state_data = state_data

    def _carry_entries(self, turn: Turn, heirs: Mapping[str, AnyState]) -> None:
        """A child's key has its state's name in it, and the child has its own copy of the entry."""
        for entry in reversed([each for each in turn.entries if each is not errands.own_entry(turn)]):
            heir = heirs.get(entry.state)
            if heir is None or heir.name not in turn.states or heir not in self.chart.hosting.after_entry:
                self._leave(turn, entry.state)
                continue
            name = child_name(self.chart.machine.name, heir.name)
            child = class_key(heir._children[0].behavior.kind, name) if heir._children else ""
            wait = f"migrate the instance once it has left {entry.state}"
            if entry.child and child and heir.name != entry.state:
                raise Unmovable(f"the behavior that {entry.state} hosts cannot move to {heir.name}; {wait}")
            if (heir.name, child) != (entry.state, entry.child):
                self._leave(turn, entry.state)
            elif child and not entry.reports and any(t._trigger is ChildFinalized for t in heir._transitions):
                raise Unmovable(f"the behavior that {entry.state} hosts would not report its end; {wait}")

    def _carry_timers(self, turn: Turn, old: Chart, heirs: Mapping[str, AnyState], before: Sequence[str]) -> set[str]:
        """Gives the new timers that take an old one's place. One that has fired already must not be armed again."""
        successors: dict[str, tuple[str, str]] = {}
        for state in before:
            if (heir := heirs.get(state)) is None or heir.name not in turn.states:
                continue
            timers, free = old.timers.get(state, {}), dict(self.chart.timers.get(heir.name, {}))
            for name in timers:
                deed = _TARGET.sub(lambda to: getattr(heirs.get(to[0]), "name", to[0]), name.removeprefix(state))
                if free.pop(heir.name + deed, None):
                    successors[name] = heir.name + deed, heir.name
            for name, trigger in timers.items():
                alike = (other for other in free if _is_alike(free[other], trigger))
                if name not in successors and (found := next(alike, None)):
                    successors[name] = found, heir.name
                    del free[found]
        taken = {name for timers in self.chart.timers.values() for name in timers}
        carried = [timer for timer in turn.timers if not timer.state]
        for timer in turn.timers:
            if timer.name in successors:
                name, state = successors[timer.name]
                # An occurrence on its way has the old name, and is found by its id unless another timer now has that.
                is_taken = name != timer.name and timer.name in taken
                carried.append(
                    replace(timer, name=name, state=state, id=turn.derive(timer.id) if is_taken else timer.id)
                )
        turn.timers = tuple(carried)
        return {name for name, _ in successors.values()}


def _is_alike(one: TimeTrigger, other: TimeTrigger) -> bool:
    """Each version may have its own lambda for the same moment."""
    return one == other or (one.is_computed and other.is_computed and one.kind == other.kind)
