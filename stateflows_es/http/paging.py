"""Pages of which the caller may see only some items."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from stateflows_es.readmodel.queries import MAX_LIMIT, Filter, Listed, ReadModel

T = TypeVar("T")

MOST_PASSED_OVER = 20_000


async def visible_page(
    fetch: Callable[[str | None, int], Awaitable[tuple[list[T], str | None]]],
    show: Callable[[T], Awaitable[dict[str, Any] | None]],
    cursor_of: Callable[[T], str],
    after: str | None,
    limit: int,
) -> dict[str, Any]:
    """`show` gives None for an item to pass over. A cursor names its item, so `next` is always that of a shown one."""
    items: list[dict[str, Any]] = []
    last, size, passed_over = None, min(limit + 1, MAX_LIMIT), 0
    while passed_over < MOST_PASSED_OVER:
        found, after = await fetch(after, size)
        for item in found:
            if (shown := await show(item)) is None:
                passed_over += 1
            elif len(items) == limit:
                return {"items": items, "next": last}
            else:
                items.append(shown)
                last = cursor_of(item)
        if after is None:
            return {"items": items, "next": None}
        size = min(MAX_LIMIT, size * 4)
    return {"items": items, "next": last, "is_cut_short": True}


async def visible_instances(
    model: ReadModel,
    wanted: Filter,
    show: Callable[[Listed], Awaitable[dict[str, Any] | None]],
    after: str | None,
    limit: int,
) -> dict[str, Any]:
    async def fetch(after: str | None, limit: int) -> tuple[list[Listed], str | None]:
        page = await model.page(wanted, after, limit)
        return page.instances, page.next

    return await visible_page(fetch, show, lambda listed: listed.key, after, limit)
