"""What a guard, an action or a timer is called in a diagram."""

import ast
import linecache
from functools import lru_cache, partial
from types import CodeType
from typing import Any

from stateflows_es.behaviors.behavior import Behavior
from stateflows_es.behaviors.machines.vertices import State
from stateflows_es.behaviors.timers import TimeTrigger

_LONGEST_EXPRESSION = 60


def name_of(handler: Any) -> str:
    if isinstance(handler, Behavior):
        return f"«{handler.kind}» {handler.name}"
    if isinstance(handler, partial):
        return name_of(handler.func)
    name = str(getattr(handler, "__name__", type(handler).__name__))
    if isinstance(owner := getattr(handler, "__self__", None), State):
        return f"{owner.name}.{name}"
    if name == "<lambda>" and hasattr(handler, "__code__"):
        text = _expression_of(handler.__code__) or "lambda"
        return text if len(text) <= _LONGEST_EXPRESSION else f"{text[:_LONGEST_EXPRESSION]}…"
    return name


def timer_name(timer: TimeTrigger) -> str:
    return f"{timer.kind} {name_of(timer.value)}" if timer.is_computed else timer.label


def _expression_of(code: CodeType) -> str | None:
    """A line may hold several lambdas. This one's body is the smallest that spans all its instructions."""
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column and end_column
    ]
    bodies = [
        node.body
        for node in _lambdas_in(code.co_filename)
        if node.lineno == code.co_firstlineno
        and all(_start(node.body) <= start and end <= _end(node.body) for start, end in spans)
    ]
    return ast.unparse(max(bodies, key=_start)) if bodies and spans else None


def _start(node: ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _end(node: ast.expr) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


@lru_cache(maxsize=16)
def _lambdas_in(file: str) -> list[ast.Lambda]:
    return [node for node in ast.walk(ast.parse("".join(linecache.getlines(file)))) if isinstance(node, ast.Lambda)]
