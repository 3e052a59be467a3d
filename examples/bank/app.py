"""Accounts, and transfers between them that happen wholly or not at all."""

import asyncio

from pydantic import BaseModel, Field

from stateflows_es import Aborted, Action, App, Context, Entity, Event, Refused, Request, Retry, Status


class Deposit(Event):
    cents: int = Field(gt=0)


class Withdraw(Event):
    cents: int = Field(gt=0)


class Transfer(Event):
    source: str
    to: str
    cents: int = Field(gt=0)


class Transferred(Event):
    cents: int


class Declined(Event):
    cents: int


class Balance(BaseModel):
    cents: int = 0


class GetBalance(Request[Balance]): ...


class Audit(Request[Balance]):
    """Asks for the sum of some accounts at one moment."""

    accounts: list[str]


account = Entity("Account", data=Balance, publish_info=False)


@account.mutation(Deposit)
def deposit(data: Balance, event: Deposit) -> None:
    data.cents += event.cents


@account.mutation(Withdraw, when=lambda data, event: data.cents >= event.cents)
def withdraw(data: Balance, event: Withdraw) -> None:
    data.cents -= event.cents


@account.projection(Balance)
def balance(data: Balance) -> Balance:
    return data


# A transaction is aborted if an account's worker is away for longer than its timeout.
transfer = Action("Transfer", retry=Retry(attempts=5, on=Aborted), publish_info=False)


@transfer.run
async def move_money(ctx: Context[None], event: Transfer) -> None:
    try:
        await ctx.call(account[event.source], Withdraw(cents=event.cents), join=True)
    except Refused as refused:
        if refused.result.status is not Status.NOT_CONSUMED:
            raise
        ctx.publish(Declined(cents=event.cents))
        return
    await ctx.call(account[event.to], Deposit(cents=event.cents), join=True)
    ctx.publish(Transferred(cents=event.cents))


audit = Action("Audit", stateless=True, retry=Retry(attempts=5, on=Aborted))


@audit.run
async def add_up(ctx: Context[None], event: Audit) -> None:
    reads = (ctx.request(account[name], GetBalance(), join=True) for name in event.accounts)
    ctx.respond(event, Balance(cents=sum(read.cents for read in await asyncio.gather(*reads))))


app = App("bank", [account, transfer, audit])
