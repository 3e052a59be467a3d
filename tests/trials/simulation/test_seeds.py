"""A fixed set of seeds, and every seed that has ever failed."""

import pytest

from tests.trials.simulation.run import simulate

_FIXED, _AT_ONCE = 400, 50

# A seed's run changes with the code. So a fault of the product that one has found also has a test of its own.
ONCE_FAILED = {
    **dict.fromkeys([148, 1190, 1400], "a request that changes nothing, and so is not journaled, was taken for lost"),
    **dict.fromkeys([615, 1093, 1214, 1333], "a clock that is 30 s ahead aborts transactions, which no doc said"),
    **dict.fromkeys([3014, 3567, 5380], "a restore beside a live writer ended inside a commit, and reported a gap"),
    3258: "an awaited event met only the old release, and a checker did not allow its refusal",
    **dict.fromkeys([10617, 11831], "a clock was never set right, so the faults never stopped"),
    11667: "the senders waited for the ticks of an alarm that was finalized",
    **dict.fromkeys([14157, 23698], "senders never backed off, and sent a failing event faster than it could fail"),
    17249: "the simulated group forgot a worker that froze as it joined",
    1172: "the run ended while a timer was set",
}


@pytest.mark.parametrize("seed", ONCE_FAILED)
def test_a_seed_that_once_failed_passes(seed):
    report = simulate(seed)
    assert not report.violations, report.describe()


@pytest.mark.acceptance
@pytest.mark.parametrize("first", range(0, _FIXED, _AT_ONCE))
def test_the_fixed_seeds_pass(first):
    reports = [simulate(seed) for seed in range(first, first + _AT_ONCE)]
    assert not (failed := [report.describe() for report in reports if report.violations]), "\n".join(failed[:3])
    assert sum(report.faults.total() for report in reports) > _AT_ONCE
    assert sum(report.work["aborts"] for report in reports)
