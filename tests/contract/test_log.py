"""What the runtime assumes of a log. Every test runs on the one in memory, on the simulator's and on Kafka."""

import asyncio

import pytest

from stateflows_es.model.topics import Topic
from stateflows_es.runtime.ports import LogError, NoSuchApp, OutOfRange
from stateflows_es.testing.log import MemoryLog
from stateflows_es.wire.records import size_of
from tests.support.waiting import until

JOURNAL, OTHER_JOURNAL = (Topic.JOURNAL, 0), (Topic.JOURNAL, 1)
INTERNAL, REPLIES, EVENTS = (Topic.INTERNAL, 1), (Topic.REPLIES, 0), (Topic.EVENTS, 1)


def records(*values):
    return [(b"key", value, ()) for value in values]


def writer(bench, name="one"):
    return bench.log.writer(name, bench.layout)


async def read(bench, place, start, end):
    """The records up to `end`, which must be reached exactly. Kafka confirms a commit before it writes the markers."""
    found = []
    async with bench.log.reader(place) as reader:
        while start < end:
            fetched = await reader.read(start)
            found += fetched.records
            assert start <= fetched.position
            start = fetched.position
    assert start == end
    return found


async def values(bench, place, start, end):
    return [(record.offset, record.value) for record in await read(bench, place, start, end)]


async def reach(bench, place, end):
    async def has_that_end():
        return (await bench.log.bounds(place))[1] == end

    await until(has_that_end)


async def test_a_new_log_is_empty_and_has_the_topologys_layout(bench):
    def shape(layout):
        sizes = {topic: (facts.partitions, facts.max_message_bytes) for topic, facts in layout.topics.items()}
        return layout.partitions, sizes, layout.accepted_gaps, len({facts.id for facts in layout.topics.values()})

    assert await bench.log.layout() == bench.layout
    assert shape(bench.layout) == shape(MemoryLog("other", 2, int).topology)
    assert await bench.log.bounds(JOURNAL) == (0, 0)


async def test_a_commit_returns_each_end_and_its_marker_takes_an_offset(bench):
    async with writer(bench) as one:
        first = await one.commit({JOURNAL: records(b"a", b"b"), INTERNAL: records(b"c")}, bench.now)
        second = await one.commit({JOURNAL: records(b"d")}, bench.now)
    assert (first, second) == ({JOURNAL: 3, INTERNAL: 2}, {JOURNAL: 5})
    assert await values(bench, JOURNAL, 0, 5) == [(0, b"a"), (1, b"b"), (3, b"d")]
    assert await values(bench, INTERNAL, 0, 2) == [(0, b"c")]
    assert [await bench.log.bounds(place) for place in (JOURNAL, INTERNAL, OTHER_JOURNAL)] == [(0, 5), (0, 2), (0, 0)]
    # From the middle of a transaction, and from a marker.
    assert await values(bench, JOURNAL, 1, 5) == [(1, b"b"), (3, b"d")]
    assert await values(bench, JOURNAL, 4, 5) == []


async def test_records_come_back_whole_and_in_order_however_many_there_are(bench):
    odd = [(None, b"", [("é", b"\xff"), ("twice", None), ("twice", b"")]), (b"", None, [])]
    written = odd + [(b"%d" % number, b"x" * 300, []) for number in range(5000)]
    async with writer(bench) as one:
        ends = await one.commit({JOURNAL: written}, bench.now - 7)
    found = await read(bench, JOURNAL, 0, ends[JOURNAL])
    assert [(record.key, record.value, list(record.headers)) for record in found] == written
    assert [(record.offset, record.timestamp) for record in found] == [(n, bench.now - 7) for n in range(len(written))]


async def test_an_open_transaction_hides_itself_and_all_behind_it(bench):
    async with writer(bench) as one, writer(bench, "two") as two, bench.log.reader(INTERNAL) as reader:
        await one.commit({INTERNAL: records(b"before")}, bench.now)
        async with bench.open_transaction(one, {INTERNAL: records(b"open"), JOURNAL: records(b"too")}) as committing:
            assert await two.commit({INTERNAL: records(b"behind")}, bench.now) == {INTERNAL: 5}
            await reach(bench, INTERNAL, 5)
            assert await values(bench, INTERNAL, 0, 2) == [(0, b"before")]
            for offset in 2, 4:
                bench.shorten_read_wait()
                fetched = await reader.read(offset)
                assert (list(fetched.records), fetched.position, fetched.stable) == ([], offset, 2)
        # Where another writer came between, the end that is returned falls short of the marker.
        assert committing.result() == {INTERNAL: 4, JOURNAL: 2}
    assert await values(bench, INTERNAL, 2, 6) == [(2, b"open"), (3, b"behind")]
    assert await values(bench, JOURNAL, 0, 2) == [(0, b"too")]


async def test_a_new_writer_fences_the_old_one_of_its_name_and_no_other(bench):
    async with writer(bench) as old, writer(bench, "two") as other:
        await old.commit({JOURNAL: records(b"a")}, bench.now)
        async with writer(bench) as new:
            with pytest.raises(LogError):
                await old.commit({JOURNAL: records(b"zombie")}, bench.now)
            await new.commit({JOURNAL: records(b"b")}, bench.now)
            assert await values(bench, JOURNAL, 0, 4) == [(0, b"a"), (2, b"b")]
            await other.commit({JOURNAL: records(b"c")}, bench.now)
    assert await values(bench, JOURNAL, 4, 6) == [(4, b"c")]


async def test_fencing_aborts_an_open_transaction_in_every_place(bench):
    async with writer(bench) as old:
        async with (
            bench.open_transaction(old, {JOURNAL: records(b"a", b"b"), INTERNAL: records(b"c")}) as committing,
            writer(bench) as new,
        ):
            # Recovery takes this end at once, so the abort's marker must be there.
            assert await bench.log.bounds(JOURNAL) == (0, 3)
            assert await new.commit({JOURNAL: records(b"d")}, bench.now) == {JOURNAL: 5}
        assert isinstance(committing.exception(), LogError)
    assert await values(bench, JOURNAL, 0, 5) == [(3, b"d")]
    assert await values(bench, JOURNAL, 1, 5) == [(3, b"d")]
    assert await values(bench, INTERNAL, 0, 2) == []


async def test_an_abandoned_transaction_stays_open_until_it_times_out(bench):
    bench.shorten_transaction_timeout()
    async with writer(bench) as one:
        await bench.abandon(one, {JOURNAL: records(b"a")})
    bench.outlast_transactions()
    assert await values(bench, JOURNAL, 0, 2) == []


async def test_a_record_that_is_too_large_fails_its_whole_commit_and_its_writer(bench):
    limit = bench.layout.topics[Topic.REPLIES].max_message_bytes
    fits = b"x" * (limit - size_of(b"key", b"", ()))
    async with writer(bench) as one:
        assert await one.commit({REPLIES: records(fits)}, bench.now) == {REPLIES: 2}
        for batch in {JOURNAL: records(b"a"), REPLIES: records(b"x" * limit)}, {JOURNAL: records(b"b")}:
            with pytest.raises(LogError):
                await one.commit(batch, bench.now)
    async with writer(bench) as new:
        ends = await new.commit({JOURNAL: records(b"c"), REPLIES: records(b"d")}, bench.now)
    assert [record.value for record in await read(bench, JOURNAL, 0, ends[JOURNAL])] == [b"c"]
    assert [record.value for record in await read(bench, REPLIES, 0, ends[REPLIES])] == [fits, b"d"]


async def test_offsets_outside_the_bounds_are_out_of_range(bench):
    async with writer(bench) as one:
        await one.commit({JOURNAL: records(b"a", b"b", b"c")}, bench.now)
    await reach(bench, JOURNAL, 4)
    await bench.delete_before(JOURNAL, 2)
    assert await bench.log.bounds(JOURNAL) == (2, 4)
    assert await values(bench, JOURNAL, 2, 4) == [(2, b"c")]
    async with bench.log.reader(JOURNAL) as reader:
        for offset in 1, 5:
            with pytest.raises(OutOfRange, match=rf"journal\[0] does not hold offset {offset}"):
                await reader.read(offset)


async def test_a_read_at_the_end_waits_for_a_commit_and_may_return_nothing(bench):
    async with writer(bench) as one, bench.log.reader(JOURNAL) as reader:
        waiting = asyncio.create_task(values(bench, JOURNAL, 0, 2))
        bench.shorten_read_wait()
        fetched = await reader.read(0)
        assert (list(fetched.records), fetched.position, fetched.stable) == ([], 0, 0)
        assert not waiting.done()
        await one.commit({JOURNAL: records(b"a")}, bench.now)
        assert await waiting == [(0, b"a")]


async def test_posts_keep_the_order_of_the_calls_and_have_no_marker(bench):
    waiting = asyncio.create_task(read(bench, EVENTS, 0, 50))
    await asyncio.gather(*(bench.poster.post(1, b"key", b"%d" % number, 30) for number in range(50)))
    assert await bench.log.bounds(EVENTS) == (0, 50)
    found = await waiting
    assert [(record.offset, record.key, record.value) for record in found] == [
        (n, b"key", b"%d" % n) for n in range(50)
    ]
    assert all(bench.now <= record.timestamp < bench.now + 180_000 for record in found)

    with pytest.raises(LogError):
        await bench.poster.post(1, b"key", b"x" * bench.layout.topics[Topic.EVENTS].max_message_bytes, 30)
    await bench.poster.post(1, b"key", b"next", 30)
    assert await values(bench, EVENTS, 50, 51) == [(50, b"next")]


async def test_g1_one_transaction_spans_this_apps_topics_and_a_neighbours(bench):
    async with bench.other_app("billing", 3) as billing, writer(bench) as one:
        layout = await bench.log.neighbour("billing")
        assert layout.partitions == 3
        places = [JOURNAL, layout.place(Topic.INTERNAL, 2), layout.place(Topic.CONTROL, 2)]
        await bench.abandon(one, {place: records(b"lost") for place in places})
        async with writer(bench) as successor:
            ends = await successor.commit({place: records(b"kept") for place in places}, bench.now)
        assert await values(bench, JOURNAL, 0, ends[JOURNAL]) == [(2, b"kept")]
        bench.log = billing
        for topic in Topic.INTERNAL, Topic.CONTROL:
            assert await values(bench, (topic, 2), 0, ends[layout.place(topic, 2)]) == [(2, b"kept")]


async def test_a_missing_neighbour_is_named_with_its_topics(bench):
    with pytest.raises(NoSuchApp, match=r"the app 'nobody' on the topics nobody\.\*"):
        await bench.log.neighbour("nobody")
