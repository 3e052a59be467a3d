"""Sizes and partitions, against aiokafka's own."""

import pytest
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from hypothesis import example, given
from hypothesis import strategies as st

from stateflows_es.wire.records import home_of, size_of
from tests.wire.support import NOW, blobs, header_lists


@given(st.none() | blobs, st.none() | blobs, header_lists)
@example(b"k" * 2**21, b"v" * 2**21, [("€" * 2**20, b"h" * 2**21)])
@example(None, None, [("", None)] * 20_000)
def test_size_of_is_a_close_upper_bound_on_a_batch(key, value, headers):
    batch = DefaultRecordBatchBuilder(2, 0, True, 2**62, 1, 0, 2**30)
    batch.append(0, NOW, key, value, headers)
    assert 0 <= size_of(key, value, headers) - len(batch.build()) <= 40 + 10 * len(headers)


@given(st.binary(max_size=80), st.integers(1, 1000))
def test_home_of_agrees_with_the_default_partitioner(key, partitions):
    numbers = list(range(partitions))
    assert home_of(key, partitions) == DefaultPartitioner()(key, numbers, numbers)


@pytest.mark.parametrize("length", [*range(9), 4095, 4096])
def test_home_of_agrees_on_high_bytes_in_every_tail(length):
    key, numbers = b"\xff" * length, range(2**31)
    assert home_of(key, len(numbers)) == DefaultPartitioner()(key, numbers, numbers)
