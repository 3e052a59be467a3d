"""Offers a firing's output to its node's flows, and tries their targets (AC-3 to AC-7)."""

from collections.abc import Sequence

from stateflows_es.behaviors.activities.activation import Activation, Cancelled
from stateflows_es.behaviors.activities.graph import Flow, Node, Stage
from stateflows_es.behaviors.activities.kinds import Kinds, Token, fits, names_in
from stateflows_es.behaviors.activities.marking import Firing, Frame, Parcel, Queue
from stateflows_es.behaviors.activities.scopes import Scopes
from stateflows_es.behaviors.hooks import name_of
from stateflows_es.model.errors import UsageError

_CONTROL = Token(type(None), b"")


class Routing:
    def __init__(self, kinds: Kinds, scopes: Scopes) -> None:
        self._kinds = kinds
        self._scopes = scopes

    async def route(self, firing: Firing, activation: Activation, flows: Sequence[Flow]) -> None:
        """Every guard runs before any token is queued, so a guard that raises leaves the marking as it was."""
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
        if firing.is_cancelled:
            raise Cancelled
        targets: dict[Node, Frame] = {}
        cause = firing.heir or firing.cause
        for number, (flow, tokens) in enumerate(deliveries):
            home = frame.home_of(flow.target)
            home.queues.setdefault(flow, Queue()).add(flow, Parcel(f"{firing.id}.{number}", tokens, cause))
            if home.is_ready(flow) and home.invocation and home.invocation.node is flow.target.scope:
                targets[flow.target] = home
        if not activation.turn.observers:
            for target, home in targets.items():
                self._scopes.try_node(target, home, cause, firing.id)
            return

        async def activate(target: Node, home: Frame) -> None:
            self._scopes.try_node(target, home, cause, firing.id)

        for target, home in targets.items():
            await activation.observe(("activate", target.name, home.can_fire(target)), activate, target, home)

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
            gives = f"is to give {names_in(stage.gives)}, and gave a {type(result).__name__}"
            raise UsageError(f"the transformation {name_of(function)} {gives}")
        return made
