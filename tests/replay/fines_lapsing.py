"""The fines with a timer for their events to race: a fine that is neither sent nor settled at once lapses."""

from datetime import timedelta
from pathlib import Path

from stateflows_es._fines import app as example

from stateflows_es import App

chart = {"__name__": __name__}
exec(Path(example.__file__).read_text().partition("app = App(")[0], chart)
chart["created"].after(timedelta(milliseconds=200), to=chart["notice"].state("Lapsed"))
app = App("fines", [chart["fine"]])
