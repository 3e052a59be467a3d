"""Transfers, crashes and audits, without a broker."""

import asyncio
from collections.abc import AsyncIterator

import pytest

from stateflows_es import Action, App, Context, Status
from stateflows_es.testing import TestHost

from .__main__ import run
from .app import Audit, Balance, Declined, Deposit, GetBalance, Transfer, Transferred, account, app, audit, transfer


@pytest.fixture
async def host() -> AsyncIterator[TestHost]:
    async with TestHost(app) as host:
        for name in "ann", "bob":
            await host.client[account[name]].send(Deposit(cents=100))
        yield host


async def balances(host: TestHost) -> list[int]:
    return [(await host.client[account[name]].request(GetBalance())).cents for name in ("ann", "bob")]


async def test_a_transfer_moves_money_once_despite_a_crash(host: TestHost) -> None:
    host.crash_before_commit()
    await host.client[transfer["1"]].send(Transfer(source="ann", to="bob", cents=30))
    assert await balances(host) == [70, 130]
    assert host.published(Transferred) == [Transferred(cents=30)]


async def test_a_transfer_that_is_sent_again_with_its_id_moves_nothing(host: TestHost) -> None:
    event = Transfer(source="ann", to="bob", cents=30)
    await host.client[transfer["1"]].send(event, id="1")
    await host.restart()
    assert (await host.client[transfer["1"]].send(event, id="1")).status is Status.DUPLICATED
    assert await balances(host) == [70, 130]


async def test_an_overdraft_is_declined(host: TestHost) -> None:
    await host.client[transfer["1"]].send(Transfer(source="ann", to="bob", cents=101))
    assert await balances(host) == [100, 100]
    assert host.published(Declined) == [Declined(cents=101)]
    assert not host.dead_letters()


async def test_of_two_transfers_of_the_same_money_one_is_declined(host: TestHost) -> None:
    event = Transfer(source="ann", to="bob", cents=60)
    await asyncio.gather(*(host.client[transfer[name]].send(event) for name in "12"))
    assert await balances(host) == [40, 160]
    assert (host.published(Transferred), host.published(Declined)) == ([Transferred(cents=60)], [Declined(cents=60)])


async def test_opposing_transfers_all_commit_and_no_audit_sees_half_of_one(host: TestHost) -> None:
    audits = []
    for number in range(10):
        await host.client[transfer[f"there-{number}"]].post(Transfer(source="ann", to="bob", cents=7))
        await host.client[transfer[f"back-{number}"]].post(Transfer(source="bob", to="ann", cents=2))
        audits.append(await host.client[audit["1"]].request(Audit(accounts=["ann", "bob"])))
    await host.settle()
    assert audits == [Balance(cents=200)] * 10
    assert await balances(host) == [50, 150]


async def test_the_program_makes_each_transfer_once(host: TestHost) -> None:
    assert await run(host.client, accounts=3, transfers=30)
    assert len(host.published(Transferred)) + len(host.published(Declined)) == 30


async def test_the_program_notices_money_from_nowhere() -> None:
    forgery = Action("Transfer")

    @forgery.run
    async def only_deposit(ctx: Context[None], event: Transfer) -> None:
        await ctx.call(account[event.to], Deposit(cents=event.cents))

    async with TestHost(App("bank", [account, forgery, audit])) as host:
        assert not await run(host.client, accounts=2, transfers=1)
