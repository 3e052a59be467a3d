"""What any release has stored still opens: it is read, verified, replayed, rebuilt and carried on from.

No broker can be given records at chosen offsets, or a topic's id, so the fixture is put in the in-memory log.
"""

from dataclasses import replace
from decimal import Decimal

import msgspec
import pytest

from stateflows_es import Status
from stateflows_es.model.times import to_datetime
from stateflows_es.model.topics import Topic, TopicFacts
from stateflows_es.runtime.letters.commands import Redrive
from stateflows_es.testing import TestHost
from stateflows_es.testing.log import MemoryRecord
from stateflows_es.versions.admission import admit
from stateflows_es.wire.avro import Schema
from stateflows_es.wire.catalog import FORMAT
from stateflows_es.wire.control import decode_message
from stateflows_es.wire.stored import decode_arrival
from tests.formats.app import DAY, Desk, Note, Pack, Pay, Ship, app, instance
from tests.formats.dump import Dump, fixture_of
from tests.replay.support import differences, export, mismatches, rebuilt
from tests.wire.support import schema_names


@pytest.fixture(params=range(1, FORMAT + 1), ids="format {}".format)
def dump(request):
    return msgspec.json.decode(fixture_of(request.param).read_bytes(), type=Dump)


@pytest.fixture
def host(dump):
    """It has not started."""
    host = TestHost(app, now=to_datetime(dump.time), partitions=dump.partitions, services=[Desk(is_up=True)])
    log, catalog = host._log, host._worker.catalog
    for shelf in dump.shelves:
        known = log.cluster.topics.get(shelf.topic, TopicFacts("", 1, 1 << 20))
        log.cluster.provide(shelf.topic, replace(known, id=shelf.topic_id))
        slots = log.cluster.shelves[shelf.topic, shelf.partition].slots = [None] * shelf.end
        for record in shelf.records:
            slots[record.offset] = MemoryRecord(*msgspec.structs.astuple(record), next(log.cluster.sequence))
    log.topology = replace(log.topology, topics={topic: log.cluster.topics[topic.under(app.name)] for topic in Topic})
    for record in log.committed(Topic.CATALOG):
        catalog.note(record.key, record.value)
    log._source_starts = catalog.source_starts
    return host


def texts(host, name):
    return host.data(instance(name)).texts


async def test_it_is_read_as_it_was_and_verifies_and_replays(dump, host):
    found = await export(host)
    # A later release may tell more of an instance.
    assert [{name: found[line["key"]][name] for name in line} for line in dump.export] == dump.export
    assert len(found) == len(dump.export) and await mismatches(host) == [] == await differences(host)


async def test_its_catalog_and_its_messages_are_read(host):
    catalog = host._worker.catalog
    assert (catalog.deployment.app, catalog.load("notes.csv").rows) == (app.name, 1)
    assert len((await admit(app, catalog, None, None)).offer.versions) == len(catalog.definitions)
    assert [decode_arrival(record.value) for record in host._log.committed(Topic.INTERNAL)]
    assert [decode_message(record.value) for record in host._log.committed(Topic.CONTROL)]


@pytest.mark.parametrize("is_rebuilt", [False, True])
async def test_all_that_was_pending_goes_on_once(host, is_rebuilt):
    async with host:
        assert texts(host, "Order/1")[-3:] == ["in the tail", "unread", "till 13.51"]
        if is_rebuilt:
            async with rebuilt(host, services=[Desk(is_up=True)]) as new:
                await carry_on(new)
        else:
            await carry_on(host)


async def carry_on(host):
    def handle(name):
        return host.client[instance(name)]

    earlier = len(host.dead_letters())
    assert (await handle("Order/2").send(Pay(euros=Decimal("12.50")), id="pay-2")).status is Status.DUPLICATED
    await handle("Held/held").resume()
    await handle("Order/3").resume()
    assert (await handle("Skipped/skipped").send(Redrive(letter=0))).status is Status.CONSUMED
    await handle("Line/line").send(Ship())
    await handle("Order/2").send(Pack())
    await host.advance(4 * DAY)
    assert [texts(host, name) for name in ("Held/held", "Retried/retried", "Skipped/skipped", "Line/line")] == [
        ["filed", "behind"],
        ["filed"],
        ["filed"],
        ["a", "b", "shipped"],
    ]
    assert [texts(host, name).count(text) for name, text in (("Order/1", "overdue"), ("Order/2", "thanks"))] == [1, 1]
    assert "after the audit" in texts(host, "Order/3")
    await handle("Order/1").send(Pay(euros=Decimal(1)))
    await handle("Order/1").send(Note(text="done"))
    assert (await handle("Order/1").status()).states == ["Shipped"]
    assert host.data(instance("Purse/till")).euros == Decimal("14.51") and len(host.dead_letters()) == earlier


def test_the_present_fixture_has_a_record_of_nearly_every_schema():
    dump = msgspec.json.decode(fixture_of(FORMAT).read_bytes(), type=Dump)
    stored = b"".join(record.value or b"" for shelf in dump.shelves for record in shelf.records)
    absent = {name for name in schema_names() if Schema(name).header not in stored}
    # Parts of others, and what only a fault, a crowd or a rebuild leaves. Their fingerprints are pinned in tests/wire.
    parts, of_faults = (
        {"Change", "Party", "Stamp"},
        {"AcceptedGap", "Gap", "Inquiry", "Probe", "Redelivery", "Takeovers"},
    )
    assert absent <= {*parts, *of_faults, "Fanout", "Welcome", "Rebuild"}
