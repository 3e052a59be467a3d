"""Topics that are missing, foreign or unsafe are refused, with what to do about it."""

import pytest
from aiokafka.protocol.offset import OffsetRequest

from stateflows_es import App, StateflowsError, Worker
from stateflows_es.kafka.admin import create_sources, write_catalog
from stateflows_es.kafka.reader import LATEST
from stateflows_es.kafka.topology import wanted
from stateflows_es.model.topics import Topic
from stateflows_es.wire.catalog import FORMAT, deployment_entry
from tests.support import bank
from tests.support.relay import Relay
from tests.support.stage import deposit


async def refusal(app=bank.app):
    with pytest.raises(StateflowsError) as refused:
        async with Worker(app):
            pass
    return str(refused.value)


async def test_topics_are_created_as_the_topology_says(wide_stage):
    for topic in Topic:
        assert await wide_stage.partitions(topic) == (1 if topic is Topic.CATALOG else 4)
        config = await wide_stage.config(topic)
        assert {name: str(value) for name, value in wanted(topic)["config"].items()}.items() <= config.items()
    assert (await wide_stage.config("journal"))["retention.ms"] == "-1"


async def test_every_partition_of_a_new_topic_answers_at_the_first_request(bare_stage):
    name, count = bare_stage.name("payments"), 100
    async with bare_stage.log() as log:
        await create_sources(log, [name], count)
        answer = await log.connection.ask_any(OffsetRequest(-1, 0, [(name, [(n, LATEST) for n in range(count)])]))
    assert [error_code for _, error_code, *_ in answer.topics[0][1]] == [0] * count


@pytest.mark.acceptance
async def test_a_leader_that_never_gets_ready_is_named_and_creating_can_be_tried_again(bare_stage):
    async with Relay(bare_stage.servers, name := bare_stage.name("replies"), refusals=10**6) as relay:
        bare_stage.set(bootstrap_servers=relay.servers)
        with pytest.raises(StateflowsError, match=rf"NotLeader.*{name}"):
            await bare_stage.create(partitions=1)
        relay.refusals_left = 0
        assert (await bare_stage.create(partitions=1)).partitions == 1


async def test_creating_again_adds_only_what_is_missing(stage):
    await stage.produce(deposit("a", 1))
    await stage.delete_topic("replies")
    assert f"missing topics: {stage.name('replies')}. Add them with `stateflows topics create`" in await refusal()
    assert (await stage.create(partitions=None)).partitions == 1
    await stage.drain()
    assert await stage.entries() == {"a": [1]}


async def test_no_topics(bare_stage):
    assert "Create them with `stateflows topics create`" in await refusal()


async def test_topics_of_another_app(stage):
    assert "belong to the app 'bank', not 'shop'. Set STATEFLOWS_PREFIX" in await refusal(App("shop", [bank.door]))


async def test_an_empty_topic_is_adopted_and_one_with_records_is_not(bare_stage):
    await bare_stage.create_topic("events")
    await bare_stage.create_topic("notifications")
    await bare_stage.produce((b"key", b"someone else's"), topic="notifications")
    assert "they may be foreign" in await refusal()
    with pytest.raises(StateflowsError, match=r"foreign topics are in the way: \S+notifications already holds records"):
        await bare_stage.create(partitions=1)
    assert await bare_stage.partitions("journal") == 0

    await bare_stage.delete_topic("notifications")
    assert (await bare_stage.create(partitions=1)).partitions == 1


async def test_another_partition_count(stage):
    with pytest.raises(StateflowsError, match=r"partition count cannot be changed.*stateflows rebuild --to"):
        await stage.create(partitions=2)
    await stage.add_partitions("events", 2)
    assert "has changed from 1 to 2" in (await stage.run("topics", "check", code=1)).out


async def test_a_topic_with_too_few_partitions(wide_stage):
    await wide_stage.delete_topic("events")
    await wide_stage.create_topic("events", partitions=2)
    assert "events has 2 partitions and the app has 4: add the rest" in await refusal()


async def test_a_journal_that_was_created_again(stage):
    await stage.delete_topic("journal")
    await stage.create_topic("journal")
    assert "journal was deleted and created again" in await refusal()


async def test_settings_that_would_lose_records(stage):
    await stage.configure("events", cleanup_policy="compact")
    await stage.configure("journal", max_message_bytes=1000)
    message = await refusal()
    assert "cleanup.policy=compact: set it to delete" in message
    assert "max.message.bytes=1000: raise it" in message


async def test_a_newer_format(stage):
    async with stage.log() as log:
        await log.layout()
        await write_catalog(log, [deployment_entry(log.catalog.deployment._replace(format=FORMAT + 1))])
    assert "upgrade stateflows-es" in await refusal()
