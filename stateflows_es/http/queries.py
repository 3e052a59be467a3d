"""The query parameters of the generated routes."""

import re
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints
from pydantic.alias_generators import to_camel

MAX_PAGE = 1000
MAX_WAIT = 300

_PERIOD = r"^(?:([0-9]{1,4})\.)?([0-9]{1,4}):([0-5]?[0-9]):([0-5]?[0-9])$"


class Query(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, use_attribute_docstrings=True)


class Streams(Query):
    stream: bool = False
    """Answers with server-sent events, until the client leaves."""


class Starts(Query):
    implicit_initialization: bool = True
    """Whether this starts an instance that has not started."""


class Reads(Query):
    implicit_initialization: bool = False
    """Whether this starts an entity that has not started. A status request never does."""


class EventQuery(Starts, Streams):
    pass


class ViewQuery(Reads, Streams):
    pass


class InputQuery(Starts):
    send_as_stream: bool = False
    """Answers once the batch is stored for the activity's stream."""


class OutputQuery(Streams):
    timeout: float = Field(30, ge=0, le=MAX_WAIT)
    """The seconds to wait for a token."""


class NotificationsQuery(Streams):
    names: list[str] = Field(min_length=1)
    period: Annotated[str, StringConstraints(pattern=_PERIOD)] | None = None
    """How far back history goes, as `hh:mm:ss` or `d.hh:mm:ss`. By default a minute, or for a stream nothing."""

    def period_ms(self) -> int:
        if not (parts := re.match(_PERIOD, self.period or "")):
            return 0 if self.stream else 60_000
        days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
        return (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1000


class ListQuery(Query):
    state: str | None = None
    """An active state or node."""
    status: Literal["NotInitialized", "Initialized", "Finalized"] | None = None
    version: int | None = Field(None, ge=1, lt=2**31)
    older_than: str | None = None
    """The time since the last turn, such as `90s`, `15m` or `3d`."""
    newer_than: str | None = None
    data: list[str] = []
    """Conditions such as `total>=100` or `customer.name="Ann"`."""
    after: str | None = None
    """From the `Link` header of the page before."""
    limit: int = Field(100, ge=1, le=MAX_PAGE)
