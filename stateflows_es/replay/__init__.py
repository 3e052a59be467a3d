"""Looking back at an app's journal, replaying it with today's code, and writing that replay as a new deployment."""

from stateflows_es.replay.api import history, rebuild, replay, replay_saved, state_at, verify
from stateflows_es.replay.differences import Change, Difference
from stateflows_es.replay.rebuilding.job import Rebuilt
from stateflows_es.replay.verification import Mismatch

__all__ = [
    "Change",
    "Difference",
    "Mismatch",
    "Rebuilt",
    "history",
    "rebuild",
    "replay",
    "replay_saved",
    "state_at",
    "verify",
]
