"""The shop: its behaviors, the topic that payments come from, and its outside services."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from stateflows_es import App, Event, Record, Target

from .mail import mail
from .order import order
from .payment import Received, payment
from .stock import stock


class PrintingCarrier:
    """Stands where a client of a real carrier's API would."""

    async def buy_label(self, address: str, key: str) -> str:
        print(f"a label for {address}", flush=True)
        return f"TRACK-{key[:8]}"

    async def book_pickup(self, tracking: str, key: str) -> None:
        print(f"a pickup of {tracking}", flush=True)


class PrintingMailer:
    async def send(self, to: str, text: str, key: str) -> None:
        print(f"a mail to {to}: {text}", flush=True)


@asynccontextmanager
async def services() -> AsyncIterator[list[object]]:
    yield [PrintingCarrier(), PrintingMailer()]


app = App("orders", [order, stock, payment, mail], lifespan=services)


@app.source("payments")
def route_payment(record: Record) -> Iterable[tuple[Target, Event]]:
    received = Received.model_validate_json(record.value or b"")
    yield payment[received.id], received
