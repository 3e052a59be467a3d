"""Times are whole milliseconds since the epoch, in UTC, until a person or a handler sees them."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)

LATEST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MILLISECOND


def to_datetime(time: int) -> datetime:
    return _EPOCH + time * _MILLISECOND


def to_text(time: int) -> str:
    return f"{_second_to_text(time // 1000)}.{time % 1000:03d}Z"


@lru_cache(maxsize=8)
def _second_to_text(second: int) -> str:
    return to_datetime(second * 1000).isoformat().removesuffix("+00:00")


def from_text(text: str) -> int:
    moment = datetime.fromisoformat(text.upper())
    return (moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC) - _EPOCH) // _MILLISECOND
