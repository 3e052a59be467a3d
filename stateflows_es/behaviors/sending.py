"""Staged sends, which leave if and when their turn commits."""

from collections.abc import Mapping

from stateflows_es.behaviors.spans import with_trace
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.envelope import trace_of
from stateflows_es.model.errors import UsageError
from stateflows_es.model.keys import DEFAULT_TENANT, Key, Target
from stateflows_es.model.outcome import Send


def resolve(turn: Turn, target: Target) -> Target:
    """The target in the turn's tenant, with an app only if that is another."""
    if not isinstance(target, Target):
        raise UsageError(f'a target is an instance, such as behavior["42"] or Target(ctx.key), not {target!r}')
    key = turn.envelope.key
    tenant, wanted = key[: key.index("/")], target.key[: target.key.index("/")]
    if wanted != tenant:
        if wanted != DEFAULT_TENANT:
            raise UsageError(f"{target} is in another tenant, and what a turn sends stays in its own")
        target = target.in_tenant(Key.parse(key).tenant)
    return Target(target.key) if target.app is not None and target.app == turn.port.app else target


def stage(
    turn: Turn,
    target: Target,
    name: str,
    data: bytes,
    attributes: Mapping[str, str] | None = None,
    marks: Mapping[str, str] | None = None,
) -> None:
    """For a resolved target. `attributes` may replace the id and the source."""
    given = {"id": turn.next_id(), **sender_of(turn), **(attributes or {})}
    send = Send(target.key, name, data, passed_on(turn, given, data), marks or {}, target.app)
    if turn.is_streamed:
        turn.port.check_fit(turn, send)
    turn.sends.append(send)


def sender_of(turn: Turn) -> dict[str, str]:
    return {"source": turn.envelope.key, **trace_of(turn.envelope.attributes)}


def passed_on(turn: Turn, attributes: Mapping[str, str], data: bytes) -> Mapping[str, str]:
    """In a traced turn, the current span takes the place of the context that its event came with."""
    return attributes if turn.span is None else with_trace(turn, attributes, data)


async def reach_other_apps(turn: Turn) -> None:
    """An app that does not exist fails the turn, while that is still possible."""
    for send in turn.sends:
        if send.app is not None and not turn.port.has_reached(send.app):
            await turn.settle(turn.port.reach(send.app))
