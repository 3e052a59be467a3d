from stateflows_es.model.topics import SourceStart
from stateflows_es.wire.catalog import Catalog, source_start_entry


def test_of_workers_that_start_together_the_lowest_offsets_count_and_compaction_keeps_them():
    entries = [source_start_entry("payments", SourceStart("id", offsets)) for offsets in ((5, 9), (7, 8, 3))]
    assert len(dict(entries)) == 2
    for order in entries, entries[::-1]:
        catalog = Catalog()
        for entry in order:
            catalog.note(*entry)
        assert catalog.source_starts == {"payments": SourceStart("id", (5, 8))}
