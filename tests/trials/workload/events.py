"""The app's events. A tag names one piece of work, and the work that it causes has tags that begin with it."""

from pydantic import BaseModel

from stateflows_es import Event, Request


class Labelled(Request[str]):
    """Its response is the new head of the instance's chain."""

    tag: str


class Inscribe(Labelled): ...


class Chime(Labelled):
    """Is scheduled to run once."""


class Beat(Labelled):
    """Is scheduled to run again and again."""


class Ponder(Labelled):
    ms: int


class HandOn(Labelled):
    route: list[str]


class Consult(Labelled):
    callees: list[str]
    odds: float
    """That an attempt fails after its calls."""


class Promise(Labelled):
    to: str
    ms: int


class Falter(Labelled):
    odds: float


class Collapse(Labelled): ...


class Overflow(Labelled): ...


class Heed(Labelled):
    publisher: str


class Unheed(Labelled):
    publisher: str


class WindUp(Labelled):
    ms: int
    ticks: int


class Remittance(Labelled):
    source: str
    to: str
    cents: int
    is_regretted: bool = False


class Levy(Labelled):
    cents: int


class Endow(Labelled):
    cents: int


class Reckon(Labelled):
    purses: list[str]


class Linked(Event):
    tag: str
    head: str


class Bulletin(Event, retain=True):
    head: str


class Pondering(Event, immediate=True):
    tag: str


class Consulted(Event):
    answers: list[str | None]
    """None for a call that timed out."""


class Flood(Event):
    text: str


class Remitted(Event):
    tag: str
    is_paid: bool


class Reckoned(Event):
    cents: int


class Grain(BaseModel):
    tag: str
    ms: int = 0
    is_bad: bool = False
    witness: str | None = None


class Flour(BaseModel):
    tag: str
    head: str
    salt: str
    number: int
