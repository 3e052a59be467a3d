"""State machines from SCXML documents."""

from stateflows_es.scxml.loader import load
from stateflows_es.scxml.signals import Signal

__all__ = ["Signal", "load"]
