from decimal import Decimal

import pytest

from stateflows_es.model.errors import UsageError
from stateflows_es.readmodel.filters import Condition, Filter, parse_age


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("total>=100", (("total",), ">=", Decimal(100))),
        (' customer.name = "Zoë" ', (("customer", "name"), "=", "Zoë")),
        ("lines.0.sku!=A 1", (("lines", "0", "sku"), "!=", "A 1")),
        ('"a.b=c".d=null', (("a.b=c", "d"), "=", None)),
        ('zip="0100"', (("zip",), "=", "0100")),
        ("paid=false", (("paid",), "=", False)),
        ("rate<-0.1000000000000000000001", (("rate",), "<", Decimal("-0.1000000000000000000001"))),
    ],
)
def test_a_condition_is_read(text, parts):
    assert Condition.parse(text) == Condition(*parts)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("total", "is not a condition"),
        ("=1", "is not a condition"),
        ("a..b=1", "is not a condition"),
        ("total=", "ends in a number"),
        ("total==1", "ends in a number"),
        ("tags=[1]", "ends in a number"),
        ('name="open', "one JSON string"),
        ("paid<true", "compared with = or !="),
        ("total>1e99999", "too long or too large"),
    ],
)
def test_a_bad_condition_is_refused(text, cause):
    with pytest.raises(UsageError, match=cause):
        Condition.parse(text)


def test_an_age_is_read():
    assert [*map(parse_age, ["90s", "15m", "1.5h", "3d", "20ms"])] == [90_000, 900_000, 5_400_000, 259_200_000, 20]
    for text in "", "3", "-1s", "1y", "1e3s", "٣d":
        with pytest.raises(UsageError, match="an age is a number"):
            parse_age(text)


@pytest.mark.parametrize(
    "wrong", [{"status": "Done"}, {"version": 2**31}, {"version": -1}, {"older_than": 10**20}, {"tenant": ""}], ids=str
)
def test_a_bad_filter_is_refused(wrong):
    with pytest.raises(UsageError):
        Filter(**wrong)
