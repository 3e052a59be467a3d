"""The app's classes, with their counts and their diagrams."""

from collections.abc import Iterator
from typing import Any

from fastapi import HTTPException, Response
from pydantic import BaseModel, Field

from stateflows_es.contracts.json_schemas import for_export
from stateflows_es.contracts.names import digest
from stateflows_es.diagrams.definitions import Name, definitions_of
from stateflows_es.diagrams.mermaid import to_mermaid
from stateflows_es.diagrams.parts import Box
from stateflows_es.diagrams.picture import picture_of
from stateflows_es.http.console.access import Access, listable_classes
from stateflows_es.http.console.parameters import Nothing
from stateflows_es.http.offerings import Offering
from stateflows_es.http.site import Site
from stateflows_es.http.visits import Visit, json_response
from stateflows_es.model.errors import excerpt


class _Drawing(BaseModel):
    class_key: str = Field(alias="class")
    instance: str | None = None
    """For a caller who may read that instance, but not the whole class."""
    version: int | None = None


def summary_of(offering: Offering) -> dict[str, Any]:
    return {
        "id": offering.class_key,
        "kind": offering.kind,
        "name": offering.name,
        "versions": [behavior.version for behavior in offering.behaviors],
        "is_stateless": offering.is_stateless,
    }


def fingerprint_of(site: Site) -> str:
    """Of all that a page loads only once: the classes, their diagrams and their forms."""
    drawable = [definition for versions in definitions_of(site.app).values() for definition in versions.values()]
    taken = [kind for entry in site.entries if entry.contract for kind in entry.contract.takes]
    parts = [to_mermaid(picture_of("", each)) for each in drawable], [for_export(kind, "validation") for kind in taken]
    return digest(repr(([*map(summary_of, site.offerings.values())], parts)))


async def describe_app(visit: Visit) -> Response:
    """It needs neither Kafka nor the database, so the console can always show what is wrong with those."""
    visit.query(Nothing)
    definitions = definitions_of(visit.site.app)
    classes = []
    for offering in await listable_classes(visit):
        versions = definitions.get(Name(offering.kind, offering.name), {})
        depths: dict[str, int] = {}
        for version in sorted(versions, reverse=True):
            depths |= _depths_in(picture_of("", versions[version]).root)
        states = [{"name": name, "depth": depth} for name, depth in depths.items()]
        classes.append(
            summary_of(offering) | {"states": states, "shows_data": await Access(visit, offering).sees_data()}
        )
    session = {"caller": visit.caller and visit.caller.name, "may_sign_in": bool(visit.site.rules.schemes)}
    return json_response(session | {"name": visit.site.app.name, "tenant": visit.tenant, "classes": classes})


def _depths_in(box: Box, depth: int = 0) -> Iterator[tuple[str, int]]:
    """Each state or node, with the number of those around it."""
    for inner in box.boxes:
        if inner.subject is not None:
            yield inner.subject, depth
        yield from _depths_in(inner, depth + (inner.subject is not None))


async def count_instances(visit: Visit) -> Response:
    visit.query(Nothing)
    classes = [offering.class_key for offering in await listable_classes(visit)]
    counts = await (await visit.site.backend.read_model()).counts(visit.tenant)
    return json_response({class_key: counts[class_key] for class_key in classes if class_key in counts})


async def draw_class(visit: Visit) -> Response:
    query = visit.query(_Drawing)
    offering = (await Access.demand(visit, query.class_key, query.instance)).offering
    if not (versions := definitions_of(visit.site.app).get(Name(offering.kind, offering.name))):
        raise HTTPException(404, "only state machines and activities have diagrams")
    version = max(versions) if query.version is None else query.version
    if version not in versions:
        listed = ", ".join(map(str, sorted(versions)))
        raise HTTPException(404, f"this gateway has no such version of {excerpt(offering.name)}; it has {listed}")
    return json_response(picture_of(offering.name, versions[version]))
