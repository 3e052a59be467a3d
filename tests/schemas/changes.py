"""Changes to an event's fields, each with what Avro's rules make of it."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, create_model

from stateflows_es import App, Entity, Event


class Nothing(BaseModel): ...


def pay(fields):
    return create_model("Pay", __base__=Event, **fields)


def line(name="Line", **fields):
    return create_model(name, **fields)


def entity_taking(*events, version=1):
    entity = Entity("Purse", data=Nothing, version=version)
    for event in events:
        entity.mutation(event, do=lambda data, event: None)
    return entity


def app_taking(*events):
    return App("shop", [entity_taking(*events)])


CHANGES = {
    "a field with a default": ({"a": int}, {"a": int, "b": (str, "")}, ""),
    "a field that goes": ({"a": int, "b": int}, {"a": int}, ""),
    "a wider number": ({"a": int}, {"a": float}, ""),
    "now optional": ({"a": int}, {"a": int | None}, ""),
    "another symbol": ({"a": Literal["x"]}, {"a": Literal["y", "x"]}, ""),
    "bytes to text": ({"a": bytes}, {"a": str}, ""),
    "a required field": ({"a": int}, {"a": int, "b": str}, "Pay.b is new and has no default"),
    "a narrower number": ({"a": float}, {"a": int}, "Pay.a was double and is now long"),
    "a number to a decimal": ({"a": int}, {"a": Decimal}, "Pay.a was long and is now string"),
    "no longer optional": ({"a": int | None}, {"a": int}, "Pay.a could be null and is now long"),
    "a symbol that goes": ({"a": Literal["x", "y"]}, {"a": Literal["x"]}, "Pay.a has lost the symbol y"),
    "deep inside": (
        {"a": dict[str, list[line(b=str)]]},
        {"a": dict[str, list[line(b=bool)]]},
        "Pay.a[][].b was string and is now boolean",
    ),
    "a renamed model": ({"a": line(b=int)}, {"a": line("Row", b=int)}, "Pay.a was the record Line and is now the"),
}
BEYOND_AVROS_RULES = {"a number to a time": ({"a": int}, {"a": datetime}, "Pay.a was long and is now timestamp-micros")}
