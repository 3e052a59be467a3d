"""The test host with an app that has no timers and no services."""

import asyncio
import os
import socket
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from stateflows_es import App, Event, OutcomeUnknown, StateflowsError, StateMachine, Status, Target
from stateflows_es.model.errors import UsageError
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.snapshots import Snapshotter
from stateflows_es.testing import DeadLetter, TestHost
from tests.support import bank
from tests.support.bank import Books, Convert, Deposit, Deposited, Fail, GetBalance, Wait, account, door
from tests.support.waiting import until

START = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
async def host():
    bank.runs.clear()
    async with TestHost(bank.app, now=START) as host:
        yield host


async def test_a_send_is_committed_when_it_returns(host):
    result = await host.client[account["a"]].send(Deposit(cents=5))
    assert (result.status, result.revision) == (Status.CONSUMED, 1)
    assert host.data(account["a"]) == Books(entries=[5])
    assert host.published(Deposited) == [Deposited(cents=5, balance=5)]


async def test_requests_and_receipts_work_as_on_kafka(host):
    handle = host.client[account["a"]]
    results = [await handle.send(Deposit(cents=5), id="once") for _ in range(2)]
    assert [result.status for result in results] == [Status.CONSUMED, Status.DUPLICATED]
    assert await handle.request(GetBalance()) == 5
    assert str(await handle.request(Convert(rate=Decimal("1.10")))) == "1.10"
    assert (await handle.status()).states == ["Active"]


async def test_settle_runs_a_backlog_on_every_partition(host):
    for cents in range(3000):
        await host.client[account[str(cents % 30)]].post(Deposit(cents=cents))
    await host.settle()
    assert [host.data(account[str(n)]).entries for n in range(30)] == [[*range(n, 3000, 30)] for n in range(30)]


async def test_concurrent_senders_each_get_their_own_reply(host):
    await asyncio.gather(*(host.client[account[str(n)]].send(Deposit(cents=n)) for n in range(40)))
    assert await asyncio.gather(*(host.client[account[str(n)]].request(GetBalance()) for n in range(40))) == [
        *range(40)
    ]


async def test_settle_waits_for_an_async_handler_which_delays_no_other_instance(host, tmp_path):
    await host.client[account["slow"]].post(Wait(file=str(tmp_path / "go")))
    settling = asyncio.create_task(host.settle())
    for instance in "abcdef":
        await host.client[account[instance]].send(Deposit(cents=2))
    assert not settling.done()
    (tmp_path / "go").touch()
    await settling
    assert host.data(account["slow"]).entries == [1]


async def test_a_turn_past_its_deadline_fails(tmp_path):
    async with TestHost(bank.app, turn_timeout=0.01) as host:
        result = await host.client[account["a"]].send(Wait(file=str(tmp_path / "never")))
    assert result.status is Status.FAILED
    assert "deadline of 0.01 s" in result.errors[0].message


async def test_published_keeps_the_order_across_partitions_and_picks_an_instance(host):
    for cents in range(12):
        await host.client[account[str(cents % 6)]].send(Deposit(cents=cents))
    await host.client[account["0"]].send(Fail())
    assert [event.cents for event in host.published(Deposited)] == [*range(12)]
    assert [event.cents for event in host.published(Deposited, by=account["1"])] == [1, 7]


async def test_data_is_a_copy(host):
    await host.client[account["a"]].send(Deposit(cents=5))
    host.data(account["a"]).entries.clear()
    assert host.data(Target("host/StateMachine/Account/%61")).entries == [5]


async def test_a_machine_without_data_has_none_and_an_unborn_instance_is_an_error(host):
    await host.client[door["front"]].initialize()
    assert host.data(door["front"]) is None
    with pytest.raises(UsageError, match="Account/nobody is not initialized"):
        host.data(account["nobody"])


async def test_a_restart_recovers_state_and_receipts_and_runs_no_handler(host):
    handle = host.client[account["a"]]
    await handle.send(Deposit(cents=5), id="once")
    for _ in range(3):
        await host.restart()
    assert (await handle.send(Deposit(cents=5), id="once")).status is Status.DUPLICATED
    assert host.data(account["a"]).entries == [5]
    assert len(bank.runs) == len(host.published(Deposited)) == 1


async def test_a_restart_in_the_middle_of_a_turn_runs_it_again(host, tmp_path, monkeypatch):
    monkeypatch.setattr("stateflows_es.testing.host._RESTART_GRACE", 0.01)
    sending = asyncio.create_task(host.client[account["a"]].send(Wait(file=str(tmp_path / "go"))))
    await until(lambda: bank.runs)
    await host.restart()
    (tmp_path / "go").touch()
    assert (await sending).status is Status.CONSUMED
    assert bank.runs == [bank.runs[0]] * 2
    assert host.data(account["a"]).entries == [1]


async def test_a_restart_deploys_new_code_after_the_old_has_run_what_was_posted(host):
    doubling = StateMachine("Account", data=Books)
    doubling.state("Active", initial=True).on(Deposit, do=lambda ctx, event: bank.book(ctx, 2 * event.cents))
    await host.client[account["a"]].post(Deposit(cents=5))
    await host.restart(app=App("bank", [doubling]), accept=True)
    await host.client[account["a"]].send(Deposit(cents=5))
    assert host.data(account["a"]).entries == [5, 10]


async def test_g4_a_lost_commit_runs_the_handler_again_with_the_same_key(host):
    handle = host.client[account["a"]]
    for cents in range(20):
        host.crash_before_commit()
        await handle.status()  # commits a reply, but no turn
        assert (await handle.send(Deposit(cents=cents))).revision == cents + 1
    assert bank.runs[::2] == bank.runs[1::2]
    assert len(set(bank.runs)) == 20
    await host.restart()
    assert host.data(account["a"]).entries == [event.cents for event in host.published(Deposited)] == [*range(20)]


async def test_dead_letters_tell_the_event_and_the_cause(host):
    key = account["a"].key
    await host.client[account["a"]].send(Fail(message="stuck"))
    assert host.dead_letters() == [DeadLetter(key, Status.FAILED, "RuntimeError: stuck", "Fail", {"message": "stuck"})]
    for record in (key, b"\xff"), (None, '{"type": "Deposit"}'):
        await host.post_raw(*record)
        await host.settle()
    assert [(letter.key, letter.status, letter.type, letter.data) for letter in host.dead_letters()[1:]] == [
        (key, Status.INVALID, None, b"\xff"),
        (None, Status.INVALID, "Deposit", b'{"type": "Deposit"}'),
    ]


async def test_raw_records_run_in_either_mode_and_are_forwarded_to_their_home(host):
    for instance in "abcdef":
        key = account[instance].key
        await host.post_raw(key, '{"cents": 1}', headers={"ce_type": "Deposit"})
        await host.settle()
        await host.post_raw(None, f'{{"type": "Deposit", "subject": "{key}", "data": {{"cents": 2}}}}')
    await host.settle()
    assert [host.data(account[instance]).entries for instance in "abcdef"] == [[1, 2]] * 6


@pytest.mark.parametrize("now", [START, START.replace(tzinfo=None), START.astimezone(timezone(timedelta(hours=2)))])
async def test_handlers_and_records_see_virtual_time(now):
    class Look(Event): ...

    seen = []
    watch = StateMachine("Watch")
    watch.state("On", initial=True).on(Look, do=lambda ctx, _: seen.append((ctx.now, ctx.event_time)))
    async with TestHost(App("clock", [watch]), now=now) as host:
        await host.client[watch["w"]].send(Look())
        await host.advance(timedelta(days=3))
        await host.restart(after=timedelta(hours=1))
        await host.client[watch["w"]].send(Look())
        assert host.now == START + timedelta(days=3, hours=1)
    assert seen == [(START, START), (host.now, host.now)]


async def test_a_receipt_expires_in_virtual_time(host):
    handle = host.client[account["a"]]
    await handle.send(Deposit(cents=5), id="once")
    await host.advance(timedelta(hours=23))
    assert (await handle.send(Deposit(cents=5), id="once")).status is Status.DUPLICATED
    await host.advance(timedelta(hours=2))
    assert (await handle.send(Deposit(cents=5), id="once")).status is Status.CONSUMED


@pytest.fixture(params=[(Instances, "remember"), (Snapshotter, "note_commit")], ids=["in a turn", "in a commit"])
def broken_runtime(monkeypatch, request):
    monkeypatch.setattr(*request.param, lambda *arguments: 1 / 0)


@pytest.mark.usefixtures("broken_runtime")
async def test_a_partition_that_stops_is_raised_to_whoever_waits(host):
    handle = host.client[account["a"]]
    await handle.post(Deposit(cents=1))
    for wait in host.settle(), handle.send(Deposit(cents=1)), host.advance(timedelta(1)):
        with pytest.raises(StateflowsError, match=r"partition \d has stopped: ZeroDivisionError"):
            await wait


@pytest.mark.usefixtures("broken_runtime")
async def test_a_stop_that_nobody_waited_for_is_raised_on_leaving(caplog):
    with pytest.raises(StateflowsError, match="has stopped"):
        async with TestHost(bank.app) as host:
            await host.client[account["a"]].post(Deposit(cents=1))
            await until(lambda: "is stopped" in caplog.text)


async def test_it_needs_nothing_from_the_machine_and_leaves_nothing_running(tmp_path, monkeypatch):
    monkeypatch.setenv("STATEFLOWS_BOOTSTRAP_SERVERS", "not an address")
    monkeypatch.setenv("STATEFLOWS_TURN_TIMEOUT", "soon")
    monkeypatch.setenv("STATEFLOWS_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    tasks, threads = asyncio.all_tasks(), set(threading.enumerate())
    bank.runs.clear()
    with monkeypatch.context() as patch:
        patch.setattr(socket, "socket", None)
        async with TestHost(bank.app) as host:
            await host.client[account["a"]].send(Deposit(cents=1))
            await host.restart()
            await host.client[account["a"]].post(Wait(file=str(tmp_path / "never")))
            await until(lambda: len(bank.runs) == 2)
    assert asyncio.all_tasks() == tasks
    assert set(threading.enumerate()) <= threads
    assert not list(tmp_path.iterdir())


async def test_whoever_still_waits_when_the_block_ends_is_told(tmp_path):
    bank.runs.clear()
    async with TestHost(bank.app) as host:
        sending = asyncio.create_task(host.client[account["a"]].send(Wait(file=str(tmp_path / "never"))))
        await until(lambda: bank.runs)
        settling = asyncio.create_task(host.settle())
    with pytest.raises(OutcomeUnknown, match="the host has stopped"):
        await sending
    with pytest.raises(UsageError, match="is not running"):
        await settling


def test_pytest_does_not_collect_it(tmp_path):
    (tmp_path / "test_shop.py").write_text("from stateflows_es.testing import TestHost\ndef test_shop(): ...\n")
    command = sys.executable, "-m", "pytest", "--collect-only", "-q", "-W", "error::pytest.PytestCollectionWarning"
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    finished = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (finished.returncode, finished.stdout.split("\n\n")[0]) == (0, "test_shop.py::test_shop")


async def test_two_hosts_share_nothing(host):
    async with TestHost(bank.app, partitions=1) as other:
        await other.client[account["a"]].send(Deposit(cents=1))
    assert (host.published(Deposited), len(other.published(Deposited))) == ([], 1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda host: TestHost(account), "runs an App"),
        (lambda host: TestHost(bank.app, now="2030-01-01"), "now= takes a datetime"),
        (lambda host: TestHost(bank.app, now=datetime(1969, 1, 1)), "from 1970 on"),
        (lambda host: TestHost(bank.app, partitions=0), "partitions= takes a whole number"),
        (lambda host: TestHost(bank.app, turn_timeout=0), "turn_timeout= takes a positive"),
        (lambda host: TestHost(bank.app).client, "is not running"),
        (lambda host: TestHost(bank.app).settle(), "is not running"),
        (lambda host: host.__aenter__(), "already running"),
        (lambda host: host.advance(5), "takes a timedelta"),
        (lambda host: host.advance(timedelta(seconds=-1)), "not negative"),
        (lambda host: host.advance(timedelta.max), "past the year 9999"),
        (lambda host: host.restart(App("other", [])), "belongs to the app 'bank'"),
        (lambda host: host.data(account), "expected an instance"),
        (lambda host: host.published("Deposited"), "takes the class of an event or a token"),
        (lambda host: host.post_raw("key", {"type": "Deposit"}), "text or bytes"),
        (lambda host: host.post_raw("key", b"x" * 2**21), "Kafka would refuse"),
    ],
)
async def test_a_mistake_is_named(host, mistake, message):
    with pytest.raises(UsageError, match=message):
        await mistake(host)
