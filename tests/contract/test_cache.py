"""What the runtime assumes of a cache. Every test runs on the one in memory and on RocksDB."""

from contextlib import closing
from random import Random

import pytest

from stateflows_es.cache import RocksCache
from stateflows_es.runtime.ports import Mark
from stateflows_es.testing.cache import MemoryCache


@pytest.fixture(params=["memory", "rocksdb"])
def cache(request, tmp_path):
    if request.param == "memory":
        yield MemoryCache()
    else:
        with closing(RocksCache(tmp_path)) as cache:
            yield cache


def test_a_write_puts_and_deletes_and_an_empty_value_is_a_value(cache):
    cache.write({"a": b"1", "b": b"2", "c": b""}, None)
    cache.write({"a": b"3", "b": None, "never": None}, None)
    assert [cache.get(name) for name in ("a", "b", "c", "never")] == [b"3", None, b"", None]
    cache.write({"c": None}, None)
    assert list(cache.scan("")) == [("a", b"3")]


def test_the_mark_is_that_of_the_last_write_and_is_no_record(cache):
    assert cache.mark() is None
    cache.write({}, Mark(7, 3))
    assert (cache.mark(), list(cache.scan(""))) == (Mark(7, 3), [])
    cache.write({"a": b"1"}, None)
    assert cache.mark() is None


def test_the_memo_outlasts_writes_and_is_no_record(cache):
    assert cache.memo() is None
    cache.set_memo(b"old")
    cache.set_memo(b"new")
    cache.write({"a": b"1"}, None)
    assert (cache.memo(), list(cache.scan(""))) == (b"new", [("a", b"1")])


def test_clear_leaves_an_empty_cache_that_works(cache):
    cache.write({"a": b"1"}, Mark(1, 0))
    cache.set_memo(b"memo")
    cache.clear()
    assert (cache.mark(), cache.memo(), cache.get("a")) == (None, None, None)
    cache.write({"b": b"2"}, None)
    assert list(cache.scan("")) == [("b", b"2")]


def test_a_scan_sees_the_cache_as_it_was_at_its_first_step(cache):
    cache.write({"a": b"1", "b": b"2", "d": b"4"}, None)
    scan = cache.scan("")
    assert next(scan) == ("a", b"1")
    cache.write({"a": None, "b": None, "c": b"3", "d": b"5"}, None)
    assert list(scan) == [("b", b"2"), ("d", b"4")]
    assert list(cache.scan("")) == [("c", b"3"), ("d", b"5")]


def test_scans_follow_the_order_of_utf_8_within_a_prefix_and_from_a_start(cache):
    random, expected = Random(4), {}

    def name(longest):
        return "".join(random.choices("a/é\uffff\U0001f600", k=random.randint(0, longest)))

    for number in range(300):
        batch = {"t" + name(3): random.choice([None, b"%d" % number]) for _ in range(5)}
        cache.write(batch, Mark(number, 0))
        expected = {key: value for key, value in (expected | batch).items() if value is not None}
        prefix, start = "t" + name(1), random.choice(["", "t" + name(3)])
        wanted = [key for key in expected if key.startswith(prefix) and key.encode() >= start.encode()]
        assert list(cache.scan(prefix, start)) == [(key, expected[key]) for key in sorted(wanted, key=str.encode)]
