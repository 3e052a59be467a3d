"""The shop, with a payments topic of the test's own and a buyer who follows the stock of pens."""

import os

from pydantic import BaseModel

from examples.orders.app import route_payment, services
from examples.orders.mail import mail
from examples.orders.order import order
from examples.orders.payment import payment
from examples.orders.stock import StockLevel, stock
from stateflows_es import App, StateMachine


class Watched(BaseModel):
    levels: list[int] = []


buyer = StateMachine("Buyer", data=Watched)
watching = buyer.state("Watching", initial=True)
watching.on_entry(lambda ctx: ctx.subscribe(stock["pen"], StockLevel))
watching.on(StockLevel, do=lambda ctx, level: ctx.data.levels.append(level.free))


def build(payments):
    app = App("orders", [order, stock, payment, mail, buyer], lifespan=services)
    app.source(payments)(route_payment)
    return app


app = build(os.environ.get("PAYMENTS", "payments"))
