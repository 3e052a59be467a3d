"""The releases, for `stateflows worker tests.trials.workload.serve:first`."""

from tests.trials.workload.app import build

first, second = build(1), build(2)
