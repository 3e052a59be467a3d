"""The catalog is the latest value under each key of a compacted topic."""

import pytest

from stateflows_es.model.envelope import Origin
from stateflows_es.model.topics import Topic
from stateflows_es.wire.avro import UnknownFormat
from stateflows_es.wire.catalog import (
    Catalog,
    Deployment,
    LoadProgress,
    accepted_gap_entry,
    definition_entry,
    deployment_entry,
    load_entry,
)
from tests.wire.support import read_avro

SHOP = Deployment(1, "shop", 8, "journal-id", "snapshots-id")


def catalog_of(*entries):
    catalog = Catalog()
    for entry in entries:
        catalog.note(*entry)
    return catalog


def test_other_keys_say_nothing():
    catalog = catalog_of((None, b"x"), (None, None), (b"schedule/1", b"\xff"))
    assert (catalog.has_deployment, catalog.load("fines"), catalog.accepted_gaps) == (False, None, {})


def test_the_deployment_comes_back_until_a_tombstone():
    catalog = catalog_of(deployment_entry(SHOP))
    assert (catalog.has_deployment, catalog.deployment) == (True, SHOP)
    catalog.note(b"deployment", None)
    assert not catalog.has_deployment


def test_each_load_has_its_latest_progress():
    steps = [("a", LoadProgress(1, "x")), ("a/ë", LoadProgress(2, "y")), ("a", LoadProgress(2**40, "z"))]
    catalog = catalog_of(*(load_entry(*step) for step in steps))
    assert (catalog.load("a"), catalog.load("a/ë")) == ((2**40, "z"), (2, "y"))


def test_a_definition_is_there_only_with_the_same_content():
    fields = {"events": {"Pay": "{}"}, "upcasts": {}, "data": None, "states": {}, "state_data": {}, "tokens": {}}
    fields |= {"nodes": ["open"], "flows": [], "timers": [], "earlier": [], "root": "", "vacant": False}
    key, value = entry = definition_entry("StateMachine/Order", 2, fields)
    assert key == b"definition/StateMachine/Order/2"
    assert read_avro("Definition", value) == fields
    assert catalog_of(entry).definitions == {("StateMachine/Order", 2): fields}
    assert entry in catalog_of(entry)
    assert definition_entry("StateMachine/Order", 2, fields | {"nodes": ["shut"]}) not in catalog_of(entry)


def test_each_partition_has_its_latest_accepted_gap():
    catalog = catalog_of(
        accepted_gap_entry(Origin("events", "old", 1), 10),
        accepted_gap_entry(Origin("journal", "j", 1), 20),
        accepted_gap_entry(Origin("events", "new", 1), 0),
    )
    assert catalog.accepted_gaps == {(Topic.EVENTS, 1): ("new", 0), (Topic.JOURNAL, 1): ("j", 20)}


@pytest.mark.parametrize(
    ("entry", "read"),
    [
        ((b"deployment", b"{}"), lambda catalog: catalog.deployment),
        ((b"load/a", deployment_entry(SHOP)[1]), lambda catalog: catalog.load("a")),
        (accepted_gap_entry(Origin("novel", "id", 0), 0), lambda catalog: catalog.accepted_gaps),
    ],
    ids=["deployment", "load", "gap"],
)
def test_an_unreadable_entry_is_never_taken_for_a_missing_one(entry, read):
    with pytest.raises(UnknownFormat):
        read(catalog_of(entry))
