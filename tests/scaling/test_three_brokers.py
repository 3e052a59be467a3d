"""What only a cluster shows. The tests share one, and the last leaves it with a broker that is catching up."""

import socket
import time
from functools import partial

import pytest

from stateflows_es.kafka import dialer, membership
from stateflows_es.kafka.group import join_group
from stateflows_es.kafka.member import group_of
from stateflows_es.kafka.producers import open_writer
from stateflows_es.model.offers import Offer
from stateflows_es.model.topics import Topic
from stateflows_es.settings import Settings
from tests.scaling.trio import CONTROLLER, Trio
from tests.support.stage import Stage

pytestmark = [pytest.mark.acceptance, pytest.mark.kafka]


@pytest.fixture(scope="module")
def trio(tmp_path_factory):
    with Trio(tmp_path_factory.mktemp("trio")) as trio:
        yield trio


@pytest.fixture
def stage(trio, tmp_path, monkeypatch):
    """Its topics go with the cluster."""
    return Stage(trio.servers, tmp_path, monkeypatch)


async def check(stage, *options, code=0):
    [report] = (await stage.run("topics", "check", "--json", *options, code=code)).lines
    return report


async def test_topics_are_made_to_outlive_a_broker_and_one_that_would_not_is_found(stage):
    assert (await stage.run("topics", "create", "--partitions", 1)).err == ""
    async with stage.admin() as admin:
        described = await admin.describe_topics([stage.name(topic) for topic in Topic])
    assert [len(topic["partitions"][0]["replicas"]) for topic in described] == [3] * len(Topic)
    assert {(await stage.config(topic))["min.insync.replicas"] for topic in Topic} == {"2"}
    assert await check(stage, "--strict") == {"ok": True, "findings": [], "warnings": []}

    await stage.configure("journal", min_insync_replicas=1)
    await stage.delete_topic("replies")
    await stage.run("topics", "create", "--replicas", 1)
    journal, replies = (await check(stage, code=1))["findings"]
    assert journal.startswith(f"{stage.name('journal')}: min.insync.replicas=1 ")
    assert replies.startswith(f"{stage.name('replies')}: the replication factor is 1,")


async def test_a_silent_bootstrap_server_fails_no_producer_and_is_waited_for_once(trio, stage, monkeypatch):
    layout = await stage.create(partitions=1)
    monkeypatch.setattr(dialer, "collect_hosts", partial(dialer.collect_hosts, randomize=False))
    monkeypatch.setattr(dialer, "_CONNECT_TIMEOUT", 2)
    monkeypatch.setattr(dialer, "_silent", set())
    with socket.create_server(("127.0.0.1", 0)) as silent:
        stage.set(bootstrap_servers=f"127.0.0.1:{silent.getsockname()[1]},{trio.servers}")
        async with open_writer(Settings.read(), layout, "partition-0"), stage.log() as log:
            assert await log.layout() == layout
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


async def test_a_member_keeps_its_share_when_its_coordinator_goes_silent_and_check_tells_of_it(trio, stage):
    async with stage.log() as log:
        names = [f"{stage.prefix}-{number}" for number in range(10)]
        prefixes = {await log.connection.find_coordinator(group_of(name)): name for name in names}
    assert prefixes.keys() == {1, 2, 3}
    coordinator = max(prefixes.keys() - {CONTROLLER})
    stage.set(prefix=prefixes[coordinator])
    layout = await stage.create(partitions=1)
    async with join_group(Settings.read(), layout, Offer()) as group:
        had = await group.next_assignment()
        assert await group.confirmed() == had and had.partitions == {0}
        with trio.frozen(coordinator):
            began = time.monotonic()
            assert await group.confirmed() == had
            # It joins again only if the next coordinator holds its answers.
            assert group._news.empty() or time.monotonic() - began > membership._LONGEST_HOLD
            stage.set(bootstrap_servers=trio.address(CONTROLLER))
            report = await check(stage, "--strict", code=1)
    assert report["findings"] == [] and "some replicas are out of sync" in report["warnings"][0]
