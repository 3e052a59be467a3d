"""Pages of the events that need an operator."""

from collections.abc import Collection

import asyncpg
from msgspec.structs import asdict

from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.model.keys import canonical
from stateflows_es.readmodel.columns import as_text, key_part, short_key
from stateflows_es.readmodel.database import Connection, fits
from stateflows_es.readmodel.paging import Arguments
from stateflows_es.readmodel.records import Name, data_in
from stateflows_es.readmodel.results import Letters, OpenLetter
from stateflows_es.replay.letters import event_at_head, event_of_letter
from stateflows_es.replay.lines import read_json
from stateflows_es.runtime.letters.records import Letter, Tally

_ORDER = "key, kind, item"
_FITS = fits("octet_length(value) + coalesce(octet_length(head), 0)", _ORDER)
_BESIDE = """
    (SELECT revision FROM stored_instances i WHERE i.key = r.key) AS revision,
    (SELECT value FROM stored_records t WHERE t.key = r.key AND t.kind = 'letters') AS tally,
    (SELECT value FROM stored_records p WHERE p.key = r.key AND p.kind = 'parked' AND r.kind = 'paused'
        ORDER BY item LIMIT 1) AS head
"""


def open_to(tenant: str | None, arguments: Arguments) -> str:
    """A test of `stored_records`."""
    if tenant is None:
        return "open_as IS NOT NULL"
    return "open_as IS NOT NULL AND " + arguments.within(f"{key_part(tenant)}/", "tenant || '/'")


async def fetch_letters(
    connection: Connection,
    tenant: str | None,
    classes: Collection[str] | None,
    key: str | None,
    after: str | None,
    limit: int,
    now: int,
) -> Letters:
    arguments = Arguments()
    tests = [open_to(tenant, arguments)]
    if classes is not None:
        tests.append(f"behavior = ANY({arguments.add([*map(as_text, classes)], 'text[]')})")
    if key is not None:
        tests.append(f"key = {arguments.add(short_key(canonical(key)), 'text')}")
    if after is not None:
        tests.append(f"(key, kind, item) > ({', '.join(arguments.add(part, 'text') for part in _read_cursor(after))})")
    query = f"""
        SELECT name, revision, tally, CASE WHEN {_FITS} THEN value END AS value, CASE WHEN {_FITS} THEN head END AS head
        FROM (
            SELECT *, {_BESIDE} FROM stored_records r WHERE {" AND ".join(tests)} ORDER BY {_ORDER} LIMIT {limit + 1}
        ) r ORDER BY {_ORDER}
    """
    rows = await connection.fetch(query, *arguments)
    page = [row for row in rows[:limit] if row["value"] is not None]
    cursor = page[-1]["name"].decode() if len(rows) > len(page) else None
    return Letters([_letter_in(row, now) for row in page], cursor)


def _read_cursor(cursor: str) -> tuple[str, str, str]:
    if not (cursor.isascii() and cursor.isprintable() and Name.is_valid(cursor)):
        raise UsageError(f"{excerpt(cursor)} is not where a page of letters has ended")
    return Name.parse(cursor).columns


def _letter_in(row: asyncpg.Record, now: int) -> OpenLetter:
    kind, address, number = Name.parse(row["name"].decode())
    if kind == "paused":
        event, data = event_at_head(address, row["value"]), data_in(row["head"])
        assert event is not None
    else:
        letter, tally = Letter.decode(row["value"]), Tally.decode(row["tally"]) if row["tally"] else Tally()
        event = event_of_letter(address, int(number), letter, row["revision"] or 0, tally, now)
        data = data_in(letter.arrival)
    return OpenLetter(**asdict(event), data=None if data is None else read_json(data))
