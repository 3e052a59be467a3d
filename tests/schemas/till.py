"""An app whose events have every kind of field, and may be deferred, held or streamed."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, NaiveDatetime

from stateflows_es import App, Event, Request, StateMachine
from tests.support import ward


class Currency(Enum):
    EUR = "EUR"
    USD = "USD"


class Floor(IntEnum):
    GROUND = 0
    FIRST = 1


class Card(BaseModel):
    kind: Literal["card"]
    last4: str


class Cash(BaseModel):
    kind: Literal["cash"]
    notes: list[int]


class Item(BaseModel):
    """It may be a bundle."""

    price: Decimal
    parts: list["Item"] = []


class Seal(BaseModel):
    model_config = ConfigDict(val_json_bytes="hex", ser_json_bytes="hex")
    mac: bytes


class Sale(Event, name="Ring Up/Sale"):
    id: UUID
    total: Decimal = Field(alias="total-due")
    currency: Currency
    floor: Floor
    lane: Literal["self service", "staffed"]
    method: Annotated[Card | Cash, Field(discriminator="kind")]
    items: list[Item]
    taxes: dict[int, Decimal]
    place: tuple[float, str]
    at: datetime
    local: NaiveDatetime
    day: date
    opens: time
    took: timedelta
    photo: Base64Bytes
    label: bytes
    seal: Seal
    extra: Any
    code: int | datetime | UUID | None
    金額: bool
    note: str | None = None
    copies: int = 1
    returns_by: date = date(2031, 1, 1)


class Charge(Event):
    amount: Decimal
    memo: str = ""


class Charged(Event):
    amount: Decimal


class GetTakings(Request[Decimal]): ...


class Lock(Event): ...


class Unlock(Event): ...


class Takings(BaseModel):
    amounts: list[Decimal] = []
    sales: list[Sale] = []


till = StateMachine("Till", data=Takings)
unlocked, locked = till.state("Unlocked", initial=True), till.state("Locked")
unlocked.on(Lock, to=locked)
locked.on(Unlock, to=unlocked)
locked.defer(Charge)
unlocked.on(Sale, do=lambda ctx, sale: ctx.data.sales.append(sale))
unlocked.on(GetTakings, do=lambda ctx, request: ctx.respond(request, sum(ctx.data.amounts, Decimal())))


@unlocked.on(Charge)
def charge(ctx, event):
    if event.amount < 0:
        raise ValueError("the till gives nothing back")
    ctx.data.amounts.append(event.amount)
    ctx.publish(Charged(amount=event.amount))


app = App("till", [till, ward.ingest])

SALE_JSON = """{
  "id": "7b0f7e4e-5c3b-4d0a-9a51-0c6f4f1b2a33", "total-due": "12345678901234567890.123456789012345678901",
  "currency": "EUR", "floor": 1, "lane": "self service", "method": {"kind": "cash", "notes": [5, -9223372036854775808]},
  "items": [{"price": "1.10", "parts": [{"price": "0.10", "parts": []}]}], "taxes": {"19": "0.21"},
  "place": [0.1, "Zo\\u00eb"], "at": "2030-01-31T12:00:00.000001Z", "local": "1969-12-31T23:59:59.999999",
  "day": "2030-01-31", "opens": "08:30:00", "took": "PT1.5S", "photo": "/wD+", "label": "caf\\u00e9",
  "seal": {"mac": "ff00"}, "extra": {"any": [1, null]}, "code": 7, "\\u91d1\\u984d": true
}"""
SALE_AVRO = {
    "id": "7b0f7e4e-5c3b-4d0a-9a51-0c6f4f1b2a33",
    "total_due": "12345678901234567890.123456789012345678901",
    "currency": "EUR",
    "floor": 1,
    "lane": "self service",
    "method": {"kind": "cash", "notes": [5, -(2**63)]},
    "items": [{"price": "1.10", "parts": [{"price": "0.10"}]}],
    "taxes": {"19": "0.21"},
    "place": [0.1, "Zoë"],
    "at": 1_896_091_200_000_001,
    "local": -1,
    "day": 21_945,
    "opens": 30_600_000_000,
    "took": "PT1.5S",
    "photo": b"\xff\x00\xfe",
    "label": "café".encode(),
    "seal": {"mac": b"\xff\x00"},
    "extra": {"json": '{"any": [1, null]}'},
    "code": 7,
    "u91D1u984D": True,
}
