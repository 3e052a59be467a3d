"""Each role, with a user of its own that has exactly the ACLs that `topics acls` prints."""

import asyncio
import json
import re

import httpx
import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, errors

from examples.orders import app as shop
from examples.orders.order import Paid, Picked, Place
from examples.orders.stock import Restock, StockLevel
from stateflows_es import App, StateflowsError, Status, Target, Worker
from stateflows_es.http import Gateway
from stateflows_es.kafka.admin import create_topics
from stateflows_es.model.topics import Topic
from stateflows_es.settings import Settings
from tests.faust.support import FaustWorker
from tests.hosted.support import Act, Ask, Desk, Note
from tests.http.support import mounted
from tests.kafka.test_neighbours import deploy
from tests.readmodel.support import project
from tests.security.administration import allow, revoke
from tests.security.cluster import PASSWORD
from tests.support import bank
from tests.support.cluster import Cluster
from tests.support.stage import deposit
from tests.support.waiting import until

pytestmark = pytest.mark.acceptance

BASKET = {"lines": {"pen": 2, "ink": 1}, "cents": 1200, "email": "ann@example.com", "address": "1 High Street"}
PLACE = Place(**BASKET, deliver_by="2099-01-01T00:00Z")


def as_outsider(stage, user):
    """For aiokafka's stock clients."""
    return {
        "bootstrap_servers": stage.listeners["SASL"],
        "security_protocol": "SASL_SSL",
        "ssl_context": Settings.read().tls_context(),
        "sasl_mechanism": "SCRAM-SHA-256",
        "sasl_plain_username": user,
        "sasl_plain_password": PASSWORD,
    }


@pytest.mark.usefixtures("database")
async def test_the_shop_runs_on_sasl_ssl_with_exactly_the_printed_acls(bare_secure, caplog):
    stage, order = bare_secure, shop.order["42"]
    stage.use(shop.app, "examples.orders.app:app")
    roles = "admin", "worker", "client", "gateway", "projector", "producer"
    users = {role: await stage.enrol(role) for role in roles}
    users["consumer"] = await stage.enrol("consumer", "--group", "readers")

    stage.log_in(users["admin"])
    await stage.run("topics", "create", "--partitions", 2, "--source", "payments")
    stage.log_in(users["worker"])
    worker = stage.worker()
    stage.log_in(users["client"])
    async with worker, stage.client() as client:
        for product, count in ("pen", 10), ("ink", 1):
            await client[shop.stock[product]].send(Restock(count=count))
        await client[order].send(PLACE)
        await client[shop.order["43"]].send(PLACE)
        assert (await client[shop.order["43"]].status()).states == ["SoldOut"]

        async with stage.producer() as provider:
            await provider.send_and_wait("payments", b'{"id": "p1", "order": "42", "cents": 1200}')
        assert await anext(aiter(client[order].watch(Paid))) == Paid(cents=1200)
        await client[order].send(Picked())
        async with AIOKafkaProducer(**as_outsider(stage, users["producer"]), enable_idempotence=True) as outsider:
            await outsider.send_and_wait(stage.name("events"), b'{"type": "Packed"}', order.key.encode())
        options = as_outsider(stage, users["consumer"]) | {"group_id": "readers", "auto_offset_reset": "earliest"}
        async with AIOKafkaConsumer(stage.name("notifications"), isolation_level="read_committed", **options) as reader:
            while ("ce_type", b"Shipped") not in (await reader.getone()).headers:
                pass

        async def pens_have_left():
            return (await stage.export())["pen"]["data"] == {"free": 8, "reserved": 0}

        stage.log_in(users["projector"])
        await until(pens_have_left)
        await project(stage)
        stage.log_in(users["gateway"])
        async with mounted(Gateway(shop.app)) as http:
            assert "Shipped" in json.dumps(await http.read("/stateMachines/Order/42/status"))
            await http.send_event("/entities/Stock/ink/restock", {"count": 5})
            assert (await client[shop.stock["ink"]].projection(StockLevel)).free == 5
            assert "SoldOut" in json.dumps(await http.read("/stateMachines/Order"))
            assert (await http.read("/dashboard/api/lag?of=workers"))["workers"] == 1
    assert await stage.read("dead-letters") == []
    assert "the ACLs do not" not in caplog.text


@pytest.mark.parametrize("role", ["producer", "client"])
async def test_an_outsider_can_write_events_and_nothing_else(secure, role):
    secure.log_in(user := await secure.enrol(role))
    async with AIOKafkaProducer(**as_outsider(secure, user), retry_backoff_ms=1) as outsider:
        for topic in Topic:
            if topic is Topic.EVENTS:
                await outsider.send_and_wait(secure.name(topic), b"{}")
                continue
            before = await secure.bounds(topic)
            with pytest.raises(errors.TopicAuthorizationFailedError):
                await outsider.send_and_wait(secure.name(topic), b"{}")
            assert await secure.bounds(topic) == before


async def test_apps_call_each_other_with_the_printed_acls(bare_secure):
    stage, desk = bare_secure, Desk()
    other = App("billing", [Desk(publish_info=False).machine])

    async def act(ctx):
        await ctx.call(Target(desk.one.key, app="billing"), Note(text="called"), join=True)

    desk.act = act
    stage.use(desk.app(), "")
    await stage.create(partitions=1)
    billing = await deploy(stage, "billing", 1)
    stage.set(prefixes=f"billing={billing.prefix},{stage.app.name}={stage.prefix}")
    stage.log_in(await stage.enrol("worker", "--prefix", billing.prefix, "--called-by", stage.app.name))
    callee = Worker(other, prefix=billing.prefix)
    stage.log_in(await stage.enrol("worker", "--calls", "billing"))
    caller = stage.worker()
    stage.log_in(await stage.enrol("client", "--calls", "billing"))
    async with callee, caller, stage.client() as client:
        assert (await client[desk.one].send(Act())).status is Status.CONSUMED
        assert await client[other[desk.one]].request(Ask()) == 1


@pytest.mark.usefixtures("database")
async def test_each_command_works_in_its_role(secure):
    stage, key, target = secure, bank.account["a"].key, f"{secure.prefix}-new"
    (rows := stage.directory / "rows.csv").write_text("id,type,cents\na,Deposit,1\nb,Deposit,2\n")
    await stage.produce(*[(bank.account[name].key, {"type": "Fail"}) for name in "cd"])

    async def run_as(role, *commands, options=()):
        stage.log_in(await stage.enrol(role, *options))
        finished = await asyncio.gather(*(stage.run(*command.split()) for command in commands))
        assert [each.err for each in finished if re.search("ACLs|not checked", each.err)] == []
        return [each.out for each in finished]

    await run_as("loader", f"load {rows} --behavior StateMachine/Account --instance-column id --type-column type")
    stage.log_in(await stage.enrol("worker"))
    async with stage.worker():
        await stage.expect("dead-letters", 2)
        await run_as(
            "operator",
            f"dead-letters discard {bank.account['c'].key} --yes",
            f'repair {bank.account["b"].key} --data {{"entries":[3]}} --reason test --yes',
            f"pause {bank.account['e'].key} --new",
            "migrate --dry-run",
            "versions accept --yes",
            "topics accept-gap",
        )
        resumed, redriven = await asyncio.gather(
            stage.run("resume", bank.account["e"].key),
            stage.run("dead-letters", "redrive", bank.account["d"].key, "--yes", code=1),
        )
        assert "resumed" in resumed.out and "still open: Fail" in redriven.out
        asking = f"send {key} GetBalance --json", f"watch {key} --from-start --count 1", f"status {key}"
        said = await run_as("client", *asking)
        assert json.loads(said[0])["response"] == 1 and "Deposited" in said[1] and "Active" in said[2]

        stage.log_in(await stage.enrol("gateway"))
        gateway = stage.spawn("gateway", "--port", 0)
        await until(lambda: "console at" in gateway.log)
        async with httpx.AsyncClient(base_url=re.findall(r"http://[\w.:/]+", gateway.log)[0], trust_env=False) as http:
            assert "Active" in (await http.get("/stateMachines/Account/a/status", timeout=30)).text
    await run_as("projector", "projector --until-idle")
    reading = "topics check", "export", f"history {key} --causes", "verify", "replay", "versions", "schemas check"
    await run_as("auditor", *reading, "dead-letters list", "list", f"state {key}")
    await run_as("rebuilder", f"rebuild --to {target}", options=("--to", target))
    assert len(await Cluster(stage.servers, target).read("journal")) > 2


async def test_a_faust_agent_uses_the_same_settings(secure):
    await secure.produce(deposit("a", 7))
    await secure.drain()
    user = await secure.enrol("consumer", "--group", f"{secure.prefix}-typed")
    workers = []
    try:
        for name, password in ("right", PASSWORD), ("wrong", "not-the-password"):
            secure.log_in(user, sasl_password=password)
            workers.append(FaustWorker("tests.faust.agents", secure.directory / name, {"KIND": "typed"}))
        await workers[0].sees("deposits", "cents", 7)
        await until(lambda: workers[1].poll() is not None)
        assert f"refused the user '{user}' or its password" in workers[1].log
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
            print(worker.log)


async def refusal_without(stage, user, acl, operation, attempt):
    lost = [acl._replace(operations=[operation])]
    await revoke(stage.servers, f"User:{user}", lost)
    with pytest.raises(StateflowsError) as refused:
        await attempt()
    await allow(stage.servers, f"User:{user}", lost)
    return str(refused.value)


async def test_a_client_needs_each_of_its_topics_acls_and_is_told_which_is_missing(secure):
    async def use_a_client():
        async with secure.client() as client:
            await client[bank.account["a"]].send(bank.Deposit(cents=1))
            await anext(aiter(client[bank.account["a"]].watch(bank.Deposited)))

    secure.log_in("root")
    async with secure.worker():
        secure.log_in(user := await secure.enrol("client"))
        for acl in (acl for acl in secure.acls("client") if acl.resource == "topic"):
            for operation in acl.operations:
                # Read and Write imply Describe, which is asked for first. With it, they are missed themselves.
                if operation in ("Read", "Write"):
                    await allow(secure.servers, f"User:{user}", [acl._replace(operations=["Describe"])])
                message = await refusal_without(secure, user, acl, operation, use_a_client)
                assert f"the ACLs do not allow {operation} on the topic {acl.name}" in message


async def test_a_command_that_cannot_ask_a_worker_names_the_acl(secure):
    secure.log_in(await secure.enrol("auditor"))
    refused = await secure.run("pause", bank.account["a"].key, code=1)
    assert "nothing was done:" in refused.err and "the ACLs do not allow" in refused.err


async def test_a_missing_acl_is_named_at_the_start(bare_secure):
    stage = bare_secure

    async def create():
        async with stage.log() as log:
            await create_topics(log, 1)

    async def open_writer():
        async with stage.log() as log, log.writer("partition-0", await log.layout()):
            pass

    def acl_of(role, name):
        return next(acl for acl in stage.acls(role) if acl.name == stage.name(name))

    stage.log_in(admin := await stage.enrol("admin"))
    message = await refusal_without(stage, admin, acl_of("admin", "journal"), "Create", create)
    assert f"Create on the topic {stage.name('journal')}" in message
    message = await refusal_without(stage, admin, acl_of("admin", "catalog"), "Write", create)
    assert f"Write on the topic {stage.name('catalog')}, nor IdempotentWrite on the cluster" in message
    await create()

    stage.log_in(worker := await stage.enrol("worker"))
    message = await refusal_without(stage, worker, acl_of("worker", "workers"), "Read", stage.drain)
    assert f"on the group {stage.name('workers')}" in message
    message = await refusal_without(stage, worker, acl_of("worker", "partition-"), "Write", open_writer)
    assert f"Write on the transactional id {stage.name('partition-0')}" in message
    message = await refusal_without(stage, worker, acl_of("worker", "partition-"), "Write", stage.drain)
    assert f"Write on the transactional ids that begin with {stage.name('partition-')}" in message
    for name, operation in ("dead-letters", "Write"), ("control", "Read"):
        await allow(stage.servers, f"User:{worker}", [acl_of("worker", name)._replace(operations=["Describe"])])
        message = await refusal_without(stage, worker, acl_of("worker", name), operation, stage.drain)
        assert f"do not allow {operation} on the topic {stage.name(name)}. " in message
    assert "__transaction_state: not checked" in (await stage.run("topics", "check")).err


@pytest.mark.parametrize("order", [1, -1])
async def test_a_commit_names_the_one_topic_that_is_forbidden_and_writes_to_none(secure, order):
    secure.log_in(await secure.enrol("loader"))
    records = {(topic, 0): [(b"key", b"value", ())] for topic in [Topic.EVENTS, Topic.JOURNAL][::order]}
    async with secure.log() as log, log.writer("load-0", await log.layout()) as writer:
        with pytest.raises(StateflowsError, match=f"do not allow Write on the topic {secure.name('journal')}\\. "):
            await writer.commit(records, 0)
    assert await secure.read("events") == []
