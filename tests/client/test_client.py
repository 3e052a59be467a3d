import asyncio
import time
from contextlib import asynccontextmanager
from decimal import Decimal

import pytest
from fastapi import FastAPI, Request

from stateflows_es import Client, OutcomeUnknown, Refused, StateflowsError, Status, Target, Worker
from stateflows_es.kafka.connection import PATIENCE
from tests.http.support import serving
from tests.support import bank
from tests.support.bank import account, door
from tests.support.cluster import values_of
from tests.support.faults import frozen
from tests.support.waiting import until


async def test_send_returns_once_the_outcome_is_committed(wide_stage):
    async with wide_stage.worker(), wide_stage.client() as client:
        result = await client[account["a"]].send(bank.Deposit(cents=5))
        assert (result.status, result.revision, result.response, result.errors) == (Status.CONSUMED, 1, None, ())
        assert await wide_stage.entries() == {"a": [5]}


async def test_post_returns_once_kafka_has_the_event_and_needs_no_worker(stage):
    async with stage.client() as client:
        await client[account["a"]].post(bank.Deposit(cents=5))
        assert len(await stage.read("events")) == 1
    await stage.drain()
    assert await stage.entries() == {"a": [5]}
    assert await stage.read("replies") == []


async def test_b_22_a_request_gives_its_typed_response(stage):
    rate = Decimal("0.123456789012345678901234567890")
    async with stage.worker(), stage.client() as client:
        assert await client[account["a"]].request(bank.Withdraw(cents=5)) == -5
        assert str(await client[account["a"]].request(bank.Convert(rate=rate))) == str(rate)


async def test_b_22_a_request_that_nobody_answers_raises(stage):
    async with stage.worker(), stage.client() as client:
        await client[account["a"]].send(bank.Close())
        with pytest.raises(Refused, match="GetBalance ended NotConsumed: no handler responded") as refused:
            await client[account["a"]].request(bank.GetBalance())
    assert refused.value.result.status is Status.NOT_CONSUMED


async def test_b_21_reads_are_not_journaled(stage):
    async with stage.worker(), stage.client() as client:
        a = client[account["a"]]
        await a.send(bank.Deposit(cents=5))
        assert await a.request(bank.GetBalance()) == 5
        info = await a.status()
        assert (await client[account["never"]].status()).status == "NotInitialized"
    assert (info.key, info.status, info.version, info.states) == (account["a"].key, "Initialized", 1, ["Active"])
    assert [record.key for record in await stage.read("journal") if record.key] == [account["a"].key.encode()]


async def test_an_instance_is_initialized_finalized_and_reset(stage):
    async with stage.worker(), stage.client() as client:
        front = client[door["front"]]
        assert (await front.initialize()).status is Status.INITIALIZED
        assert (await front.initialize()).status is Status.NOT_INITIALIZED
        assert (await front.status()).expected_events == ["Close"]
        assert (await front.finalize()).status is Status.CONSUMED
        assert (await front.status()).status == "Finalized"
        assert (await front.reset()).revision == 4
        assert await stage.export() == {}
    assert await stage.read("dead-letters") == []


async def test_a_failure_is_a_result_with_its_cause(stage):
    async with stage.worker(), stage.client() as client:
        result = await client[account["a"]].send(bank.Fail())
    assert result.status is Status.FAILED
    assert [error.message for error in result.errors] == ["RuntimeError: the vault is stuck"]


async def test_b_2_tenants_share_no_instance_and_no_receipt(stage):
    async with stage.worker(), stage.client() as client:
        for tenant in "north", "south":
            target = Target(f"{tenant}/StateMachine/Account/a")
            assert await client[target].request(bank.Withdraw(cents=5), id="same") == -5
    assert len(await stage.read("notifications")) == 2


async def test_concurrent_sends_keep_their_order_and_get_their_own_replies(wide_stage):
    async with wide_stage.worker(), wide_stage.client() as client, wide_stage.client() as other:
        sends = [
            sender[account[f"{name}{number % 10}"]].request(bank.Withdraw(cents=number))
            for name, sender in (("a", client), ("b", other))
            for number in range(500)
        ]
        balances = await asyncio.gather(*sends)
    assert balances == 2 * [-sum(range(number % 10, number + 1, 10)) for number in range(500)]


async def test_a_send_that_times_out_says_that_no_worker_is_running(stage):
    async with stage.client(timeout=3) as client:
        with pytest.raises(OutcomeUnknown, match=r"no worker is running.*will run then"):
            await client[account["a"]].send(bank.Deposit(cents=5))
    await stage.drain()
    assert await stage.entries() == {"a": [5]}


async def test_a_send_that_times_out_does_not_blame_a_worker_that_runs(stage):
    async with stage.worker(), stage.client(timeout=3) as client:
        await client[account["a"]].post(bank.Wait(file=str(stage.directory / "gate")))
        await until(lambda: bank.runs)
        with pytest.raises(OutcomeUnknown, match="will still run"):
            await client[account["a"]].send(bank.Deposit(cents=5))
        (stage.directory / "gate").touch()


async def test_every_send_keeps_its_timeout_when_kafka_does_not_answer(wide_stage, broker):
    async with wide_stage.client(timeout=0.5) as client:
        with frozen(broker):
            async with asyncio.timeout(PATIENCE):
                sends = [client[account[str(number)]].send(bank.Close()) for number in range(20)]
                errors = await asyncio.gather(*sends, return_exceptions=True)
    assert {(type(error), str(error)) for error in errors} == {
        (OutcomeUnknown, "the event was not sent: Kafka did not answer within 0.5 s")
    }
    assert await wide_stage.read("events") == []


async def test_a_send_tells_the_worker_how_long_it_waits(stage):
    async with stage.worker(), stage.client(timeout=45.5) as client:
        await client[account["a"]].status()
    assert [value["replytimeout"] for value in values_of(await stage.read("events"))] == ["45.5"]


async def test_mistakes_are_refused_before_anything_is_sent(stage):
    async with stage.client() as client:
        a = client[account["a"]]
        with pytest.raises(StateflowsError, match=r"Note is too large: .* the limit is 1,048,576"):
            await a.post(bank.Note(name="n", text="x" * 2**20, times=1))
        with pytest.raises(StateflowsError, match="takes an instance of an Event class"):
            await a.post(bank.Close)
        with pytest.raises(StateflowsError, match="id must be text"):
            await a.post(bank.Close(), id=42)
        with pytest.raises(StateflowsError, match="indexed by an instance"):
            client[account]
    with pytest.raises(StateflowsError, match="the client is not open"):
        await a.post(bank.Close())
    assert await stage.read("events") == []


async def test_a_worker_and_a_client_run_in_a_fastapi_lifespan_on_the_settings_that_they_are_given(stage):
    given, state_dir = {"bootstrap_servers": stage.servers, "prefix": stage.prefix}, stage.directory / "given"
    stage.set(bootstrap_servers="no address", prefix="elsewhere")

    @asynccontextmanager
    async def lifespan(api):
        async with Worker(bank.app, state_dir=state_dir, **given), Client(bank.app, **given) as client:
            yield {"client": client}

    api = FastAPI(lifespan=lifespan)

    @api.post("/withdraw")
    async def withdraw(request: Request) -> int:
        return await request.state.client[account["a"]].request(bank.Withdraw(cents=5))

    async with serving(api) as http:
        assert [(await http.post("/withdraw")).json() for _ in range(2)] == [-5, -10]
    assert (any(state_dir.iterdir()), stage.state_dir.exists()) == (True, False)


async def test_a_client_without_topics_says_how_to_create_them(bare_stage):
    began = time.monotonic()
    with pytest.raises(StateflowsError, match="stateflows topics create"):
        async with Client(bank.app):
            pass
    assert time.monotonic() - began < 10
