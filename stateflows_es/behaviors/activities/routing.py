"""Offers a firing's output to its node's flows, and tries their targets (AC-3 to AC-7)."""

from collections.abc import Sequence

from stateflows_es.behaviors.activities.activation import Activation, Cancelled
from stateflows_es.behaviors.activities.graph import Flow, Node, Stage
from stateflows_es.behaviors.activities.kinds import Kinds, Token, fits, names_in
from stateflows_es.behaviors.activities.marking import Firing, Frame, Parcel, Queue, derive
from stateflows_es.behaviors.activities.scopes import Scopes
from stateflows_es.behaviors.functions import name_of
from stateflows_es.model.errors import UsageError

_CONTROL = Token(type(None), b"")


class Routing:
    def __init__(self, kinds: Kinds, scopes: Scopes) -> None:
        self._kinds = kinds
        self._scopes = scopes

    async def route(self, firing: Firing, activation: Activation, flows: Sequence[Flow]) -> None:
        """All the user's code runs before any token is queued, so the delivery is whole or not at all."""
        frame, is_exclusive = firing.frame, firing.node.is_exclusive
        offered = left = [*dict.fromkeys(activation.output), _CONTROL]
        deliveries: list[tuple[Flow, list[Token]]] = []
        for flow in flows:
            tokens = left if is_exclusive or flow.is_else else offered
            passed = await activation.observe(("flow", flow.label), self._pass, activation, flow, tokens)
            if passed or not flow.weight:
                deliveries.append((flow, [token for token in passed.values() if token is not _CONTROL]))
            if passed and (not is_exclusive or frame.home_of(flow.target).is_ready(flow, len(passed))):
                left = [token for token in left if token not in passed]
        if activation.turn.observers:
            await _show_targets(activation, frame, deliveries)
        if firing.is_cancelled:
            raise Cancelled
        targets: dict[Node, Frame] = {}
        cause = firing.heir or firing.cause
        for number, (flow, tokens) in enumerate(deliveries):
            home = frame.home_of(flow.target)
            home.queues.setdefault(flow, Queue()).add(flow, Parcel.pack(derive(firing.id, number), tokens, cause))
            if home.is_ready(flow) and home.runs(flow.target):
                targets[flow.target] = home
        for target, home in targets.items():
            self._scopes.try_node(target, home, cause, firing.id)

    async def _pass(self, activation: Activation, flow: Flow, offered: list[Token]) -> dict[Token, Token]:
        """Each token that the flow accepts, with what it has become."""
        if flow.is_control:
            passed = {token: token for token in offered if token is _CONTROL}
        else:
            passed = {token: token for token in offered if token is not _CONTROL and fits(token.kind, flow.takes)}
        for original in list(passed) if flow.stages else ():
            for stage in flow.stages:
                step = (stage.kind, flow.label)
                result = await activation.observe(step, self._apply, activation, stage, passed[original])
                if isinstance(result, Token):
                    passed[original] = result
                elif not result:
                    del passed[original]
                    break
        return passed

    async def _apply(self, activation: Activation, stage: Stage, token: Token) -> Token | bool:
        function = stage.function.call
        result = await (activation.call(function) if token is _CONTROL else activation.call(function, token.value))
        if stage.kind == "guard":
            return bool(result)
        if not fits(type(result), stage.gives) or (made := self._kinds.token(result)) is None:
            gives = f"is to give {names_in(stage.gives)}, not {type(result).__name__}"
            raise UsageError(f"the transformation {name_of(function)} {gives}")
        return made


async def _show_targets(activation: Activation, frame: Frame, deliveries: list[tuple[Flow, list[Token]]]) -> None:
    """Before the delivery, which an observer that waits must not split: a final node could then cancel the rest."""
    more = {flow: 1 if flow.is_control else len(tokens) for flow, tokens in deliveries}
    for target in dict.fromkeys(flow.target for flow in more):
        home = frame.home_of(target)
        ready = [
            flow
            for flow in target.incoming
            if home.is_ready(flow, more.get(flow, 0)) or (flow in more and not flow.weight)
        ]
        if home.runs(target) and more.keys() & ready:
            is_enabled = target.fires_on_any or len(ready) == len(target.incoming)
            await activation.observe(("activate", target.name, is_enabled), _nothing)


async def _nothing() -> None:
    pass
