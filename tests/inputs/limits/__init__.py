"""A trial for each row of docs/limits.md."""

from tests.inputs.limits import avro, calls, definitions, events, files, gateway, load, services, state, turns
from tests.inputs.limits.trial import TRIALS

__all__ = ["TRIALS", "avro", "calls", "definitions", "events", "files", "gateway", "load", "services", "state", "turns"]
