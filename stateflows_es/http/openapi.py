"""The OpenAPI document: the generated routes from their contracts, and custom endpoints as FastAPI describes them."""

import json
import tomllib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import resources
from typing import Any

from fastapi import FastAPI, Response
from fastapi.openapi.utils import get_openapi

from stateflows_es.contracts.json_schemas import JsonSchema, Mode, for_document
from stateflows_es.contracts.names import digest
from stateflows_es.http.casing import camel, recase
from stateflows_es.http.jwt import Jwt
from stateflows_es.http.queries import Query
from stateflows_es.http.routes import Route
from stateflows_es.http.site import Contract, Entry, Site
from stateflows_es.http.visits import Visit, json_response
from stateflows_es.model.statuses import Status

_SCHEMAS = "#/components/schemas/"
_OWN = "app."
"""Keeps the names of an app's types apart from the shared ones."""


def add_document(site: Site, make: Callable[[], dict[str, Any]]) -> None:
    made = cache(make)

    async def get_document(visit: Visit) -> Response:
        return json_response(made() | {"servers": [{"url": visit.prefix or "/"}]})

    site.add(Route.of("GET", "openapi"), "/openapi.json", get_document)


def document_of(site: Site, api: FastAPI) -> dict[str, Any]:
    shared = tomllib.loads(resources.files(__package__).joinpath("openapi.toml").read_text())
    entries = [(entry, entry.contract) for entry in site.entries if entry.contract]
    describer = _Describer(shared["codes"], [contract for _, contract in entries])
    custom = get_openapi(title=site.app.name, version="", routes=api.routes)
    paths: dict[str, dict[str, Any]] = {}
    for entry, contract in entries:
        paths.setdefault(entry.path, {})[entry.route.method.lower()] = describer.operation(entry, contract)
    for entry in site.entries:
        method, path = entry.route.method.lower(), without_converters(entry.path)
        if entry.contract is None and (operation := custom["paths"].get(path, {}).get(method)):
            operation["responses"].pop("422", None)  # FastAPI's, which is a 400 here
            operation["responses"] = describer.refusals(entry) | operation["responses"]
            paths.setdefault(path, {})[method] = operation
        if operation := paths.get(path, {}).get(method):
            _place(site, entry, operation)
    schemas = custom.get("components", {}).get("schemas", {}) | shared["schemas"] | describer.definitions
    components = custom.get("components", {}) | {"parameters": shared["parameters"]}
    components["schemas"] = schemas | {"EventStatus": {"enum": [status.value for status in Status]}}
    components["schemas"]["NotificationNames"] = {"type": "array", "items": {"enum": site.names.in_camel_case}}
    if site.rules.schemes:
        components["securitySchemes"] = components.get("securitySchemes", {}) | _security_schemes(site)
    document = {"paths": paths, "components": components}
    return {"openapi": "3.1.0", "info": {"title": site.app.name, "version": digest(json.dumps(document))}, **document}


def without_converters(path: str) -> str:
    return "/".join(
        f"{part.partition(':')[0]}}}" if part[:1] == "{" and ":" in part else part for part in path.split("/")
    )


def _place(site: Site, entry: Entry, operation: dict[str, Any]) -> None:
    operation["operationId"] = camel(f"{entry.route.method.lower()} {without_converters(entry.path)}")
    if offering := entry.route.offering:
        operation.setdefault("tags", [offering.name])
    if "{instance}" in entry.path:
        others = [each for each in operation.get("parameters", ()) if each.get("name") != "instance"]
        operation["parameters"] = [_parameter("instance"), *others]
    if site.requirements(entry.route):
        operation["security"] = [{name: []} for name in _security_schemes(site)]


def _security_schemes(site: Site) -> dict[str, Any]:
    """A scheme of the user's own may read anything, so it is not described."""
    bearer = {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}
    return {name: bearer for name, scheme in site.rules.schemes.items() if isinstance(scheme, Jwt)}


class _Describer:
    def __init__(self, codes: dict[str, str], contracts: list[Contract]) -> None:
        self._codes = codes
        uses: list[tuple[Any, Mode]] = [(kind, "validation") for each in contracts for kind in each.takes]
        uses += [(kind, "serialization") for each in contracts for kind in each.gives]
        self._schemas, definitions = for_document(dict.fromkeys(uses), _SCHEMAS + _OWN)
        self.definitions = {_OWN + name: schema for name, schema in definitions.items()}
        recase({"$defs": self.definitions, "anyOf": list(self._schemas.values())})

    def operation(self, entry: Entry, contract: Contract) -> dict[str, Any]:
        parameters = list(_query_parameters(contract))
        responses = self._successes(entry, contract) | self.refusals(entry)
        if any(each["name"] == "stream" for each in parameters):
            parameters.append(_parameter("lastEventId"))
            responses["200"]["content"]["text/event-stream"] = {}
        if entry.route.method != "GET":
            parameters.append(_parameter("idempotencyKey"))
        operation = {"summary": contract.summary, "parameters": parameters, "responses": responses}
        if contract.body:
            schema = self._body(contract)
            operation["requestBody"] = {"required": bool(schema["required"]), "content": _json(schema)}
        return operation

    def refusals(self, entry: Entry) -> dict[str, Any]:
        schema = {"anyOf": [_to("Reply"), _to("Problem")]} if entry.instance else _to("Problem")
        codes = (
            [code for code in self._codes if code >= "400"] if entry.instance else ["400", "401", "403", "404", "503"]
        )
        return {code: {"description": self._codes[code], "content": _json(schema)} for code in codes}

    def _successes(self, entry: Entry, contract: Contract) -> dict[str, Any]:
        given = self._any_of(contract.gives, "serialization")
        match contract.answer:
            case "classes" | "instances":
                item = _to("BehaviorClass" if contract.answer == "classes" else "ListedInstance")
                return {"200": {"description": contract.summary, "content": _json({"type": "array", "items": item})}}
            case "token":
                return {"200": {"description": "It", "content": _json(given)}, "204": {"description": "None came"}}
            case "status" | "tokens":
                given = _to("BehaviorInfo" if contract.answer == "status" else "OutputTokens")
            case "field":
                given = _object({"name": {"type": "string"}, "value": given}, ["name", "value"])
        schema = {"allOf": [_to("Reply"), {"properties": {"response": given}}]} if given else _to("Reply")
        codes = ["200"] if entry.route.method == "GET" else ["200", "201", "202"]
        return {code: {"description": self._codes[code], "content": _json(schema)} for code in codes}

    def _body(self, contract: Contract) -> JsonSchema:
        taken = self._any_of(contract.takes, "validation")
        if contract.body == "tokens":
            return _object({"tokens": {"type": "array", "items": taken}}, ["tokens"])
        if contract.body == "field":
            return _object({"event": taken}, ["event"])
        names = {"anyOf": [_to("NotificationNames"), {"type": "null"}]}
        if all(model.model_fields for model in contract.takes):
            return _object({"event": taken, "requestedNotifications": names}, ["event"])
        return _object({"event": {"anyOf": [taken, {"type": "null"}]}, "requestedNotifications": names}, [])

    def _any_of(self, kinds: Iterable[Any], mode: Mode) -> JsonSchema:
        schemas = [self._schemas[kind, mode] for kind in kinds]
        return {} if not schemas else schemas[0] if len(schemas) == 1 else {"anyOf": schemas}


def _query_parameters(contract: Contract) -> Iterator[dict[str, Any]]:
    schema = (contract.query or Query).model_json_schema()
    for name, field in schema["properties"].items():
        field = {word: value for word, value in field.items() if word != "title" and value is not None}
        field |= field.pop("anyOf", [{}])[0]  # A query has no null.
        if name == "names":
            field = _to("NotificationNames") | {"minItems": 1}
        about = {"description": field.pop("description")} if "description" in field else {}
        yield {"name": name, "in": "query", "required": name in schema.get("required", ()), "schema": field, **about}


def _object(properties: dict[str, JsonSchema], required: list[str]) -> JsonSchema:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _json(schema: JsonSchema) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}


def _to(name: str) -> JsonSchema:
    return {"$ref": _SCHEMAS + name}


def _parameter(name: str) -> dict[str, str]:
    return {"$ref": f"#/components/parameters/{name}"}
