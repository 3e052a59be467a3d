"""Pages of instances: of one class, or found by name across all."""

from typing import Any

from fastapi import Response

from stateflows_es.http.console.access import Access, listable_classes
from stateflows_es.http.console.instances import outline_of
from stateflows_es.http.console.parameters import Paged
from stateflows_es.http.paging import visible_instances
from stateflows_es.http.visits import Visit, json_response
from stateflows_es.model.errors import UsageError
from stateflows_es.readmodel.queries import Condition, Filter, Listed


class _Wanted(Paged):
    search: str | None = None
    state: str | None = None
    status: str | None = None
    data: list[str] = []  # noqa: RUF012


async def list_instances(visit: Visit) -> Response:
    query = visit.query(_Wanted)
    if query.class_key is not None:
        whole = await Access.demand(visit, query.class_key, None)
        classes = [whole.offering]
        if query.data:
            await whole.require_data()
    elif query.data:
        raise UsageError("a filter on data needs the parameter class")
    else:
        classes = await listable_classes(visit)
    wanted = Filter(
        tenant=visit.tenant,
        classes=[offering.class_key for offering in classes],
        state=query.state,
        status=query.status,
        data=[Condition.parse(text) for text in query.data],
        search=query.search,
    )
    model = await visit.site.backend.read_model()

    async def show(row: Listed) -> dict[str, Any] | None:
        access = await Access.to_key(visit, row.key)
        # That a row meets a condition tells of its data.
        if access is None or (query.data and not await access.sees_data()):
            return None
        return outline_of(row)

    return json_response(await visible_instances(model, wanted, show, query.after, query.limit))
