"""What the gateway rewrites before it sends an event, and the read model before it stores one."""

import json
import re
from decimal import Decimal
from typing import Any, Literal
from urllib.parse import unquote, unquote_to_bytes

import msgspec
from fastapi import HTTPException
from pydantic import BaseModel

from fuzz.target import target
from stateflows_es.http.asgi import _canonical_path
from stateflows_es.http.casing import casing_of
from stateflows_es.model.errors import UsageError
from stateflows_es.readmodel.columns import as_jsonb


class Card(BaseModel):
    paid_by: Literal["card"]
    last_digits: str = ""


class Cash(BaseModel):
    paid_by: Literal["cash"]
    by_coin: dict[str, int] = {}


class Basket(BaseModel):
    total_cents: Decimal = Decimal(0)
    sub_baskets: list["Basket"] = []
    by_name: dict[str, "Basket"] = {}
    own_payment: Card | Cash | None = None
    a_pair: tuple[int, Card] | None = None
    any_value: Any = None


INWARD, OUTWARD = casing_of(Basket, "validation"), casing_of(Basket, "serialization")


def _without_casing(data: bytes) -> object:
    """Numbers stay as they were written."""

    def members(pairs: list[tuple[str, object]]) -> object:
        return "object", [(key.replace("_", "").lower(), value) for key, value in dict(pairs).items()]

    return json.loads(data, object_pairs_hook=members, parse_int=str.encode, parse_float=str.encode)


@target(
    [
        '{"totalCents":1.10,"subBaskets":[{"anyValue":{"keptKey":[1e400]}}],"byName":{"totalCents":{"totalCents":2}}}',
        '{"ownPayment":{"paidBy":"cash","byCoin":{"two_euro":1}},"a_pair":[1,{"paidBy":"card","lastDigits":"\\u00eb"}]}',
    ]
)
def camel_case(data: bytes) -> bool:
    try:  # The gateway has done this to the body.
        given = bytes(msgspec.json.decode(data, type=msgspec.Raw))
        expected = _without_casing(given.decode().encode())
    except (ValueError, RecursionError):
        return False
    try:
        rewritten = INWARD(given)
    except UsageError:
        return False
    assert _without_casing(rewritten) == expected
    assert INWARD(rewritten) == rewritten
    assert _without_casing(OUTWARD(rewritten)) == expected
    return True


@target(["stateMachines/Order/a%2Fb/pay", "entities/Zo%c3%ab/%25/status", ""])
def paths(data: bytes) -> bool:
    if not re.fullmatch(rb"[!->@-~]*", data):  # A server passes on nothing else.
        return False
    written = b"/stateflows/" + data
    try:
        path = _canonical_path({"root_path": "/stateflows", "path": unquote(written.decode()), "raw_path": written})
    except HTTPException as error:
        assert error.status_code == 400
        return False
    assert [*map(unquote_to_bytes, path.split("/"))] == [*map(unquote_to_bytes, written.split(b"/"))]
    return True


@target(['{"a":[1.5e300,"\\u00eb\\"[",null]}', '["\\u0000\\ud800",NaN,-Infinity,1e5000]'])
def jsonb(data: bytes) -> bool:
    """Whatever it is given, the result is JSON that PostgreSQL can hold."""

    def number(text: str) -> None:
        assert abs(Decimal(text).adjusted()) < 3000

    def constant(text: str) -> None:
        raise AssertionError(text)

    text = as_jsonb(data)
    value = json.loads(text, parse_int=number, parse_float=number, parse_constant=constant, object_pairs_hook=list)
    assert b"\\u0000" not in json.dumps(value, ensure_ascii=False).encode().replace(b"\\\\", b"")
    return not isinstance(value, str)
