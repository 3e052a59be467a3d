"""Users' values go to and from JSON unchanged, or are refused with the place that would change."""

import json
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, JsonValue, PrivateAttr, SecretStr, ValidationError, create_model

from stateflows_es.model.errors import Unstorable
from stateflows_es.model.outcome import problem
from stateflows_es.model.values import Codec, codec_of, problems_of

LONG = "12345678901234567.891"


class Line(BaseModel):
    price: Decimal


class DiscountedLine(Line):
    percent: int = 10


@dataclass
class Note:
    about: Any


class Cart(BaseModel):
    total: Decimal = Decimal(0)
    lines: list[Line] = []
    rates: dict[str, list[Decimal | None]] = {}
    count: int = Field(0, alias="itemCount")
    weight: float = 0.0
    when: datetime | None = None
    other: Any = None
    document: JsonValue = None
    note: Note | None = None


def read(annotation, text):
    return Codec(create_model("Holder", value=(annotation, ...))).from_wire(f'{{"value": {text}}}'.encode()).value


@pytest.mark.parametrize("number", [LONG, "0.1", "1.10", "12.0", "-0.30000000000000000001", "1e-400", "1E+400", "7"])
def test_a_decimal_gets_every_digit_at_any_depth(number):
    text = f'{{"total": {number}, "lines": [{{"price":\n{number}}}], "rates": {{"a": [null,{number}]}}}}'
    cart = codec_of(Cart).from_wire(text.encode())
    found = [cart.total, cart.lines[0].price, cart.rates["a"][1], codec_of(Decimal).from_wire(number.encode())]
    assert list(map(str, found)) == [str(Decimal(number))] * 4


@given(st.lists(st.decimals(allow_nan=False, allow_infinity=False), min_size=1))
def test_any_decimals_in_a_list_are_exact(numbers):
    assert codec_of(list[Decimal]).from_wire(f"[{', '.join(map(str, numbers))}]".encode()) == numbers


@pytest.mark.parametrize("annotation", [Decimal | None, int | Decimal, Decimal | str])
def test_a_decimal_in_a_union_is_exact(annotation):
    assert read(annotation, LONG) == Decimal(LONG)


def test_constraints_judge_the_digits_and_not_their_float():
    assert read(Annotated[Decimal, Field(gt=1)], "1.00000000000000000001") == Decimal("1.00000000000000000001")
    with pytest.raises(ValidationError, match="less than or equal to 1"):
        read(Annotated[Decimal, Field(le=1)], "1.00000000000000000001")


@pytest.mark.parametrize("number", ["0.1", "0.10", "0.10000000000000001"])
def test_fields_beside_a_decimal_still_get_floats(number):
    text = f'{{"total": 1.5, "weight": {number}, "other": [{number}], "document": {{"a": {number}}}}}'
    cart = codec_of(Cart).from_wire(text.encode())
    assert (cart.weight, cart.other, cart.document) == (0.1, [0.1], {"a": 0.1})
    assert codec_of(Cart).load(codec_of(Cart).store(cart.model_copy(deep=True), "data")) == cart


def test_a_strict_model_with_a_decimal_stays_strict():
    class Strict(BaseModel):
        model_config = ConfigDict(strict=True)
        price: Decimal
        day: date
        count: int

    def with_count(count):
        return codec_of(Strict).from_wire(f'{{"price": {LONG}, "day": "2030-01-31", "count": {count}}}'.encode())

    assert with_count("1") == Strict(price=Decimal(LONG), day=date(2030, 1, 31), count=1)
    for count in '"1"', "1.0":
        with pytest.raises(ValidationError, match="valid integer"):
            with_count(count)


@pytest.mark.parametrize(
    "data",
    [
        b'{"total": 1.5',
        b'{"total": NaN, "weight": 1.5}',
        b'{"total": 1e99999999999999999999999}',
        b'{"total": 1e-99999999999999999999999}',
        b'{"total": 1.5, "other": "\xff"}',
        b'{"total": 1.5, "other": ' + b"[" * 5000 + b"]" * 5000 + b"}",
    ],
    ids=lambda data: ascii(data[:32]),
)
def test_bad_data_is_a_validation_error(data):
    with pytest.raises(ValidationError):
        codec_of(Cart).from_wire(data)


def test_the_store_uses_field_names_and_the_wire_aliases():
    cart = Cart(itemCount=2, total=Decimal(LONG), when=datetime(2030, 1, 31, tzinfo=UTC))
    stored, sent = codec_of(Cart).store(cart, "data"), codec_of(Cart).to_wire(cart, "data")
    assert json.loads(stored)["count"] == json.loads(sent)["itemCount"] == 2
    assert json.loads(sent)["total"] == LONG
    assert codec_of(Cart).load(stored) == codec_of(Cart).from_wire(sent) == cart


LOSSES = {
    "data.lines[1] is a DiscountedLine, but": {"lines": [Line(price=1), DiscountedLine(price=1)]},
    "data.other['a'][0] is a tuple, but": {"other": {"a": [(1, 2)]}},
    "data.other is a date, but": {"other": date(2030, 1, 31)},
    "data.note.about is a Decimal, but": {"note": Note(Decimal("0.1"))},
    "the key of data.other[7] would not come back": {"other": {7: "a"}},
    "data.other is nan, which JSON cannot express": {"other": float("nan")},
    "data.other[0] is -inf, which JSON cannot express": {"other": [float("-inf")]},
    "data no longer fits its type: weight": {"weight": float("inf")},
    "data no longer fits its type: total": {"total": Decimal("NaN")},
    "data no longer fits its type: count": {"count": "many"},
    "data cannot be written as JSON: Unable": {"other": object()},
    "data cannot be written as JSON: Error": {"other": "\ud800"},
}


@pytest.mark.parametrize("message", LOSSES)
@pytest.mark.parametrize("write", [Codec.store, Codec.to_wire])
def test_data_that_would_change_is_refused_with_its_path(write, message):
    with pytest.raises(Unstorable) as refusal:
        write(codec_of(Cart), Cart().model_copy(update=LOSSES[message]), "data")
    assert str(refusal.value).startswith(message)


def test_hidden_fields_are_refused_once_they_hold_something():
    class Hidden(BaseModel):
        password: SecretStr | None = None
        scratch: int = Field(0, exclude=True)
        _tries: int = PrivateAttr(0)

    assert codec_of(Hidden).load(codec_of(Hidden).store(Hidden(), "data")) == Hidden()
    for name, value in {"password": SecretStr("swordfish"), "scratch": 1, "_tries": 1}.items():
        hidden = Hidden()
        setattr(hidden, name, value)
        with pytest.raises(Unstorable, match=f"data.{name} would come back") as refusal:
            codec_of(Hidden).store(hidden, "data")
        assert "swordfish" not in str(refusal.value)


def test_a_bare_infinity_never_goes_on_the_wire():
    class Bound(BaseModel):
        model_config = ConfigDict(ser_json_inf_nan="constants")
        most: float
        name: str = "Infinity"

    assert json.loads(codec_of(Bound).to_wire(Bound(most=1), "Bound")) == {"most": 1, "name": "Infinity"}
    with pytest.raises(Unstorable, match="Bound holds an infinite number"):
        codec_of(Bound).to_wire(Bound(most=float("inf")), "Bound")


def test_problems_name_their_fields_and_are_few():
    with pytest.raises(ValidationError) as invalid:
        codec_of(Cart).from_wire(json.dumps({"lines": [{}] * 1000}).encode())
    problems = problems_of(invalid.value)
    assert len(problems) == 20
    assert str(problems[3]) == "lines.3.price: Field required"


def test_a_problem_is_short_and_encodable_whatever_it_quotes():
    found = problem("\ud800" + "€" * 5000, "€" * 5000)
    assert 990 < len(found.message.encode()) <= 1000
    assert found.members == ("€" * 66,)
