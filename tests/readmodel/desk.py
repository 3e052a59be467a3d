"""A help desk, whose tickets take any text, can be made to fail, and are deleted once they are closed."""

from datetime import timedelta
from decimal import Decimal

from pydantic import BaseModel, ConfigDict

from stateflows_es import Action, App, Event, StateMachine

is_down = set()


class Write(Event, name="desk.Write"):
    name: str = "text"
    text: str


class Bill(Event, name="desk.Bill"):
    euros: Decimal


class Rate(Event, name="desk.Rate"):
    stars: str


class Billed(Event, name="desk.Billed"):
    total: Decimal


class Escalate(Event, name="desk.Escalate"): ...


class Close(Event, name="desk.Close"): ...


class Mail(Event, name="desk.Mail"):
    text: str = ""


class Ticket(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    notes: dict[str, str] = {}
    total: Decimal = Decimal(0)
    bills: int = 0
    stars: float | None = None


def mail(ctx, event):
    if is_down:
        raise ConnectionError(f"cannot send {event.text}")


def bill(ctx, event):
    ctx.data.total += event.euros
    ctx.data.bills += 1
    ctx.publish(Billed(total=ctx.data.total))


def tickets(version):
    machine = StateMachine(
        "Ticket", data=Ticket, version=version, publish_info=False, keep_finalized=timedelta(milliseconds=1)
    )
    open_ = machine.state("Open", initial=True)
    open_.state("New", initial=True).on(Escalate, to=open_.state("Urgent"))
    open_.on(Write, do=lambda ctx, event: ctx.data.notes.update({event.name: event.text}))
    open_.on(Rate, do=lambda ctx, event: setattr(ctx.data, "stars", float(event.stars)))
    open_.on(Bill, do=bill)
    open_.on(Mail, do=mail)
    open_.on(Close, to=machine.final("Closed"))
    return machine


ticket, ticket2 = tickets(1), tickets(2)
ticket2.migrate(ticket)(lambda old: old)

invoice = StateMachine("Invoice", data=Ticket, publish_info=False, on_failure="hold")
due = invoice.state("Due", initial=True)
due.on(Mail, do=mail)
due.on(Close, to=invoice.final("Settled"))
due.after(timedelta(days=30), do=lambda ctx: None)

pager = Action("Pager", stateless=True, publish_info=False)
pager.run(lambda ctx, event: ctx.subscribe(ticket["watched"], Billed) if isinstance(event, Escalate) else None)


def build():
    return App("desk", [ticket, ticket2, invoice, pager], start_on={"Ticket": 1})


def record(target, event):
    return target.key, {"type": event.__markers__.name, "data": event.model_dump(mode="json")}


app = build()
