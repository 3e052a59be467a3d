"""Runs one of an entity's steps inside its observers, and notes it if it fails."""

from collections.abc import Callable
from typing import Any

from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.hooks import Step, observe
from stateflows_es.behaviors.turn import Turn


async def perform(turn: Turn, step: Step, function: Callable[..., Any], *arguments: object) -> Any:
    async def call() -> Any:
        return function(*arguments)

    try:
        return await observe(turn, Context(turn), step, call) if turn.observers else function(*arguments)
    except Exception:
        turn.failed_steps += (step,)
        raise
