"""Fetches a schema from a registry with Confluent's REST API. It blocks."""

import json
from base64 import b64encode
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote
from urllib.request import Request, build_opener

import msgspec

from stateflows_es.model.errors import excerpt
from stateflows_es.settings import Settings
from stateflows_es.wire.avro_types import BadSchema, EventSchema

_MAX_ANSWER_BYTES = 16 << 20
_MAX_REFERENCES = 200
# The registry's codes for a subject, a version and a schema that it lacks. Any other 404 may be a wrong URL.
_NOT_FOUND = (40401, 40402, 40403)


class Unreachable(Exception):
    """The registry has not said whether it has the schema."""


class _Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class _Answer(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class _Refusal(msgspec.Struct):
    error_code: int


class Registry:
    def __init__(self, settings: Settings) -> None:
        self.url = settings.schema_registry_url
        self.timeout = settings.schema_registry_timeout
        self._authorization = None
        if (password := settings.schema_registry_password) or settings.schema_registry_user:
            pair = f"{settings.schema_registry_user or ''}:{password.get_secret_value() if password else ''}"
            self._authorization = f"Basic {b64encode(pair.encode(errors='surrogateescape')).decode()}"

    def fetch(self, schema_id: int) -> EventSchema:
        """Raises `Unreachable`, or `BadSchema` if the registry's answer is that no event can be read with it."""
        answer = self._get(f"schemas/ids/{schema_id}", "there is no such schema")
        references: list[Any] = []
        self._gather(answer, set(), references)
        return EventSchema(_avro_in(answer), references)

    def _gather(self, answer: _Answer, seen: set[_Reference], schemas: list[Any]) -> None:
        for reference in answer.references or ():
            if reference not in seen:
                seen.add(reference)
                if len(seen) > _MAX_REFERENCES:
                    raise BadSchema(f"it has more than {_MAX_REFERENCES} references")
                # A version that was deleted softly still serves the schemas that refer to it.
                path = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}?deleted=true"
                name = f"version {reference.version} of {excerpt(reference.subject)}"
                referred = self._get(path, f"it refers to {name}, which the registry lacks")
                self._gather(referred, seen, schemas)
                schemas.append(_avro_in(referred))

    def _get(self, path: str, if_missing: str) -> _Answer:
        accepted = "application/vnd.schemaregistry.v1+json, application/json"
        request = Request(f"{self.url}/{path}", headers={"Accept": accepted})
        if self._authorization:  # A redirect may lead to another host.
            request.add_unredirected_header("Authorization", self._authorization)
        try:
            try:
                with build_opener().open(request, timeout=self.timeout) as response:
                    body = response.read(_MAX_ANSWER_BYTES + 1)
                if len(body) > _MAX_ANSWER_BYTES:
                    raise Unreachable(f"its answer has more than {_MAX_ANSWER_BYTES:,} bytes")
                return msgspec.json.decode(body, type=_Answer)
            except HTTPError as error:
                with error:
                    if error.code == 404 and _code_in(error.read(_MAX_ANSWER_BYTES)) in _NOT_FOUND:
                        raise BadSchema(if_missing) from None
                raise Unreachable(f"it answers HTTP {error.code}{_advice_on(error.code)}") from None
        except URLError as error:
            raise Unreachable(str(error.reason)) from None
        except OSError as error:
            raise Unreachable(str(error)) from None
        except (HTTPException, ValueError, RecursionError):  # Their text may quote the answer, and that the request.
            raise Unreachable(f"its answer is not a schema registry's{_advice_on(404)}") from None


def _code_in(body: bytes) -> int | None:
    try:
        return msgspec.json.decode(body, type=_Refusal).error_code
    except ValueError:
        return None


def _advice_on(status: int) -> str:
    if status in (401, 403):
        return "; check STATEFLOWS_SCHEMA_REGISTRY_USER and _PASSWORD"
    return "; check STATEFLOWS_SCHEMA_REGISTRY_URL" * (status == 404)


def _avro_in(answer: _Answer) -> Any:
    if answer.schema_type not in (None, "AVRO"):
        raise BadSchema(f"its schemaType is {excerpt(answer.schema_type or '')}, not AVRO")
    try:
        return json.loads(answer.schema)
    except (ValueError, RecursionError):
        raise BadSchema("it is no Avro schema, since it is not JSON") from None
