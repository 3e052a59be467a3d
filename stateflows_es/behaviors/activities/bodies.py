"""What each kind of node does with its tokens when it fires (AC-9 to AC-22)."""

from collections.abc import Sequence
from typing import Any

from stateflows_es.behaviors import publishing
from stateflows_es.behaviors.activities.activation import Activation, check_declared
from stateflows_es.behaviors.activities.graph import PASS_ON, Node, Notice
from stateflows_es.behaviors.activities.kinds import Token, fits
from stateflows_es.behaviors.activities.marking import Firing, Parcel
from stateflows_es.behaviors.activities.scopes import Scopes
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.sending import resolve
from stateflows_es.model.keys import class_of
from stateflows_es.model.values import codec_of, type_name


async def execute(firing: Firing, activation: Activation, scopes: Scopes) -> None:
    node, kind = firing.node, firing.node.kind
    if node.body is not None:
        await _run_body(firing, activation, node.body.call)
    elif kind in PASS_ON or kind == "input":
        activation.pass_on(())
    elif kind == "accept":
        activation.add_output([firing.event])
    elif kind == "final":
        assert firing.frame.invocation is not None
        scopes.complete(firing.frame.invocation, firing.cause, firing)
    elif kind == "output" and firing.tokens:
        _collect(firing, activation)


def _collect(firing: Firing, activation: Activation) -> None:
    """A nested output pin keeps its tokens for its scope, and the root's publishes them."""
    pin, tokens, cause = firing.node, firing.tokens, firing.cause
    if pin.scope is not None and pin.scope.kind != "root":
        firing.frame.collected.append(Parcel(firing.id, tokens, cause))
        return
    retain, ttl, immediate, _ = pin.notice
    turn, ctx, publisher = activation.turn, activation.ctx, _publisher(activation.ctx, pin.notice)
    publishing.publish_written(turn, ctx, _written(tokens, pin), retain, ttl, immediate, publisher)
    if not cause.is_streamed:
        cause.output += tokens


def values_in(result: object) -> list[Any]:
    """What a function returned, as tokens."""
    if type(result) in (list, tuple):
        return list(result)  # type: ignore[call-overload, no-any-return]
    return [] if result is None else [result]


async def _run_body(firing: Firing, activation: Activation, body: Any) -> None:
    node, ctx = firing.node, activation.ctx
    event = [firing.event] if node.kind == "accept" else []
    result = await activation.call(body, *event, **activation.arguments(node.signature.parameters))
    if node.kind == "send":
        target = await activation.call(node.recipient) if callable(node.recipient) else node.recipient
        if target is not None and _exists(activation, target):
            ctx.send(target, result)  # type: ignore[arg-type]
    elif node.kind == "publish":
        retain, ttl, immediate, _ = node.notice
        publisher = _publisher(ctx, node.notice)
        for each in values_in(result):
            publishing.publish(
                activation.turn, ctx, each, retain=retain, ttl=ttl, immediate=immediate, publisher=publisher
            )
    else:
        output = values_in(result)
        if (declared := node.signature.gives) is not None:
            check_declared(node, output, declared, "returned")
        activation.add_output(output)


def _exists(activation: Activation, target: Any) -> bool:
    target = resolve(activation.turn, target)
    return target.app is not None or activation.turn.port.notices.has_class(class_of(target.key))


def _publisher(ctx: Context[Any], notice: Notice) -> str | None:
    return None if notice.audience == "self" else (ctx.parent if notice.audience == "parent" else ctx.root).key


def _written(tokens: Sequence[Token], pin: Node) -> list[tuple[object, str, bytes]]:
    forms = {kind: (_published_name(kind, pin), codec_of(kind).write) for kind in {token.kind for token in tokens}}
    written = []
    for token in tokens:
        (name, write), value = forms[token.kind], token.value
        written.append((value, name, write(value, name)))
    return written


def _published_name(kind: type, pin: Node) -> str:
    """The pin's own type, which is what a consumer asks for."""
    return type_name(kind if kind in pin.types else next((each for each in pin.types if fits(kind, (each,))), kind))
