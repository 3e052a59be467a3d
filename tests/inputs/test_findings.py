"""Damaged records that once crashed a parser, or were misread."""

import struct

import pytest

from fuzz.targets.fetches import batch
from stateflows_es.kafka.reader import committed_batches
from stateflows_es.runtime.ports import LogError


@pytest.mark.parametrize("length", [-(2**31), -12, 0, 8, 48])
def test_a_batch_that_is_shorter_than_its_header_is_reported(length):
    whole = batch(7, 0, [b"a", b"b"])
    with pytest.raises(LogError, match="the batch at offset 7 is damaged"):
        committed_batches(whole[:8] + struct.pack(">i", length) + whole[12:], [], 0)
