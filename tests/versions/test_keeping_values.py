"""What a migration without a function, and a repair, leave as it was."""

from datetime import date, datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel, create_model

from tests.versions.support import hosting, migrate, order, repair, simple, stored

ONE = order()["1"]
LONG = "12345678901234567.89"


class Tag(BaseModel, frozen=True):
    name: str


class ColouredTag(Tag, frozen=True):
    colour: str = "red"


def holding(kind, value):
    return create_model("Data", it=(kind, value), other=(int, 0))


@pytest.mark.parametrize(
    ("old", "value", "new", "change"),
    [
        (Decimal, Decimal(LONG), float, f'data.it from "{LONG}" to 1.2345678901234568e+16'),
        (dict[str, list[int]], {"a": [2**53 + 1]}, dict[str, list[float]], "data.it.a[0] from 9007199254740993"),
        (list[int], [5, 5], set[int], "data.it from [5, 5] to [5]"),
        (str, "007", int, 'data.it from "007" to 7'),
        (int, 5, Decimal, None),
        (float, 0.1, Decimal, None),
        (Decimal, Decimal("5.00"), int, None),
        (set[Tag], {Tag(name=name) for name in "abcdefg"}, set[ColouredTag], None),
    ],
)
async def test_a_migration_without_a_function_changes_no_value(old, value, new, change):
    v1, v2 = simple(data=holding(old, value)), simple(2, data=holding(new, None))
    v2.migrate(v1)
    async with hosting(v1, v2, start_on={"Order": 1}) as host:
        await host.client[ONE].initialize()
        assert (await migrate(host, ONE)).startswith(f"Rejected: Data would change {change}" if change else "Consumed")


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (float | Decimal, Decimal(LONG)),
        (date | datetime, datetime.fromisoformat("2030-01-01T00:00")),
        (Decimal | str, Decimal(1)),
    ],
)
async def test_a_repair_leaves_the_other_fields_as_they_are_stored(kind, value):
    async with hosting(simple(data=holding(kind, value))) as host:
        await host.client[ONE].initialize()
        before = stored(host, ONE).data
        assert await repair(host, ONE, {"other": 1}) == "Consumed: "
        assert stored(host, ONE).data == before.replace(b'"other":0', b'"other":1')


@pytest.mark.parametrize(
    ("kind", "given", "kept"),
    [
        (dict[str, list[Decimal]], f'{{"a":[{LONG},1.50]}}', f'{{"a":["{LONG}","1.50"]}}'),
        (int | Decimal, LONG, f'"{LONG}"'),
        (float | Decimal, f'"{LONG}"', f'"{LONG}"'),
        (float, "1.50", "1.5"),
    ],
)
async def test_a_repair_keeps_the_digits_that_it_is_given(kind, given, kept):
    async with hosting(simple(data=holding(kind | None, None))) as host:
        await host.client[ONE].initialize()
        event = f'{{"operator": "ann", "reason": "typo", "data": {{"it": {given}}}}}'
        await host.post_raw(ONE.key, f'{{"type": "stateflows.Repair", "data": {event}}}')
        await host.settle()
        assert stored(host, ONE).data.decode() == f'{{"it":{kept},"other":0}}'
