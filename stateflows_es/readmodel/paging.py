"""The SQL of one page of instances, whose cost follows the page and not the table.

The census names the stages that a filter takes in, and an index has each stage's keys in order.
"""

import json
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from typing import Any

import asyncpg
from msgspec import Raw

from stateflows_es.model.keys import canonical
from stateflows_es.model.outcome import Instance
from stateflows_es.model.times import from_datetime, to_text
from stateflows_es.readmodel.columns import SHARED_START, as_text, key_part, short_key
from stateflows_es.readmodel.database import fits
from stateflows_es.readmodel.filters import Condition, Filter
from stateflows_es.wire.stored import decode_pause, decode_suspension

_WHOLE_KEY = "coalesce(long_key, key)"
_FITS = fits("octet_length(stored)", "key")
COLUMNS = f"""
    {_WHOLE_KEY} AS whole_key, created, updated, {_FITS} AS fits, CASE WHEN {_FITS} THEN stored END AS stored,
    (SELECT value FROM stored_records r WHERE r.key = i.key COLLATE "C" AND kind = 'paused') AS pause,
    (SELECT value FROM stored_records r WHERE r.key = i.key COLLATE "C" AND kind = 'suspended') AS suspension
"""

# Sorts after every character of a key.
_LAST = "\x7f"
# PostgreSQL counts repetitions only up to 255.
_SPELT_NUMBER = "-?[0-9]{1,255}([.][0-9]{1,255})?([eE][+-]?[0-9]{1,3})?"


class Arguments(list[object]):
    def add(self, value: object, kind: str) -> str:
        """Gives its placeholder."""
        self.append(value)
        return f"${len(self)}::{kind}"

    def within(self, start: str, whole: str) -> str:
        """A test for the keys with this start. `whole` is an expression for the key in full."""
        low, high = (self.add(start[:SHARED_START] + end, "text") for end in ("", _LAST))
        return f"key >= {low} AND key < {high} AND starts_with({whole}, {self.add(start, 'text')})"


def select_page(wanted: Filter, after: str | None, limit: int) -> tuple[str, Arguments]:
    arguments = Arguments()
    start = arguments.add("" if after is None else short_key(canonical(after)), "text")
    tests = " AND ".join(["true", *_tests_of_rows(wanted, arguments)])
    if (wanted.classes, wanted.state, wanted.status, wanted.version, wanted.search) == (None,) * 5:
        tenant = "true" if wanted.tenant is None else arguments.within(f"{key_part(wanted.tenant)}/", _WHOLE_KEY)
        where = f"key > {start} AND stage IS NOT NULL AND {tenant} AND {tests}"
        rows = f"SELECT * FROM stored_instances WHERE {where} ORDER BY key LIMIT {limit}"
        return f"SELECT {COLUMNS} FROM ({rows}) i ORDER BY key", arguments

    search = arguments.add(key_part(wanted.search or ""), "text")
    if wanted.search:
        tests += f" AND starts_with({_WHOLE_KEY}, s.start)"
    low = f"left(s.start, {SHARED_START})"
    in_stage = f"""
        FROM stored_instances i
        WHERE stage = s.stage AND key COLLATE "POSIX" > {start} AND key COLLATE "POSIX" >= {low} COLLATE "POSIX"
            AND key COLLATE "POSIX" < ({low} || chr({ord(_LAST)})) COLLATE "POSIX" AND {tests}
    """
    taken_in = " AND ".join(["true", *_tests_of_stages(wanted, arguments)])
    # No stage need be read beyond the key at which the largest has filled a page by itself.
    query = f"""
        WITH stages AS MATERIALIZED (
            SELECT stage, tenant || '/' || behavior || '/' || {search} AS start, sum(instances) AS size
            FROM census WHERE {taken_in} GROUP BY 1, 2
        ), bound AS MATERIALIZED (
            SELECT coalesce((
                SELECT (SELECT key {in_stage} ORDER BY key COLLATE "POSIX" OFFSET {limit - 1} LIMIT 1)
                FROM (SELECT * FROM stages ORDER BY size DESC LIMIT 1) s
            ), chr({ord(_LAST)})) AS last
        )
        SELECT {COLUMNS} FROM (
            SELECT i.* FROM bound, stages s, LATERAL (
                SELECT key, long_key, created, updated, stored {in_stage}
                    AND key COLLATE "POSIX" <= bound.last COLLATE "POSIX"
                ORDER BY key COLLATE "POSIX" LIMIT {limit}
            ) i ORDER BY key LIMIT {limit}
        ) i ORDER BY key
    """
    return query, arguments


def fields_of(row: asyncpg.Record | dict[str, Any], instance: Instance) -> dict[str, Any]:
    """Of a `Listed`, from `COLUMNS`."""
    pause = row["pause"] and decode_pause(row["pause"])
    return {
        "key": row["whole_key"],
        "status": instance.lifecycle,
        "version": instance.version,
        "revision": instance.revision,
        "states": instance.states,
        "data": Raw(instance.data),
        "created": row["created"] and to_text(from_datetime(row["created"])),
        "updated": row["updated"] and to_text(from_datetime(row["updated"])),
        "held": pause and pause.held,
        "waiting": pause and pause.waiting,
        "paused": row["suspension"] and decode_suspension(row["suspension"]),
    }


def _tests_of_stages(wanted: Filter, arguments: Arguments) -> Iterator[str]:
    if wanted.tenant is not None:
        yield f"tenant = {arguments.add(key_part(wanted.tenant), 'text')}"
    if wanted.classes is not None:
        yield f"behavior = ANY({arguments.add([*map(as_text, wanted.classes)], 'text[]')})"
    if wanted.state is not None:
        yield f"{arguments.add(as_text(wanted.state), 'text')} = ANY(states)"
    if wanted.status is not None:
        yield f"status = {arguments.add(wanted.status, 'text')}"
    if wanted.version is not None:
        yield f"version = {arguments.add(wanted.version, 'integer')}"


def _tests_of_rows(wanted: Filter, arguments: Arguments) -> Iterator[str]:
    for operator, age in ("<=", wanted.older_than), (">", wanted.newer_than):
        if age is not None:
            interval = arguments.add(timedelta(milliseconds=age), "interval")
            yield f"coalesce(updated, '-infinity') {operator} now() - {interval}"
    for condition in wanted.data:
        yield _test_of(condition, arguments)


def _test_of(condition: Condition, arguments: Arguments) -> str:
    path, value = arguments.add([*map(as_text, condition.path)], "text[]"), condition.value
    operator = "=" if condition.operator == "!=" else condition.operator
    if isinstance(value, Decimal):
        number = f"CASE WHEN data #>> {path} ~ '^{_SPELT_NUMBER}$' THEN (data #>> {path})::numeric END"
        number = f"CASE jsonb_typeof(data #> {path}) WHEN 'number' THEN (data #> {path})::numeric ELSE {number} END"
        test = f"{number} {operator} {arguments.add(value, 'numeric')}"
    elif isinstance(value, str):
        text = arguments.add(as_text(value), "text")
        test = f"jsonb_typeof(data #> {path}) = 'string' AND (data #>> {path}) COLLATE \"C\" {operator} {text}"
    else:
        test = f"data #> {path} = {arguments.add(json.dumps(value), 'jsonb')}"
    return f"(data #> {path} IS NOT NULL AND ({test}) IS NOT TRUE)" if condition.operator == "!=" else f"({test})"
