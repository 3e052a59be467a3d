"""A fetch of large events that compress well is far larger than its limit, so it is not held whole."""

from types import SimpleNamespace

from stateflows_es.replay.following import Portion
from stateflows_es.replay.recorded import Recorded
from stateflows_es.replay.review import _read_ahead

LARGE = bytes(1 << 20)


def test_a_replay_reads_small_turns_ahead_and_no_large_one():
    def read_before_the_first_runs(value):
        turns = iter([Recorded("key", {}, None, None, {}, True, value)] * 1000)
        next(_read_ahead(turns))
        return 1000 - len(list(turns))

    assert read_before_the_first_runs(LARGE) == 1 and 50 < read_before_the_first_runs(b"small") < 200


def test_a_rebuild_takes_a_fetch_in_parts_and_can_go_on_after_each():
    records = [SimpleNamespace(offset=2 * number, value=LARGE) for number in range(20)]
    parts = list(Portion(iter(records), 45, 100).in_parts())
    assert [(len(part), position) for part, position in parts] == [(8, 15), (8, 31), (4, 45)]
    assert [record for part, _ in parts for record in part] == records
