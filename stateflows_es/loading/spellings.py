"""Numbers and dates as people write them.

Each cell is read on its own, and refused if it has two readings. Nothing is inferred from other rows,
so the flag that settles a refusal leaves the rows before it as they were, and the load can resume.
"""

import re
from contextlib import suppress
from datetime import date
from decimal import Decimal

_NUMBERS = {
    mark: re.compile(
        rf"(?P<sign>[+-]?)(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?P<gap>[{group}'\u2019 ])"
        rf"[0-9]{{3}}(?:(?P=gap)[0-9]{{3}})*)(?:[{mark}](?P<fraction>[0-9]*))?(?P<power>[eE][+-]?[0-9]{{1,3}})?"
    )
    for mark, group in (".,", ",.")
}
_MAX_NUMBER_CHARACTERS = 200
_LONG_EXPONENT = re.compile(r"[0-9][eE][+-]?[0-9]{4,}$")
# Full-width forms, as East Asian keyboards type them, and the spaces that programs put in numbers and before PM.
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: ord("-"), 0xA0: 32, 0x202F: 32}
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number for number, name in enumerate(_MONTHS.split(), 1) for spelling in (name, name[:3])
} | {"sept": 9}
_DATE = re.compile(
    r"(\d{1,4}|[a-z]{3,9})[-/. ]{1,2}(\d{1,2}|[a-z]{3,9})[-/., ]{1,2}(\d{1,4})"
    r"(?:(?:t|,? )(\d\d?)(:\d\d)(:\d\d(?:[.,]\d{1,12})?)? ?([ap]m)? ?(z|utc|[+-]\d\d(?::?\d\d)?)?)?",
    re.ASCII,
)


class Ambiguous(ValueError):
    """A cell has more than one reading."""


def read_number(cell: str, decimal_mark: str | None) -> Decimal:
    text = cell if cell.isascii() else cell.translate(_TO_ASCII)
    if text.endswith("-") or (text.startswith("(") and text.endswith(")")):  # As accountants write it.
        text = "-" + (text[:-1] if text.endswith("-") else text[1:-1])
    if len(text) > _MAX_NUMBER_CHARACTERS:
        raise ValueError(f"is not a number, or has more than {_MAX_NUMBER_CHARACTERS} characters. Shorten it.")
    readings = set()
    for mark in decimal_mark or ".,":
        if (parts := _NUMBERS[mark].fullmatch(text)) and (parts["whole"] or parts["fraction"]):
            if parts["gap"] and parts["power"]:  # Nobody groups thousands before an exponent.
                continue
            whole = parts["whole"].replace(parts["gap"] or " ", "")
            readings.add(Decimal(f"{parts['sign']}{whole}.{parts['fraction'] or ''}{parts['power'] or ''}"))
    if len(readings) > 1:
        raise Ambiguous(f"could be {min(readings)} or {max(readings)}. Pass --decimal-mark '.' or ','.")
    if not readings and _LONG_EXPONENT.search(text):
        raise ValueError("is not a number, or has an exponent of more than 3 digits. Correct it.")
    if not readings:
        flag = f" with --decimal-mark {decimal_mark}" if decimal_mark else ""
        raise ValueError(
            f"is not a number{flag}. Write it like 12{decimal_mark or '.'}5 with no unit, or leave it empty."
        )
    return readings.pop()


def read_moment(cell: str, day_first: bool | None) -> tuple[str, str]:
    """The date and the time of day in ISO 8601. A date alone is at midnight."""
    parts = _DATE.fullmatch(cell.translate(_TO_ASCII).lower())
    readings = _dates(parts[1], parts[2], parts[3], day_first) if parts else set()
    if len(readings) > 1:
        raise Ambiguous(f"could be {min(readings)} or {max(readings)}. Pass --day-first or --month-first.")
    if not parts or not readings:
        flag = {None: "", True: " with --day-first", False: " with --month-first"}[day_first]
        raise ValueError(f"is not a date{flag}. Write it like 2024-01-31 or 2024-01-31 14:30:00.")
    hour, minutes, seconds, half, zone = parts.groups("")[3:]
    hours = int(hour or 0)
    if half and hours <= 12:
        hours = hours % 12 + (12 if half == "pm" else 0)
    zone = "Z" if zone in ("z", "utc") else f"{zone}:00" if len(zone) == 3 else zone
    return readings.pop().isoformat(), f"{hours:02}{minutes or ':00'}{seconds or ':00'}{zone}"


def _dates(first: str, second: str, third: str, day_first: bool | None) -> set[date]:
    by_day, by_month = (third, second, first), (third, first, second)
    if len(first) == 4 and first.isdigit():
        orders = [(first, second, third)]
    elif day_first is None or first.isalpha() or second.isalpha():
        orders = [by_day, by_month]
    else:
        orders = [by_day if day_first else by_month]
    dates = set()
    for year, month, day in orders:
        if len(year) == 4:  # A shorter year would leave the century to a guess.
            with suppress(ValueError):
                dates.add(date(int(year), _MONTH_NUMBERS.get(month) or int(month), int(day)))
    return dates
