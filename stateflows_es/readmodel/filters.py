"""What a listing is narrowed to."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.model.keys import MAX_KEY_BYTES
from stateflows_es.model.statuses import Lifecycle
from stateflows_es.readmodel.columns import NUMBER

OPERATORS = ("=", "!=", "<", "<=", ">", ">=")
MAX_CONDITIONS = 20
MAX_LIMIT = 1000
"""Of any page."""

_MS_IN = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_LONGEST_AGE = 1000 * 365 * _MS_IN["d"]
_STEP = r'"(?:[^"\\]|\\.)*"|[^\s."<>=!]+'
_CONDITION = re.compile(rf"\s*((?:{_STEP})(?:\.(?:{_STEP}))*)\s*([<>!]?=|[<>])(.*)", re.DOTALL)
_CONSTANTS = {"true": True, "false": False, "null": None}


@dataclass(frozen=True, slots=True)
class Condition:
    """Compares one field of an instance's data. An instance without that field meets no condition on it.

    A number is also compared with text that spells one, which is how a `Decimal` is stored.
    """

    path: tuple[str, ...]
    """Names of fields, and indexes into lists."""
    operator: str
    value: Decimal | str | bool | None

    def __post_init__(self) -> None:
        if self.operator not in OPERATORS:
            raise UsageError(f"a condition compares with one of {' '.join(OPERATORS)}, not {excerpt(self.operator)}")
        if isinstance(self.value, Decimal) and not self.value.is_finite():
            raise UsageError(f"a condition cannot compare with {self.value}")
        if not isinstance(self.value, Decimal | str) and self.operator not in OPERATORS[:2]:
            raise UsageError(f"true, false and null are compared with = or !=, not {self.operator}")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads `total>=100`, `customer.name="Zoë"`, `lines.0.sku=A1` or `"odd name"!=null`."""
        if not (match := _CONDITION.fullmatch(text)):
            raise UsageError(
                f"{excerpt(text)} is not a condition: write a path, an operator and a value, such as total>=100 or "
                'customer.name="Ann"'
            )
        path = tuple(_unquote(step) for step in re.findall(_STEP, match[1], re.DOTALL))
        return cls(path, match[2], _read_value(match[3].strip()))


@dataclass(frozen=True, slots=True, kw_only=True)
class Filter:
    """An instance must meet all that is given."""

    tenant: str | None = None
    """Its name, not percent-encoded."""
    classes: Collection[str] | None = None
    """Class keys, as `Kind/Name` stands in a key. None is all, and an empty collection none."""
    state: str | None = None
    """One of the active states, at any depth."""
    status: str | None = None
    version: int | None = None
    older_than: int | None = None
    """Milliseconds since the last turn."""
    newer_than: int | None = None
    data: Sequence[Condition] = ()
    search: str | None = None
    """The start of the instance's name, not percent-encoded. Case counts."""

    def __post_init__(self) -> None:
        if self.status is not None and self.status not in set(Lifecycle):
            raise UsageError(f"a status is one of {', '.join(Lifecycle)}, not {excerpt(self.status)}")
        if self.version is not None and not 0 <= self.version < 2**31:
            raise UsageError(f"a version is a whole number from 0 to {2**31 - 1}")
        if not all(0 <= age <= _LONGEST_AGE for age in (self.older_than, self.newer_than) if age is not None):
            raise UsageError("an age is between 0 and 1,000 years")
        if len(self.data) > MAX_CONDITIONS:
            raise UsageError(f"a filter has at most {MAX_CONDITIONS} conditions on data")
        if self.tenant == "":
            raise UsageError("a tenant is named by text that is not empty")
        if len(self.search or "") > MAX_KEY_BYTES:
            raise UsageError(f"no instance has a name of more than {MAX_KEY_BYTES} characters to search for")


def parse_age(text: str) -> int:
    """Milliseconds, from such as `90s`, `15m` or `3d`."""
    if not (match := re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?(ms|[smhdw])", text.strip())):
        raise UsageError(f"an age is a number and one of {', '.join(_MS_IN)}, such as 90s or 3d; not {excerpt(text)}")
    return int(Decimal(match[1]) * _MS_IN[match[2]])


def _read_value(text: str) -> Decimal | str | bool | None:
    if not text or text[0] in "<>=![{":
        raise UsageError(
            f"a condition ends in a number, text, true, false or null, not in {excerpt(text)}. Put such text in "
            "double quotes"
        )
    if re.fullmatch(NUMBER, text):
        return Decimal(text)
    if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?", text):
        raise UsageError(f"the number {excerpt(text)} is too long or too large to compare. If it is text, quote it")
    return _CONSTANTS[text] if text in _CONSTANTS else _unquote(text)


def _unquote(text: str) -> str:
    try:
        return str(json.loads(text)) if text.startswith('"') else text
    except ValueError:
        raise UsageError(f"{excerpt(text)} begins with a quote, so it must be one JSON string") from None
