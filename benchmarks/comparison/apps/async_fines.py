"""The fines example with every guard and effect in an `async def` that does not suspend."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from stateflows_es._fines.app import fine

from stateflows_es import App


def as_async(handler: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    @wraps(handler)
    async def run(ctx: Any, event: Any) -> Any:
        return handler(ctx, event)

    return run


for state in fine._blueprint.states():
    for transition in state._transitions:
        for handlers in transition._guards, transition._effects:
            handlers[:] = map(as_async, handlers)

app = App("fines", [fine])
