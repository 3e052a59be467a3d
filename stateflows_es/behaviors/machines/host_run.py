"""Selection in a machine whose children may take the event (SM-30), or be asked about it (SM-33).

One guard is asked at a time. Its answer takes up the selection where the question left it, so transitions keep their
priorities, and the last answer tells whether anything has taken the event.
"""

from collections.abc import Sequence
from typing import Any

from stateflows_es.behaviors import errands
from stateflows_es.behaviors.hooks import Step
from stateflows_es.behaviors.machines.edges import Edge
from stateflows_es.behaviors.machines.geometry import selection_order
from stateflows_es.behaviors.machines.hosting import enter, entry_of
from stateflows_es.behaviors.machines.moves import NO_STATES
from stateflows_es.behaviors.machines.run import Run
from stateflows_es.model.entries import NO_FORWARDING, Entry, Errand, Question, errand_of
from stateflows_es.model.errors import DefinitionError
from stateflows_es.model.events import Completion, Event, wire_name
from stateflows_es.model.statuses import Status


class HostRun(Run):
    __slots__ = ()

    async def process(self, event: Event) -> Status:
        if type(event) not in self._chart.mediated:
            return await super().process(event)
        turn, arguments = self.turn, (self._ctx, event)
        candidates: Sequence[Edge] = self.configuration.candidates.get(type(event), ())
        covered, approved = NO_STATES, None
        if (verdict := errand_of(turn.envelope)) and verdict.is_from_child and verdict.question:
            # One that was deferred may be late by now.
            candidates = _left_to_try(candidates, verdict) if verdict.entry in turn.entries else ()
            covered, approved = verdict.question.covered, verdict.question
        taken = covered
        selected: list[Edge] = []
        asked: tuple[Edge, int] | None = None
        for vertex in sorted(self.configuration.vertices, key=selection_order):
            if vertex.name not in covered and (entry := self._taker(vertex.name, event)):
                await self._send(f"forward {vertex.name}", entry.child, Errand("forward", entry))
                return Status.FORWARDED
            for edge in candidates:
                passed = approved.guard + 1 if approved and approved.transition == edge.transition else 0
                is_open = passed < len(edge.delegates)
                if edge.source != vertex.name or (edge.source in (covered if passed == 0 else covered - taken)):
                    continue
                turn.reachable = edge.ends
                if (is_open and asked) or not await self._passes(edge.guards, arguments):
                    continue
                if is_open:
                    asked = edge, passed
                else:
                    selected.append(edge)
                    covered |= edge.covers
                    break
        if asked:
            await self._ask(*asked, covered)
        if selected:
            await self._fire_each(selected, arguments)
            if Completion in self.configuration.candidates:
                await self._complete()
        return Status.FORWARDED if asked else Status.CONSUMED if selected else Status.NOT_CONSUMED

    def _taker(self, state: str, event: Event) -> Entry | None:
        """The entry of the state, if its child is to have the event."""
        envelope = self.turn.envelope
        if wire_name(type(event)) not in self._chart.hosting.forwarded.get(state, ()):
            return None
        if not event.__markers__.forwarding or NO_FORWARDING in envelope.flags:
            return None
        entry = entry_of(self.turn, state)
        return entry if entry and entry.child and not _is_from(entry.child, envelope.source, envelope.key) else None

    async def _ask(self, edge: Edge, guard: int, covered: frozenset[str]) -> None:
        delegate, question = edge.delegates[guard], Question(edge.transition, guard, covered)
        entry = entry_of(self.turn, edge.source) or enter(self.turn, edge.source)
        errand = Errand("ask", entry, self._chart.machine.version, question)
        await self._send(f"ask {delegate.name}", self._chart.hosting.class_of(delegate), errand)

    async def _send(self, step: str, class_key: str, errand: Errand) -> None:
        def hand_over(ctx: Any) -> None:
            errands.hand_over(self.turn, class_key, errand)

        await self.turn.settle(self._chart.wrap(Step("child", step), [hand_over])[0](self._ctx))


def _left_to_try(candidates: Sequence[Edge], verdict: Errand) -> list[Edge]:
    """The transition in question if it was approved, and the later ones that have delegated guards."""
    assert verdict.question is not None
    asked = verdict.question.transition
    first = next((index for index, edge in enumerate(candidates) if edge.transition == asked), None)
    if first is None:
        raise DefinitionError(f"a guard has answered for the transition {asked}, which this version does not have")
    return [e for e in candidates[first:] if e.delegates and (verdict.kind == "approved" or e.transition != asked)]


def _is_from(child: str, source: str, host: str) -> bool:
    """Whether the child or one of its own sent the event, which would go round for ever if it were handed back."""
    name, parts, own = child.partition("/")[2], source.split("/"), host.split("/")
    is_relative = len(parts) == 4 and (parts[0], parts[3]) == (own[0], own[3])
    return is_relative and (parts[2] == name or parts[2].startswith((f"{name}.", f"{name}~")))
