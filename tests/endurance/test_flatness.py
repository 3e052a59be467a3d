from random import Random

import pytest

from benchmarks.flatness import growth


def readings(level, count=160):
    """With a buffer that fills at first, another that fills and empties, and a spike now and then."""
    random = Random(1)
    return [level(at) + min(at, 30) + at % 8 + 500 * (random.random() < 0.02) for at in range(count)]


def test_buffers_and_spikes_are_no_growth():
    assert growth(readings(lambda at: 100)) <= 1


@pytest.mark.parametrize(
    "level",
    [lambda at: at / 10, lambda at: at // 20 * 2, lambda at: 8 * (at >= 130), lambda at: 8 * (not 80 <= at < 120)],
    ids=["steady", "at each takeover", "late", "after a fall"],
)
def test_a_leak_that_is_smaller_than_the_noise_is_growth(level):
    assert growth(readings(level)) >= 4
