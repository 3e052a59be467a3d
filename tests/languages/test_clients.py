"""The examples in Java, Go and Node, against a worker of the README's shop. `make -C examples/clients` builds them."""

import asyncio
import re
import socket
import subprocess

import pytest

from stateflows_es.cli.options import app_from
from stateflows_es.wire.records import home_of
from tests.docs.test_examples import README, assert_commands_print_what_is_shown, blocks
from tests.support.cluster import values_of
from tests.support.relay import Relay
from tests.support.stage import REPOSITORY

pytestmark = pytest.mark.acceptance

CLIENTS = REPOSITORY / "examples" / "clients"
COMMANDS = {
    "java": ["java", "-XX:TieredStopAtLevel=1", "-cp", "build/java:build/java/*", "Pay"],
    "go": ["build/go/pay"],
    "node": ["node", "node/pay.js"],
}
PARTITIONS = 7


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    subprocess.run(["make", "--silent"], cwd=CLIENTS, check=True)
    [(_, text)] = blocks(README, "python")
    path = tmp_path_factory.mktemp("shop") / "readmes_shop.py"
    path.write_text(text)
    return path


@pytest.fixture
async def shop(bare_stage, program, monkeypatch):
    monkeypatch.syspath_prepend(program.parent)
    bare_stage.use(app_from(f"{program}:app"), f"{program}:app")
    await bare_stage.create(PARTITIONS)
    return bare_stage


async def pay(language, *arguments, code=0):
    command = [*COMMANDS[language], *map(str, arguments)]
    done = await asyncio.to_thread(subprocess.run, command, cwd=CLIENTS, capture_output=True, text=True, timeout=100)
    assert done.returncode == code, done.stdout + done.stderr
    return (done.stderr if code else done.stdout).splitlines()


async def abort_a_receipt(shop, key, event_id):
    """What a worker leaves that is killed before its commit."""
    attributes = {"specversion": "1.0", "id": "undone", "source": key, "type": "Receipt", "causationid": event_id}
    headers = [(f"ce_{name}", value.encode()) for name, value in attributes.items()]
    async with shop.producer(transactional_id=shop.name("killed")) as producer:
        await producer.begin_transaction()
        await (await shop.send(producer, key, {"paid": -1}, headers, topic="notifications"))
        await producer.abort_transaction()


@pytest.mark.parametrize("language", COMMANDS)
async def test_a_payment_runs_once_and_only_committed_receipts_are_shown(shop, language):
    key = f"host/StateMachine/Order/paid-from-{language}"
    await abort_a_receipt(shop, key, "first")
    async with shop.worker():
        assert await pay(language, key, 700, "first") == ["Consumed, revision 1", 'Receipt {"paid":700}']
        assert await pay(language, key, 700, "first") == ["Duplicated, revision 1", 'Receipt {"paid":700}']

    assert {"paid": -1} in values_of(await shop.read("notifications", "read_uncommitted"))
    assert [line["data"] for line in (await shop.export()).values()] == [{"paid": 700}]
    assert [record.partition for record in await shop.read("events")] == [home_of(key.encode(), PARTITIONS)] * 2


@pytest.mark.parametrize("language", COMMANDS)
async def test_a_leader_that_is_not_ready_is_asked_again(shop, language):
    async with shop.worker(), Relay(shop.servers, shop.name("replies"), refusals=2) as relay:
        shop.set(bootstrap_servers=relay.servers)
        said = await pay(language, "host/StateMachine/Order/1", 700, "first")
    assert said == ["Consumed, revision 1", 'Receipt {"paid":700}'] and relay.refusals_left == 0
    assert len(await shop.read("events")) == 1


async def test_the_guides_commands_print_what_it_says(shop):
    shown = blocks(REPOSITORY / "docs" / "languages.md", "console")
    async with shop.worker():
        await asyncio.to_thread(assert_commands_print_what_is_shown, shown, CLIENTS)


async def test_a_payment_that_is_not_consumed_is_a_failure(shop):
    async with shop.worker():
        said = await asyncio.gather(*(pay(each, "Order/7", 5, each, code=1) for each in COMMANDS))
    assert said == [["error: the payment was not consumed"]] * 3


async def test_each_gives_up_on_a_broker_that_never_answers(program, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("STATEFLOWS_BOOTSTRAP_SERVERS", f"127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("STATEFLOWS_SEND_TIMEOUT", "0.5")
        said = await asyncio.gather(*(pay(each, "host/StateMachine/Order/1", 5, each, code=1) for each in COMMANDS))
    assert all(re.match(r"error: .*(Timeout|deadline|in time)", line) for [line] in said)


async def test_with_no_worker_each_gives_up_and_says_what_to_do(shop):
    shop.set(send_timeout=3)
    said = await asyncio.gather(*(pay(each, "host/StateMachine/Order/1", 5, each, code=1) for each in COMMANDS))
    assert said == [["error: no answer in time. The event may still run: send it again with the same id"]] * 3
    assert len(await shop.read("events")) == 3
