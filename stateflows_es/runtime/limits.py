"""Refusing what would not fit its topic."""

from stateflows_es.runtime.timers import OverLimit


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise OverLimit(f"{what} is too large: {size:,} bytes, and the limit is {limit:,}")
