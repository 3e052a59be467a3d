"""An instance's turns, with all that the caller may not see taken out."""

from typing import Any

from fastapi import Response
from pydantic import Field

from stateflows_es.http.console.access import WITHHELD, Access, is_unruled
from stateflows_es.http.console.instances import place_of
from stateflows_es.http.console.parameters import OneInstance
from stateflows_es.http.visits import Visit, json_response
from stateflows_es.readmodel.queries import PastTurn

_OPEN_TO_READERS = ("position", "revision", "time", "status", "states", "lifecycle", "version")


class _Turns(OneInstance):
    before: int | None = None
    limit: int = Field(50, ge=1, le=500)


async def list_turns(visit: Visit) -> Response:
    query = visit.query(_Turns)
    access = await Access.demand(visit, query.class_key, query.instance)
    history = await (await visit.site.backend.read_model()).history(access.key, query.before, query.limit)
    return json_response({"items": [await _show_turn(access, turn) for turn in history.turns], "next": history.next})


async def _show_turn(access: Access, turn: PastTurn) -> dict[str, Any]:
    shown: dict[str, Any] = {name: getattr(turn, name) for name in _OPEN_TO_READERS}
    sees_event, sees_data = await access.sees_event(turn.type, turn.data), await access.sees_data()
    shown["event"] = {"type": turn.type, "data": turn.data} if sees_event else WITHHELD
    shown["transitions"] = turn.transitions if sees_event else []
    # An error may quote the event or the data.
    shown["errors"] = turn.errors if (sees_event and sees_data) or not turn.errors else None
    if sees_data:
        shown |= {"data": turn.after, "changed": turn.changed}
    shown["published"] = [
        {"type": each["type"], "data": each["data"]}
        if await access.sees_notification(each["type"], each["data"])
        else WITHHELD
        for each in turn.published
    ]
    return shown | {"sent": [await _show_send(access, each) for each in turn.sent]}


async def _show_send(sender: Access, send: dict[str, Any]) -> dict[str, Any]:
    """The rules of both ends apply. A target that the console has no page for, or may not show, is not named."""
    event = {"type": send["type"], "data": send["data"]}
    if not await sender.sees_event(send["type"], send["data"]):
        return WITHHELD
    if "app" not in send and (target := await Access.to_key(sender.visit, send["key"])):
        return (
            event | {"to": place_of(send["key"])} if await target.sees_event(send["type"], send["data"]) else WITHHELD
        )
    return event | {"key": send["key"]} if is_unruled(sender.visit.site) else WITHHELD
