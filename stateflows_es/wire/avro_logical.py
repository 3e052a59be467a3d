"""The values of Avro's logical types, as the text that JSON carries them in."""

from base64 import b64encode, urlsafe_b64encode
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

_EPOCH = datetime(1970, 1, 1)
_DIGITS = {"millis": 3, "micros": 6, "nanos": 9}
# Writing a number's digits takes quadratic time.
_MAX_DECIMAL_BYTES = 1000
_SPELLINGS: dict[str, Callable[[bytes], bytes]] = {
    "base64": b64encode,
    "base64url": urlsafe_b64encode,
    "hex": lambda data: data.hex().encode(),
}


def time_text(logical: str, number: int) -> str:
    """Raises `ValueError`, as do the others."""
    try:
        if logical == "date":
            return (date(1970, 1, 1) + timedelta(days=number)).isoformat()
        kind, _, unit = logical.rpartition("-")
        seconds, fraction = divmod(number, 10 ** _DIGITS[unit])
        moment = _EPOCH + timedelta(seconds=seconds)
    except OverflowError:
        raise ValueError(f"the {logical} {number} is outside the years 1 to 9999") from None
    rest = f".{fraction:0{_DIGITS[unit]}}" if fraction else ""
    if kind != "time":
        return moment.isoformat() + rest + "Z" * (kind == "timestamp")
    if moment.date() != _EPOCH.date():
        raise ValueError(f"the {logical} {number} is no time of day")
    return moment.time().isoformat() + rest


def decimal_text(unscaled: bytes, scale: int) -> str:
    if len(unscaled) > _MAX_DECIMAL_BYTES:
        raise ValueError(f"a decimal of {len(unscaled):,} bytes is out of range: the limit is {_MAX_DECIMAL_BYTES:,}")
    if not unscaled or abs(scale) >= 2**31:
        raise ValueError(f"a decimal of {len(unscaled):,} bytes with the scale {scale} is out of range")
    # Unlike arithmetic, the constructor never rounds.
    return str(Decimal(f"{int.from_bytes(unscaled, signed=True)}E{-scale}"))


def uuid_text(data: bytes) -> str:
    return str(UUID(bytes=data))


def bytes_text(data: bytes, spelling: str) -> str:
    try:
        return _SPELLINGS.get(spelling, bytes)(data).decode()
    except UnicodeDecodeError:
        raise ValueError("its bytes are not UTF-8, so the model must declare them as pydantic.Base64Bytes") from None
