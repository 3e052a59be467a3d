"""Test an app in memory, on a virtual clock."""

from stateflows_es.testing.host import TestHost
from stateflows_es.testing.outputs import DeadLetter

__all__ = ["DeadLetter", "TestHost"]
