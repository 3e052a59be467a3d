"""Times are whole milliseconds since the epoch, in UTC, until a person or a handler sees them."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

from stateflows_es.model.errors import UsageError, excerpt

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)

LATEST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MILLISECOND


def to_datetime(time: int) -> datetime:
    return _EPOCH + time * _MILLISECOND


def from_datetime(moment: datetime) -> int:
    """Rounded up, so that nothing is early. A time without a zone is in UTC."""
    return min(from_timedelta(moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH), LATEST)


def from_timedelta(duration: timedelta) -> int:
    """Rounded up, so that nothing is early."""
    whole, rest = divmod(duration, _MILLISECOND)
    return whole + bool(rest)


def ttl_in_ms(ttl: timedelta) -> int:
    if not (isinstance(ttl, timedelta) and ttl > timedelta(0)):
        raise UsageError(f"ttl= takes a positive timedelta, not {ttl!r}")
    return from_timedelta(ttl)


def to_seconds_text(duration: int) -> str:
    return f"{duration // 1000}.{duration % 1000:03d}".rstrip("0").rstrip(".")


def to_text(time: int) -> str:
    return f"{_second_to_text(time // 1000)}.{time % 1000:03d}Z"


@lru_cache(maxsize=8)
def _second_to_text(second: int) -> str:
    return to_datetime(second * 1000).isoformat().removesuffix("+00:00")


def from_text(text: str, *, round_up: bool = False) -> int:
    """Reads RFC 3339. A time without an offset is in UTC, and a leap second counts as the one before it."""
    if text[4:5] != "-":
        # Python would read some Unix timestamps as dates without dashes: 1700010112000 as 1700-01-01.
        raise ValueError(f"{text!r} does not start with a year and a dash")
    if text[16:19] == ":60":
        return from_text(f"{text[:17]}59{text[19:]}", round_up=round_up)
    moment = datetime.fromisoformat(text.upper())
    moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    return from_datetime(moment) if round_up else (moment - _EPOCH) // _MILLISECOND


def read_attribute(name: str, text: str, *, round_up: bool = False) -> int:
    try:
        return from_text(text, round_up=round_up)
    except (ValueError, OverflowError):
        raise UsageError(
            f"{name} must be in RFC 3339 form, such as 2030-01-31T12:00:00Z, not {excerpt(text)}"
        ) from None
