"""An app's AsyncAPI 3 document: `topology/asyncapi.toml`, with the app's own messages added."""

import json
import tomllib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import msgspec

from stateflows_es.app import App
from stateflows_es.contracts.json_schemas import JsonSchema, for_export
from stateflows_es.contracts.messages import Message
from stateflows_es.contracts.names import digest, plain_name
from stateflows_es.contracts.writers import derived
from stateflows_es.model.events import BUILT_INS, RAISED_WITHIN, Request, response_type
from stateflows_es.model.results import Reply
from stateflows_es.model.topics import Topic

_AVRO_FORMAT = "application/vnd.apache.avro;version=1.9.0"
_SCHEMAS = "#/components/schemas/"
_NO_DATA = {"type": "null"}
_BY_NAME = frozenset({"properties", "patternProperties"})
_VALUES = frozenset({"enum", "const", "default", "examples", "required"})


def asyncapi_of(app: App, prefix: str, messages: Sequence[Message]) -> dict[str, Any]:
    built_in = [
        Message("event", name, event, for_export(event, "validation"), stem=f"built-in.{plain_name(name)}")
        for name, event in sorted(BUILT_INS.items())
        if event not in RAISED_WITHIN
    ]
    document = _Document(prefix, [*messages, *built_in]).whole
    for topic in sorted(app._sources):
        name = f"source.{topic}"
        document["channels"][name] = {"address": topic, "description": "A topic whose records the app makes events of."}
        document["operations"][name] = {"action": "receive", "channel": _to(f"#/channels/{name}")}
    document["info"] = {"title": app.name, "version": digest(json.dumps(document))} | document["info"]
    return document


class _Document:
    def __init__(self, prefix: str, messages: Sequence[Message]) -> None:
        self.whole = _topology("asyncapi.toml")
        self._schemas = self.whole["components"]["schemas"]
        self._messages = messages
        for topic, settings in _topology("topics.toml").items():
            channel = {"address": Topic(topic).under(prefix)} | self.whole["channels"][topic]
            self.whole["channels"][topic] = channel | {"bindings": {"kafka": _binding(settings)}}
        self._add_schema("Result", msgspec.json.schema(Reply))
        for message in messages:
            self._add_schema(_id(message), message.json_schema)
        for message in messages:
            if message.role == "event":
                self._add_event(message)
            elif message.role == "response":
                self._add_response(message)
            elif message.role == "notification":
                self._add_notification(message)
        self._complete_the_shared()

    def _add_schema(self, name: str, schema: JsonSchema) -> None:
        self._schemas[name] = _draft_7(schema, name)
        for inner, definition in schema.get("$defs", {}).items():
            self._schemas[f"{name}.{plain_name(inner)}"] = _draft_7(definition, name)

    def _add_message(self, name: str, message: dict[str, Any], *channels: str) -> dict[str, str]:
        self.whole["components"]["messages"][name] = message
        for channel in channels:
            self.whole["channels"][channel]["messages"][name] = _to(f"#/components/messages/{name}")
        return _to(f"#/channels/{channels[0]}/messages/{name}")

    def _add_event(self, event: Message) -> None:
        name, takers = _id(event), ", ".join(f"{class_key} v{version}" for class_key, version in event.behaviors)
        shared = {"name": event.name, "bindings": {"kafka": {"key": _to(_SCHEMAS + "Key")}}}
        plain = {"headers": _headers("EventHeaders", ce_type=event.name), "payload": _to(_SCHEMAS + name)}
        forms = [self._add_message(name, shared | plain, "events")]
        if event.avro is not None:
            avro = {
                "summary": f"Its single-object fingerprint is {derived(event.name, event.model).fingerprint}.",
                "contentType": "application/avro",
                "headers": _headers("EventHeaders", ce_type=event.name, **{"content-type": "application/avro"}),
                "payload": {"schemaFormat": _AVRO_FORMAT, "schema": event.avro},
            }
            forms.append(self._add_message(f"{name}.avro", shared | avro, "events"))
        self.whole["operations"][name] = {
            "action": "receive",
            "summary": f"Taken by {takers}." if takers else "Built in.",
            "channel": _to("#/channels/events"),
            "messages": forms,
            "reply": {
                "channel": _to("#/channels/replies"),
                "messages": [_to(f"#/channels/replies/messages/{self._result_of(event)}")],
            },
        }

    def _result_of(self, event: Message) -> str:
        if not issubclass(event.model, Request):
            return "Result"
        wanted = "response", event.name, response_type(event.model)
        return next(_id(each) for each in self._messages if (each.role, each.name, each.model) == wanted)

    def _add_response(self, response: Message) -> None:
        given = {"properties": {"response": {"anyOf": [_to(_SCHEMAS + _id(response)), {"type": "null"}]}}}
        own = {"summary": f"How a {response.name} ended.", "payload": {"allOf": [_to(_SCHEMAS + "Result"), given]}}
        self._add_message(_id(response), self.whole["components"]["messages"]["Result"] | own, "replies")

    def _add_notification(self, notification: Message) -> None:
        message = {
            "name": notification.name,
            "headers": _headers("NotificationHeaders", ce_type=notification.name),
            "payload": _to(_SCHEMAS + _id(notification)),
        }
        # The call that publishes it may retain it, whatever its class says.
        self._add_message(_id(notification), message, "notifications", "retained")

    def _complete_the_shared(self) -> None:
        attributes = self._schemas["Attributes"]["properties"]
        self._schemas["EventHeaders"] = {
            "type": "object",
            "properties": {f"ce_{name}": schema | {"type": "string"} for name, schema in attributes.items()},
        }
        events = [
            {"properties": {"type": {"const": each.name}, "data": {"anyOf": [_to(_SCHEMAS + _id(each)), _NO_DATA]}}}
            for each in self._messages
            if each.role == "event"
        ]
        self._schemas["Structured"] = {"allOf": [_to(_SCHEMAS + "Attributes"), {"anyOf": events}]}
        known = sorted({each.name for each in self._messages if each.role == "notification"})
        headers = _headers("NotificationHeaders")
        if known:
            headers["properties"]["ce_type"] = {"not": {"enum": known}}
        self.whole["components"]["messages"]["OtherNotification"]["headers"] = headers


def _topology(name: str) -> dict[str, Any]:
    return tomllib.loads((files("stateflows_es._topology") / name).read_text())


def _id(message: Message) -> str:
    return f"{message.role}.{message.stem}"


def _to(target: str) -> dict[str, str]:
    return {"$ref": target}


def _headers(shared: str, **fixed: str) -> JsonSchema:
    properties = {name: {"const": text} for name, text in fixed.items()}
    return {"type": "object", "allOf": [_to(_SCHEMAS + shared)], "properties": properties, "required": list(fixed)}


def _binding(settings: dict[str, Any]) -> dict[str, Any]:
    config = settings["config"] | {"cleanup.policy": [settings["config"]["cleanup.policy"]]}
    count = {"partitions": settings["partitions"]} if "partitions" in settings else {}
    return count | {"topicConfiguration": config, "bindingVersion": "0.5.0"}


def _draft_7(schema: Any, owner: str) -> Any:
    """AsyncAPI's dialect is older than pydantic's, and has a `discriminator` of its own."""
    if isinstance(schema, list):
        return [_draft_7(each, owner) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result: JsonSchema = {}
    for key, value in schema.items():
        if key == "$ref" and value.startswith("#/$defs/"):
            result[key] = f"{_SCHEMAS}{owner}.{plain_name(value.removeprefix('#/$defs/'))}"
        elif key in _BY_NAME:
            result[key] = {name: _draft_7(each, owner) for name, each in value.items()}
        elif key not in ("$defs", "$schema", "discriminator"):
            result[key] = value if key in _VALUES else _draft_7(value, owner)
    if "prefixItems" in result:
        rest = {"additionalItems": result["items"]} if "items" in result else {}
        result |= {"items": result.pop("prefixItems"), **rest}
    return result
