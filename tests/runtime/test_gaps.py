"""What Kafka has lost stops a partition until an operator accepts the loss."""

import pytest

from stateflows_es import StateflowsError
from stateflows_es.model.envelope import Origin
from stateflows_es.model.topics import Topic
from stateflows_es.runtime.gaps import step_over_gap
from stateflows_es.runtime.progress import Input
from stateflows_es.wire.journal import GAP
from tests.support.stage import deposit
from tests.support.waiting import until


async def journaled_gaps(stage):
    gaps = [GAP.decode(record.value) for record in await stage.read("journal") if GAP.wrote(record.value)]
    return [(gap["topic"], gap["lost_from"], gap["resumed_at"]) for gap in gaps]


async def test_events_that_retention_removed_stop_the_partition_until_the_gap_is_accepted(stage):
    await stage.produce(deposit("a", 1))
    await stage.drain()
    await stage.produce(deposit("a", 2), deposit("a", 3))
    await stage.configure("events", retention_ms=1)

    async def all_is_removed():
        return await stage.bounds("events") == (3, 3)

    await until(all_is_removed)
    await stage.configure("events", retention_ms=-1)
    await stage.produce(deposit("a", 4))

    lost = f"retention removed offsets 1 to 2 of {stage.name('events')}[0] before they were run"
    stopped = await stage.run("worker", "--until-idle", code=1)
    assert lost in stopped.err and "stateflows topics accept-gap" in stopped.err
    assert lost in (await stage.run("topics", "check", code=1)).out

    worker = stage.spawn("worker")
    await until(lambda: lost in worker.log)
    assert await stage.entries() == {"a": [1]}
    accepted = await stage.run("topics", "accept-gap", "--json")
    assert accepted.lines == [{"topic": stage.name("events"), "partition": 0, "lost_from": 1, "resumes_at": 3}]
    await stage.expect("notifications", 2)
    assert await stage.entries() == {"a": [1, 4]}
    assert await journaled_gaps(stage) == [("events", 1, 3)]
    [verdict] = (await stage.run("topics", "check", "--json")).lines
    assert verdict["ok"] and verdict["findings"] == []


async def test_accepting_one_gap_does_not_accept_the_next(stage):
    await stage.produce(deposit("a", 1), deposit("a", 2), deposit("a", 3))
    await stage.delete_records("events", before=1)
    await stage.run("topics", "accept-gap")
    await stage.delete_records("events", before=2)
    with pytest.raises(StateflowsError, match="removed offsets 0 to 1"):
        await stage.drain()
    assert await stage.entries() == {}


async def test_retention_of_events_that_have_run_is_no_gap(stage):
    async with stage.producer(transactional_id=stage.name("sender")) as sender, sender.transaction():
        await stage.send(sender, *deposit("a", 1))
    await stage.drain()
    await stage.delete_records("events", before=-1)
    stage.wipe_disk()
    await stage.produce(deposit("a", 2))
    await stage.drain()
    assert await stage.entries() == {"a": [1, 2]}


async def test_an_events_topic_that_was_created_again_is_a_gap_though_its_offsets_fit(stage):
    await stage.produce(deposit("a", 1))
    await stage.drain()
    await stage.delete_topic("events")
    await stage.create(partitions=1)
    await stage.produce(deposit("a", 2), deposit("a", 3))
    with pytest.raises(StateflowsError, match="was deleted and created again"):
        await stage.drain()
    await stage.run("topics", "accept-gap")
    await stage.drain()
    assert await stage.entries() == {"a": [1, 2, 3]}


async def test_a_journal_that_was_cut_before_a_snapshot_covered_it_is_a_gap(stage):
    await stage.drain()  # A process journals what is pending only at its first takeover.
    async with stage.worker():
        await stage.produce(deposit("lost", 1))
        await stage.expect("journal", 2)
        _, end = await stage.bounds("journal")
        await stage.produce(deposit("kept", 2))
        await stage.expect("journal", 4)
    await stage.delete_records("journal", before=end)
    stage.wipe_disk()

    with pytest.raises(StateflowsError, match=r"before a snapshot covered them\. To go on"):
        await stage.drain()
    assert "accept-gap" in (await stage.run("export", code=1)).err
    await stage.run("topics", "accept-gap")
    await stage.produce(deposit("kept", 3))
    await stage.drain()
    stage.wipe_disk()
    await stage.drain()
    assert await stage.entries() == {"kept": [2, 3]}
    assert await journaled_gaps(stage) == [("journal", 0, end)]


async def test_a_gap_that_took_the_progress_with_it_warns_that_events_will_run_again(stage):
    await stage.produce(deposit("a", 1))
    await stage.drain()
    await stage.delete_records("journal", before=-1)
    stage.wipe_disk()
    with pytest.raises(StateflowsError, match=r"had run from offset 0 of \S+events.* run again, and publish again"):
        await stage.drain()


async def test_a_cache_that_outlived_the_journal_is_written_back_to_kafka_at_once(stage):
    await stage.produce(deposit("a", 1))
    await stage.drain()
    await stage.delete_records("journal", before=-1)
    await stage.drain()
    assert await stage.entries() == {"a": [1]}


async def test_an_input_that_ends_before_its_position_is_a_gap(stage):
    await stage.produce(deposit("a", 1))
    async with stage.log() as log:
        layout = await log.layout()
        source = Input(Origin("events", layout.topics[Topic.EVENTS].id, 0), position=5, unfinished={0, 3})
        gap = await step_over_gap(log, layout, source)
    assert "truncated to offset 1, but had been read to 5" in gap.description
    assert (source.position, source.unfinished) == (1, {0})
