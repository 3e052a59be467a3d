"""A help desk for the console to show, and a gateway with a rule of each kind."""

from datetime import date, timedelta
from decimal import Decimal
from enum import StrEnum
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, Field, PositiveInt

from stateflows_es import Activity, App, Context, Entity, Event, StateMachine


class Priority(StrEnum):
    LOW = "low"
    HIGH = "high"


class Part(BaseModel):
    part_name: str
    count: PositiveInt = 1


class Site(BaseModel):
    city: str
    floor: int | None = None


class Annex(Site): ...


class Open(Event):
    title: str


class Assign(Event): ...


class Close(Event): ...


class Quote(Event):
    price: Decimal
    serial_number: int
    priority: Priority
    parts: list[Part]
    site: Site
    due: date
    hours: dict[str, float] = Field(default_factory=dict)
    visit_at: AwareDatetime | None = None
    billing_site: Site | None = None
    is_urgent: bool = False


class Bill(Event):
    """Fails until the file exists."""

    rates: str


class Appraise(Event):
    remark: str
    rates: str = "."


class Verdict(Event):
    text: str


class Remind(Event):
    text: str


class Deposit(Event):
    cents: int
    rates: str = "."


class Case(BaseModel):
    title: str = ""
    quote: Quote | None = None
    bills: int = 0


class Purse(BaseModel):
    cents: int = 0


def read_rates(path: str) -> None:
    if not Path(path).exists():
        raise FileNotFoundError(f"no rates at {path}")


def deposit(purse: Purse, event: Deposit) -> None:
    read_rates(event.rates)
    purse.cents += event.cents


vault, wallet = Entity("Vault", data=Purse), Entity("Wallet", data=Purse)
vault.mutation(Deposit)(deposit)
wallet.mutation(Deposit)(deposit)

ticket = StateMachine("Ticket", data=Case)
new, working = ticket.state("New", initial=True), ticket.state("Working")
triage, fixing = working.state("Triage", initial=True), working.state("Fixing")
closed = ticket.final("Closed")
triage.on(Assign, to=fixing)
working.on(Close, to=closed)
working.after(timedelta(days=3), to=closed)
working.on(Remind)


@new.on(Open, to=working)
def open_ticket(ctx: Context[Case], event: Open) -> None:
    ctx.data.title = event.title
    ctx.schedule(ticket[ctx.instance].in_tenant(ctx.tenant), Remind(text="call back"), after=timedelta(days=1))


@working.on(Quote)
def keep_quote(ctx: Context[Case], event: Quote) -> None:
    ctx.data.quote = event


@working.on(Bill)
def bill(ctx: Context[Case], event: Bill) -> None:
    read_rates(event.rates)
    ctx.data.bills += 1


@working.on(Appraise)
def appraise(ctx: Context[Case], event: Appraise) -> None:
    read_rates(event.rates)
    ctx.publish(Verdict(text=f"verdict on {event.remark}"))
    ctx.send(vault["fees"], Deposit(cents=7))


# It publishes no status, and holds an event that fails.
meter = StateMachine("Meter", data=Case, publish_info=False, on_failure="hold")
idle, running = meter.state("Idle", initial=True), meter.state("Running")
idle.on(Assign, to=running)
running.on(Bill, do=bill)

intake = Activity("Intake")
for kind in Part, Site:
    intake.input(kind).flow(to=intake.output(kind))

app = App("desk", [ticket, meter, wallet, vault, intake])


def is_not_private(caller, instance):
    return "boss" in caller.roles or not (instance or "").startswith("private")


def lay_down_rules(gateway):
    gateway.require("dashboard", roles=["staff"])
    gateway.require(ticket, policy=is_not_private)
    gateway.require(meter, roles=["boss"])
    for secret in Appraise, Verdict, Remind:
        gateway.require(secret, roles=["boss"])
    gateway.require(Bill, roles=["boss"], method="POST")
    gateway.require(wallet, "cents", roles=["boss"], method="GET")
    gateway.require(intake, Site, roles=["boss"])
    gateway.hide(vault)
