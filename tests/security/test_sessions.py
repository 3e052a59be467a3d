"""A running worker, while its sessions end and its rights come and go."""

import asyncio
import logging
from functools import partial
from itertools import count

import pytest
from aiokafka import AIOKafkaClient, errors
from aiokafka.protocol.metadata import MetadataRequest

from stateflows_es import StateflowsError
from stateflows_es.kafka.session import Session
from stateflows_es.settings import Settings
from tests.security.administration import allow, revoke, set_passwords
from tests.security.cluster import PASSWORD
from tests.support import bank
from tests.support.cluster import values_of
from tests.support.stage import deposit
from tests.support.waiting import until

pytestmark = pytest.mark.acceptance


async def be_hung_up_on(stage):
    options = {"sasl_plain_username": "root", "sasl_plain_password": PASSWORD, "security_protocol": "SASL_SSL"}
    client = AIOKafkaClient(
        bootstrap_servers=stage.listeners["BRIEF"], ssl_context=Settings.read().tls_context(), **options
    )
    await client.bootstrap()
    try:
        with pytest.raises(errors.KafkaConnectionError):
            while await client.send(1, MetadataRequest([])):
                await asyncio.sleep(0.1)
    finally:
        await client.close()


@pytest.mark.parametrize("mechanism", ["SCRAM", "OAUTHBEARER"])
async def test_g1_a_busy_worker_outlives_its_sessions_and_tokens(secure, issuer, monkeypatch, caplog, mechanism):
    renewed, renew = [], Session._renew

    async def note_renewal(session):
        await renew(session)
        renewed.append(session)

    monkeypatch.setattr(Session, "_renew", note_renewal)
    issuer.seconds = 4
    secure.log_in("root", "BRIEF") if mechanism == "SCRAM" else secure.reach("BRIEF", **issuer.settings)
    stock_client = asyncio.create_task(be_hung_up_on(secure))
    async with secure.worker(), secure.client() as client:
        for cents in count():
            await client[bank.account["a"]].send(bank.Deposit(cents=cents))
            # The client's, the group's and the writer's connections, among others, have each had three sessions.
            if len({session for session in renewed if renewed.count(session) >= 2}) >= 5:
                break
    await stock_client
    assert await secure.entries() == {"a": list(range(cents + 1))}
    assert [value["cents"] for value in values_of(await secure.read("notifications"))] == list(range(cents + 1))
    assert len(issuer.forms) >= 2 or mechanism == "SCRAM"
    assert not has_logged(caplog, "taken over afresh")


def has_logged(caplog, cause):
    return any(cause in r.getMessage() for r in caplog.records if r.name == "stateflows" and r.levelno > logging.INFO)


async def test_g1_g6_a_worker_names_each_right_that_it_loses_and_goes_on_when_it_is_back(secure, caplog):
    user = await secure.enrol("worker")
    principal, cents = f"User:{user}", count()
    losses = {
        f"Write on the topic {secure.name('journal')}": ("topic", "literal", secure.name("journal"), ["Write"]),
        f"Read on the topic {secure.name('events')}": ("topic", "literal", secure.name("events"), ["Read"]),
        f"Write on the transactional id {secure.name('partition-0')}": (
            "transactional-id", "prefixed", secure.name("partition-"), ["Write"]
        ),
    }  # fmt: skip

    async def stalls_until_mended(cause, mend):
        await secure.produce(deposit("a", done := next(cents)))
        await until(lambda: has_logged(caplog, cause))
        assert len(await secure.read("notifications")) == done
        await mend()
        await secure.expect("notifications", done + 1)

    secure.log_in(user, "BRIEF")
    async with secure.worker():
        await secure.produce(deposit("a", next(cents)))
        await secure.expect("notifications", 1)
        for needed, acl in losses.items():
            await revoke(secure.servers, principal, [acl])
            if needed.startswith("Read"):  # A fetch that is waiting has been allowed already.
                await until(lambda cause=needed: has_logged(caplog, cause))
            await stalls_until_mended(
                f"the ACLs do not allow {needed}", partial(allow, secure.servers, principal, [acl])
            )

        await set_passwords(secure.servers, {user: "another"})
        refused = f"refused the user '{user}' or its password"
        await until(lambda: has_logged(caplog, refused))
        await stalls_until_mended(refused, partial(set_passwords, secure.servers, {user: PASSWORD}))
    assert await secure.entries() == {"a": list(range(next(cents)))}
    assert [record.message for record in caplog.records if record.name == "asyncio"] == []


async def test_a_worker_that_loses_its_group_ends_and_says_so(secure, caplog):
    user = await secure.enrol("worker")
    secure.log_in(user)
    with pytest.raises(StateflowsError, match=f"group {secure.name('workers')}.*the ACLs do not allow"):
        async with secure.worker():
            await secure.produce(deposit("a", 1))
            await secure.expect("notifications", 1)
            await revoke(secure.servers, f"User:{user}", [("group", "literal", secure.name("workers"), ["Read"])])
            await until(lambda: has_logged(caplog, "the worker has stopped"))
