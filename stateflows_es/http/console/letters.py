"""Open dead letters and held events: lists, redrives and discards them."""

from functools import partial
from typing import Annotated, Any

from fastapi import HTTPException, Response
from msgspec import Meta, Struct
from msgspec.structs import asdict

from stateflows_es.client.letters import Fate, discard_event, redrive_event
from stateflows_es.http.console.access import DASHBOARD, WITHHELD, Access, is_unruled, listable_classes
from stateflows_es.http.console.instances import place_of
from stateflows_es.http.console.parameters import Nothing, Paged
from stateflows_es.http.paging import visible_page
from stateflows_es.http.routes import Route
from stateflows_es.http.visits import Visit, json_response
from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import Event
from stateflows_es.model.keys import Key, canonical, class_of
from stateflows_es.model.results import Reply
from stateflows_es.model.values import event_to_wire
from stateflows_es.readmodel.queries import OpenLetter
from stateflows_es.runtime.letters.commands import Redrive
from stateflows_es.runtime.letters.records import name_of
from stateflows_es.runtime.mailboxes import PAUSES

_LAST_NUMBER = 10**15 - 1
_OPEN_TO_READERS = ("address", "letter", "state", "status", "time", "version")
# The owner's refusal names the command's option that would overrule it.
_OVERRULED_BY = {"--out-of-order": "out_of_order", "--force": "force"}


class _Wanted(Paged):
    instance: str | None = None


class _Choice(Struct, forbid_unknown_fields=True):
    address: str
    letter: Annotated[int, Meta(ge=0, lt=_LAST_NUMBER)] | None
    """None for the event that is held or waits."""
    event_id: str | None


class _RedriveChoice(_Choice):
    force: bool = False
    out_of_order: bool = False


async def list_letters(visit: Visit) -> Response:
    query, key = visit.query(_Wanted), None
    classes: list[str] | None
    if query.class_key is not None:
        access = await Access.demand(visit, query.class_key, query.instance)
        classes, key = [query.class_key], None if query.instance is None else access.key
    elif query.instance is not None:
        raise UsageError("the parameter instance needs the parameter class")
    else:
        classes = None if is_unruled(visit.site) else [each.class_key for each in await listable_classes(visit)]
    model = await visit.site.backend.read_model()

    async def fetch(after: str | None, limit: int) -> tuple[list[OpenLetter], str | None]:
        page = await model.letters(visit.tenant, classes, key, after, limit)
        return page.letters, page.next

    return json_response(await visible_page(fetch, partial(_show, visit), _cursor_of, query.after, query.limit))


async def redrive(visit: Visit) -> Response:
    choice = await visit.body(_RedriveChoice)
    if (letter := await _find(visit, choice)) is None:
        return _answer(Fate(True, "no longer open"))
    command = Redrive(
        letter=letter.letter, event_id=letter.event_id, force=choice.force, out_of_order=choice.out_of_order
    )
    fate = await redrive_event(partial(_order, visit, letter.address), command)
    access = await Access.to_key(visit, letter.address)
    if fate.result == "still open" and access and not await access.sees_data():
        fate = fate._replace(detail="")
    return _answer(fate)


async def discard(visit: Visit) -> Response:
    if (letter := await _find(visit, await visit.body(_Choice))) is None:
        return _answer(Fate(True, "no longer open"))
    return _answer(await discard_event(partial(_order, visit, letter.address), letter.letter, letter.event_id))


def _cursor_of(letter: OpenLetter) -> str:
    return PAUSES + letter.address if letter.letter is None else name_of(letter.address, letter.letter)


async def _show(visit: Visit, letter: OpenLetter) -> dict[str, Any] | None:
    if (access := await Access.to_key(visit, letter.address)) is None:
        return asdict(letter) | {"may": ["redrive", "discard"]} if is_unruled(visit.site) else None
    if not await access.sees_event(letter.type, letter.data):
        shown = {name: getattr(letter, name) for name in _OPEN_TO_READERS}
        return shown | WITHHELD | {"to": place_of(letter.address), "may": []}
    may = [deed for deed in ("redrive", "discard") if await _may(access, letter, deed)]
    # An error may quote the instance's data.
    error = letter.error if await access.sees_data() else None
    return asdict(letter) | {"to": place_of(letter.address), "error": error, "may": may}


async def _may(access: Access, letter: OpenLetter, deed: str) -> bool:
    own = Route.of("POST", DASHBOARD, deed)
    return not access.visit.site.hides(own) and await access.passes([own, *access.routes_to_send(letter.type)])


async def _find(visit: Visit, choice: _Choice) -> OpenLetter | None:
    """Its type decides who may act on it, so that comes from the read model and never from the request."""
    visit.query(Nothing)
    address = canonical(choice.address)
    key = Key.parse(address)
    if key.tenant != visit.tenant:
        raise HTTPException(404, "your tenant has no such instance")
    access = None if is_unruled(visit.site) else await Access.demand(visit, class_of(address), key.instance)
    before = _LAST_NUMBER if choice.letter is None else choice.letter - 1
    after = None if before < 0 else name_of(address, before)
    page = await (await visit.site.backend.read_model()).letters(visit.tenant, key=address, after=after, limit=1)
    letter = next((each for each in page.letters if each.letter == choice.letter), None)
    if letter and access:
        await access.require([visit.route, *access.routes_to_send(letter.type)])
        if not await access.sees_event(letter.type, letter.data):
            raise HTTPException(403, "you may not see this event")
    return letter if letter and letter.event_id == choice.event_id else None


async def _order(visit: Visit, address: str, command: Event) -> Reply:
    channel = await visit.site.backend.channel()
    return await channel.send(address, *event_to_wire(command, "a command"), {"source": "console"} | visit.attributes)


def _answer(fate: Fate) -> Response:
    """A refusal is an answer like any other, which the page explains."""
    options = (option for flag, option in _OVERRULED_BY.items() if fate.result == "refused" and flag in fate.detail)
    return json_response(fate._asdict() | {"overruled_by": next(options, None)})
