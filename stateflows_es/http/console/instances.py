"""One instance, as the read model has it."""

from typing import Any

from fastapi import Response
from msgspec.structs import asdict

from stateflows_es.http.console.access import WITHHELD, Access
from stateflows_es.http.console.parameters import OneInstance
from stateflows_es.http.visits import Visit, json_response
from stateflows_es.model.keys import Key, class_of
from stateflows_es.readmodel.queries import Listed

_OPEN_TO_READERS = ("key", "status", "version", "revision", "states", "created", "updated")


def place_of(key: str) -> dict[str, str]:
    """What the page needs to link to an instance."""
    return {"class": class_of(key), "name": Key.parse(key).name, "instance": Key.parse(key).instance}


def outline_of(row: Listed) -> dict[str, Any]:
    """What anyone may see who may read the instance."""
    return place_of(row.key) | {name: getattr(row, name) for name in _OPEN_TO_READERS} | {"halts": row.halts}


async def show_instance(visit: Visit) -> Response:
    """null for one that the read model does not have. A page opens on that too, to send its first event."""
    query = visit.query(OneInstance)
    access = await Access.demand(visit, query.class_key, query.instance)
    if (found := await (await visit.site.backend.read_model()).instance(access.key)) is None:
        return json_response(None)
    schedules = [
        asdict(each) if await access.sees_event(each.type, each.data) else WITHHELD | {"due": each.due}
        for each in found.schedules
    ]
    data = {"data": found.data, "state_data": found.state_data} if await access.sees_data() else {}
    pending: dict[str, object] = {"timers": found.timers, "schedules": schedules, "retry": found.retry}
    if found.retry and not await access.sees_event(found.retry.type, None):
        pending["retry"] = asdict(found.retry) | WITHHELD | {"type": None}
    return json_response(outline_of(found) | data | {"paused": found.paused} | pending)
