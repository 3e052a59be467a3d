"""Carries a marking from one version's graph to another's. No node fires, so every token must find its place."""

from collections.abc import Iterator, Mapping
from copy import copy

from msgspec.structs import replace

from stateflows_es.behaviors.activities.engine import ActivityEngine
from stateflows_es.behaviors.activities.graph import EVENT_NODES, Flow, Graph, Node
from stateflows_es.behaviors.activities.image import Catalog, Gone
from stateflows_es.behaviors.activities.kinds import Token, fits
from stateflows_es.behaviors.activities.marking import Frame
from stateflows_es.behaviors.activities.run import Run
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.refitting import Migration, Refit, Unmovable, converted
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.statuses import INITIALIZED
from stateflows_es.model.values import type_name


class ActivityRefit(Refit):
    def __init__(self, engine: ActivityEngine) -> None:
        super().__init__(engine.graph.data_type)
        self.engine = engine

    async def migrate(self, turn: Turn, old: "ActivityRefit", migration: Migration) -> None:
        await super().migrate(turn, old, migration)
        if turn.lifecycle is not INITIALIZED:
            return
        was, now = old.engine.catalog, self.engine.catalog
        heirs = _heirs(was, now, migration.names)
        before = Run(old.engine.name, was, turn)
        before.load()
        for frame in before.top.walk():
            for node in [each for each in frame.armed if _arms_itself(each) and not _arms_itself(heirs.get(each))]:
                before.agenda.disarm(node, frame)
        before.save()

        # The old names, for the new nodes and flows.
        catalog = copy(now)
        catalog.nodes = {was.node_names[node]: heir for node, heir in heirs.items()}
        catalog.flows = {name: heir for name, flow in was.flows.items() if (heir := _heir_of(flow, heirs))}
        after = Run(self.engine.name, catalog, turn)
        try:
            after.load()
        except Gone as gone:
            raise self._no_place(f"the {gone.what} {gone.name}") from None
        turn.timers = tuple(replace(each, name=now.node_names[catalog.nodes[each.name]]) for each in turn.timers)
        known = {heir for node, heir in heirs.items() if _arms_itself(node)}
        for old_frame, frame in zip(before.top.walk(), after.top.walk(), strict=True):
            self._check(old_frame, frame)
            if frame.invocation is not None and frame.invocation.stage == "open":
                for node in frame.invocation.node.nodes:
                    if _arms_itself(node) and node not in known and node not in frame.armed:
                        await self._arm(turn, after, node, frame)
        after.save()

    def _check(self, old: Frame, new: Frame) -> None:
        for (old_flow, _), (flow, queue) in zip(old.queues.items(), new.queues.items(), strict=True):
            tokens = (token for parcel in queue.parcels for token in parcel.tokens)
            if stray := next((token for token in tokens if not fits(token.kind, flow.gives)), None):
                raise self._no_place(f"a {type_name(stray.kind)} on the flow {old_flow.label}")
            if new.can_fire(flow.target) and not old.can_fire(old_flow.target):
                raise Unmovable(f"{flow.target.title} would have to fire at once; migrate the instance once it has")
        for was, token in zip(_tokens_in(old), _tokens_in(new), strict=True):
            if was.kind is not token.kind:
                token.data = converted(was.data, was.kind, token.kind, None, f"token {type_name(token.kind)}")

    async def _arm(self, turn: Turn, run: Run, node: Node, frame: Frame) -> None:
        run.agenda.armings += 1
        frame.armed[node] = run.agenda.armings
        if (trigger := node.trigger) is not None:
            value = await turn.settle(trigger.value(Context(turn))) if trigger.is_computed else trigger.value
            if (due := trigger.due(turn.clock(), value)) is not None:
                turn.arm(str(frame.armed[node]), self.engine.catalog.node_names[node], due)

    def _no_place(self, what: str) -> Unmovable:
        return Unmovable(
            f"the instance has work at {what}, for which version {self.engine.version} has no place; name a renamed "
            "node in nodes=, or migrate the instance once that work is done"
        )


def mistakes_in_migration(old: Graph, new: Graph, pairs: Mapping[Node, Node]) -> Iterator[str]:
    for before, after in pairs.items():
        if before not in old.root.walk():
            yield f"{before!r} is not a node of the old version"
        elif after not in new.root.walk():
            yield f"{after!r} is not a node of the new version"
        elif before.kind != after.kind:
            yield f"{before.title} cannot become {after.title}, which is of another kind"
        elif list(pairs.values()).count(after) > 1:
            yield f"{after.title} cannot take the place of both {before.name} and another"


def _heirs(old: Catalog, new: Catalog, names: Mapping[str, str]) -> dict[Node, Node]:
    """A node's heir is of its kind, and in its scope's heir."""
    heirs = {old.root: new.root}
    named = {node.name: node for node in new.root.walk()}
    taken = {named[name] for name in names.values()}
    for node in old.root.walk():
        if node.scope is None or (scope := heirs.get(node.scope)) is None:
            continue
        inside = scope.name + node.name.removeprefix(node.scope.name) if scope is not new.root else node.name
        unnamed = (named.get(inside), new.nodes.get(old.node_names[node]))
        options = [named[names[node.name]]] if node.name in names else [each for each in unnamed if each not in taken]
        if heir := next((each for each in options if each and (each.kind, each.scope) == (node.kind, scope)), None):
            heirs[node] = heir
            taken.add(heir)
    return heirs


def _heir_of(flow: Flow, heirs: Mapping[Node, Node]) -> Flow | None:
    def alike(source: Node, target: Node | None) -> list[Flow]:
        kind = target, flow.is_control, flow.is_else
        return [each for each in source.outgoing if (each.target, each.is_control, each.is_else) == kind]

    found = alike(heirs[flow.source], heirs.get(flow.target)) if flow.source in heirs else []
    if len(found) == len(alike(flow.source, flow.target)) == 1:
        return found[0]
    return next((each for each in found if each.types == flow.types), None)


def _arms_itself(node: Node | None) -> bool:
    return node is not None and node.kind in EVENT_NODES and not node.incoming


def _tokens_in(frame: Frame) -> Iterator[Token]:
    yield from frame.selection
    parcels = [*frame.collected, *(parcel for queue in frame.queues.values() for parcel in queue.parcels)]
    for invocation in frame.invocations.values():
        parcels += (parcel for _, parcel in invocation.output)
        for arrival in (*invocation.pending, *invocation.waiting):
            yield from (*arrival.tokens, *arrival.others)
    yield from (token for parcel in parcels for token in parcel.tokens)
    yield from (token for firing in frame.firings for token in firing.tokens)
