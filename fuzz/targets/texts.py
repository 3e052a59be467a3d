"""Short texts that come from senders and from command lines."""

import json
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import unquote_to_bytes

from fuzz.target import target, text_of
from stateflows_es.client.cursors import Cursor
from stateflows_es.model import scheduling
from stateflows_es.model.errors import UsageError
from stateflows_es.model.keys import MAX_KEY_BYTES, Key, canonical
from stateflows_es.model.times import LATEST, read_attribute, to_datetime, to_text
from stateflows_es.readmodel.filters import Condition, parse_age
from stateflows_es.wire.stored import decode_scheduled, encode_scheduled

NOW = 1_896_091_200_000
UNITS = {"ms": "milliseconds", "s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@target(["host/StateMachine/Order/42", "a%20b/Entity/Zo%C3%AB/", "t/Action/Zoë/%2f%41~"])
def keys(data: bytes) -> bool:
    try:
        key = canonical(text_of(data))
    except UsageError:
        return False
    assert key.isascii() and len(key) <= MAX_KEY_BYTES
    assert canonical(key) == key == str(Key.parse(key))
    assert [part.encode() for part in Key.parse(key)] == [unquote_to_bytes(part) for part in data.split(b"/")]
    return True


@target(["q1Sh-9_I:0=17", "id:0=1,7=9223372036854775807:5", "id:3=0:100000000000000:1896091200000"])
def cursors(data: bytes) -> bool:
    try:
        cursor = Cursor.parse(text_of(data))
    except UsageError:
        return False
    assert Cursor.parse(str(cursor)) == cursor
    # Kafka's requests have 32 bits for a partition, and 64 for an offset.
    assert all(partition < 2**31 and offset < 2**63 for partition, offset in cursor.offsets.items())
    return True


@target(["2030-01-31T12:00:00Z", "2016-12-31t23:59:60.9999+02:00", "0001-01-01", "9999-12-31 23:59:59.9999"])
def times(data: bytes) -> bool:
    text = text_of(data)
    try:
        time = read_attribute("time", text)
    except UsageError:
        return False
    assert read_attribute("time", to_text(time)) == time
    assert read_attribute("time", text, round_up=True) - time in (0, 1)
    if text[16:19] != ":60":
        moment = datetime.fromisoformat(text.upper())
        late = moment.replace(tzinfo=moment.tzinfo or UTC) - to_datetime(time)
        assert timedelta(0) <= late < timedelta(milliseconds=1)
    return True


@target(["90s", "1.5 h", "250ms", "3d", "2w", "15m"])
def durations(data: bytes) -> bool:
    text = text_of(data).strip()
    try:
        age = parse_age(text)
    except UsageError:
        return False
    number = text.rstrip("mshdw")
    unit = timedelta(**{UNITS[text[len(number) :]]: 1}) / timedelta(milliseconds=1)
    assert abs(age - float(number) * unit) <= 1 + age * 1e-12
    return True


@target(
    [
        "after=1.5",
        "at=2031-01-01T00:00:00Z|every=3600",
        "cron=*/5 9-17 * * MON-FRI|zone=Europe/Rome",
        "cron=30 2 L 3,10 5#2",
    ]
)
def schedules(data: bytes) -> bool:
    pairs = (part.partition("=") for part in data.decode(errors="replace").split("|"))
    attributes = {scheduling.ID: "1"} | {f"schedule{name}": text for name, _, text in pairs}
    try:
        planned = scheduling.plan("Pay", b"{}", attributes, "first", NOW)
    except UsageError:
        return False
    assert (0 if scheduling.AT in attributes else NOW) <= planned.due <= LATEST
    assert decode_scheduled(encode_scheduled(planned)) == planned
    following = planned.next_after(planned.due)
    assert following is None or planned.due < following or following == LATEST
    return True


@target(["total>=100", 'customer.name="Zo\\u00eb"', "lines.0.sku = A1", '"odd name"!=null', "rate<-1.5e3"])
def conditions(data: bytes) -> bool:
    try:
        condition = Condition.parse(text_of(data))
    except UsageError:
        return False
    value = condition.value
    spelled = str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)
    if isinstance(value, Decimal) and re.search(r"E.\d{4}|\d{1000}", spelled):
        return True  # Its usual spelling is beyond what a condition takes.
    path = ".".join(json.dumps(step, ensure_ascii=False) for step in condition.path)
    assert Condition.parse(path + condition.operator + spelled) == condition
    return True
