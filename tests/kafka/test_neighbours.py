"""Apps that send to each other on one cluster."""

import pytest

from stateflows_es import App, Status, Target, Worker
from stateflows_es.kafka.acls import acls_of
from stateflows_es.kafka.admin import create_topics, write_catalog
from stateflows_es.kafka.log import open_log
from stateflows_es.local.broker import Broker
from stateflows_es.runtime.ports import NoSuchApp
from stateflows_es.settings import Settings
from stateflows_es.wire.catalog import FORMAT, deployment_entry
from tests.hosted.support import Act, Ask, Desk, Note
from tests.security.administration import allow
from tests.support.cluster import Cluster
from tests.support.stage import Stage
from tests.support.waiting import until


async def deploy(stage, name, partitions):
    cluster = Cluster(stage.servers, f"{stage.prefix}-{name}")
    async with open_log(Settings.read(prefix=cluster.prefix), name) as log:
        await create_topics(log, partitions)
    return cluster


async def sending_to(stage, *names):
    """Makes the stage's app a desk whose `Act` sends a note to the app that `desk.to` names."""
    desk = Desk()
    desk.to = names[0]
    desk.act = lambda ctx: ctx.send(Target(desk.one.key, app=desk.to), Note(text="sent"))
    stage.use(desk.app(), "")
    stage.set(prefixes=",".join(f"{name}={stage.prefix}-{name}" for name in names))
    await stage.create(partitions=1)
    return desk


@pytest.mark.acceptance
async def test_g1_g5_a_send_reaches_another_app_and_its_deletion_fails_only_the_turns_that_send(bare_stage, caplog):
    stage = bare_stage
    stage.set(transaction_timeout=3)
    desk, billing = await sending_to(stage, "billing"), await deploy(stage, "billing", 3)
    other = App("billing", [Desk(publish_info=False).machine])
    async with stage.worker(), stage.client() as client:
        async with Worker(other, prefix=billing.prefix):
            await client[desk.one].send(Act())
            await billing.expect("notifications", 1)
            assert await client[other[desk.one]].request(Ask()) == 1
        await billing.delete_all()

        failed = await client[desk.one].send(Act())
        assert failed.status is Status.FAILED
        assert f"cannot reach the app 'billing' on the topics {billing.prefix}.*" in str(failed.errors[0])
        assert (await client[desk.one].send(Note())).status is Status.CONSUMED

        await deploy(stage, "billing", 2)
        assert (await client[desk.one].send(Act())).status is Status.CONSUMED
        await billing.expect("internal", 1)


async def test_g6_a_neighbours_topics_must_be_its_own_and_in_a_known_format(stage):
    billing = await deploy(stage, "billing", 1)
    stage.set(prefixes=f"billing={billing.prefix},mail={billing.prefix}")
    async with stage.log() as log, open_log(Settings.read(prefix=billing.prefix), "billing") as theirs:
        with pytest.raises(NoSuchApp, match="they belong to the app 'billing', not 'mail'"):
            await log.neighbour("mail")
        await theirs.layout()
        await write_catalog(theirs, [deployment_entry(theirs.catalog.deployment._replace(format=FORMAT + 1))])
        with pytest.raises(NoSuchApp, match=f"are in format {FORMAT + 1}"):
            await log.neighbour("billing")


async def grant(stage, role, prefix, **values):
    await allow(stage.servers, "User:ANONYMOUS", acls_of([role], prefix, **values))


@pytest.fixture
def guarded_broker(tmp_path):
    """What has an ACL allows only what its ACLs say."""
    authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
    properties = {"authorizer.class.name": authorizer, "allow.everyone.if.no.acl.found": "true"}
    broker = Broker(tmp_path / "broker", properties=properties)
    try:
        yield broker.start()
    finally:
        broker.stop(wipe=True)


@pytest.mark.acceptance
async def test_the_listed_acls_are_enough_and_a_forbidden_neighbour_fails_the_turn(
    guarded_broker, tmp_path, monkeypatch
):
    stage = Stage(guarded_broker, tmp_path, monkeypatch)
    desk = await sending_to(stage, "billing", "mail", "secret")
    billing, mail, secret = [await deploy(stage, name, 1) for name in ("billing", "mail", "secret")]
    orders = Cluster(stage.servers, "theirs")
    await orders.create_topic("orders")
    await orders.produce(("key", "value"), topic="orders")
    stage.app.source("theirs.orders")(lambda record: [(desk.one, Act())])
    await grant(stage, "worker", stage.prefix, source=["theirs.orders"], other=[billing.prefix])
    await grant(stage, "client", mail.prefix)
    await grant(stage, "producer", secret.prefix)

    async def has_arrived():
        return (await billing.bounds("internal"))[1] > 0

    async with stage.worker(), stage.client() as client:
        await until(has_arrived)
        await client[Target(desk.one.key, app="mail")].post(Note())
        for desk.to in "mail", "secret":
            result = await client[desk.one].send(Act())
            assert result.status is Status.FAILED and "the ACLs do not let this app use them" in str(result.errors[0])
