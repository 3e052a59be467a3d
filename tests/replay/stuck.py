"""An app, and the same with a handler that never returns."""

import os
import time
from pathlib import Path

from pydantic import BaseModel

from stateflows_es import Action, App, Event
from stateflows_es.replay import scratch

if "STUCK_SIGNS" in os.environ:
    scratch._MEMORY_BYTES = 0  # so that the command has files to remove


class Poke(Event, name="stuck.Poke"):
    number: int


class Seen(BaseModel):
    number: int = 0


def define(handler):
    (action := Action("Poked", data=Seen)).run(handler)
    return action


def note(ctx, event):
    ctx.data.number = event.number


def block(ctx, event):
    if event.number != 1:
        return
    (Path(os.environ["STUCK_SIGNS"]) / str(os.getpid())).touch()
    time.sleep(3600)


poked = define(note)
app, blocking = App("stuck", [poked]), App("stuck", [define(block)])
