"""A step's handlers, as they are or wrapped for observers.

A chart is compiled with one of the two, so a turn without observers pays nothing for them.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.hooks import Step, observe
from stateflows_es.behaviors.turn import Inline

Handler: TypeAlias = Callable[..., object]
Wrap: TypeAlias = Callable[[Step, Sequence[Handler]], tuple[Handler, ...]]


def unobserved(step: Step, handlers: Sequence[Handler]) -> tuple[Handler, ...]:
    return tuple(handlers)


def observed(step: Step, handlers: Sequence[Handler]) -> tuple[Handler, ...]:
    step = replace(step, _has_code=bool(handlers))

    async def perform(ctx: Context[Any], *rest: object) -> bool:
        for handler in handlers:
            result = await ctx._turn.settle(handler(ctx, *rest))
            if step.kind == "guard" and not result:
                return False
        return True

    def run(ctx: Context[Any], *rest: object) -> Awaitable[bool]:
        return Inline(observe(ctx._turn, ctx, step, partial(perform, ctx, *rest)))

    return (run,)
