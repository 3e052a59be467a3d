"""Creates, migrates, checks and drops a deployment's schema."""

from collections.abc import Sequence
from importlib.resources import files

from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.readmodel.database import Connection, Database, NotProjected, Unavailable

MIGRATIONS = [
    file.read_text()
    for file in sorted((files("stateflows_es.readmodel") / "migrations").iterdir(), key=lambda file: file.name)
]
"""A schema's format is the number of these that it has had."""

# Projectors share this lock in each transaction. A change of the schema takes it alone.
BEGIN_WRITING = "BEGIN; SELECT pg_advisory_xact_lock_shared(hashtextextended(current_setting('search_path'), 0))"
# Setups take turns, so that each can tell which tables it has made. They hold up no other writer.
BEGIN_SETUP = f"{BEGIN_WRITING}; SELECT pg_advisory_xact_lock(hashtextextended(current_setting('search_path'), 1))"
_BEGIN_CHANGING = (
    "BEGIN; SET LOCAL lock_timeout = '30s'; SET LOCAL idle_in_transaction_session_timeout = '20s'; "
    "SELECT pg_advisory_xact_lock(hashtextextended(current_setting('search_path'), 0))"
)


_TYPE = "TYPE IF EXISTS "
_RELATIONS = """
    SELECT format('%s IF EXISTS %I.%I', kind, nspname, name), nspname = $1 OR made.xmin = pg_current_xact_id()::xid
    FROM (
        SELECT kind, c.oid, relname, relnamespace, c.xmin FROM pg_class c JOIN (
            VALUES ('r', 'TABLE'), ('p', 'TABLE'), ('v', 'VIEW'), ('m', 'MATERIALIZED VIEW'), ('S', 'SEQUENCE'),
                ('c', 'TYPE')
        ) AS kinds (code, kind) ON code = relkind::text
        UNION ALL SELECT 'TYPE', oid, typname, typnamespace, xmin FROM pg_type WHERE typtype IN ('e', 'd', 'r')
    ) AS made (kind, id, name, namespace, xmin) JOIN pg_namespace n ON n.oid = namespace
    WHERE NOT EXISTS (SELECT FROM pg_depend WHERE objid = id AND (deptype = 'e' OR deptype = 'i' AND kind = 'SEQUENCE'))
"""


class Unsuitable(Unavailable):
    """The schema is not for this release or these topics, and no waiting will change that."""


async def check(connection: Connection, database: Database, layout: Layout) -> None:
    if (found := await _format_of(connection, database, layout, len(MIGRATIONS))) < len(MIGRATIONS):
        raise Unavailable(f"the read model {database.schema} has the older format {found}: run `stateflows projector`")


async def migrate(database: Database, layout: Layout, migrations: Sequence[str] = MIGRATIONS) -> None:
    """Creates the schema if there is none, and applies what it lacks, all or nothing."""
    async with database.transaction() as connection:
        if await _exists(connection, database) and await _format_of(
            connection, database, layout, len(migrations)
        ) == len(migrations):
            return
    async with database.transaction(_BEGIN_CHANGING) as connection:
        if not await _exists(connection, database):
            await _create(connection, database, layout, migrations[0])
        found = await _format_of(connection, database, layout, len(migrations))
        for number, migration in enumerate(migrations[found:], found + 1):
            await connection.execute(migration)
            await connection.execute("UPDATE deployment SET format = $1", number)


async def drop(database: Database) -> bool:
    """Tells whether there was a read model."""
    async with database.transaction(_BEGIN_CHANGING) as connection:
        if existed := await _exists(connection, database):
            made = await connection.fetchval("SELECT array(SELECT unnest(relations) FROM projections)")
            await connection.execute(f"DROP SCHEMA {database.quoted_schema} CASCADE")
            await _drop_all(connection, made)
    return existed


async def drop_projection(database: Database, name: str) -> None:
    """It waits for a batch that is under way."""
    async with database.transaction(BEGIN_SETUP) as connection:
        names = [row["name"] for row in await connection.fetch("SELECT name FROM projections ORDER BY name")]
        if name not in names:
            raise UsageError(f"the read model has no projection {excerpt(name)}; it has {', '.join(names) or 'none'}")
        made = await connection.fetchval("DELETE FROM projections WHERE name = $1 RETURNING relations", name)
        await _drop_all(connection, made or [])


async def _drop_all(connection: Connection, relations: Sequence[str]) -> None:
    """Types go last and do not cascade, since that would take columns from others' tables."""
    for relation in (each for each in relations if not each.startswith(_TYPE)):
        await connection.execute(f"DROP {relation} CASCADE")
    if types := [each.removeprefix(_TYPE) for each in relations if each.startswith(_TYPE)]:
        await connection.execute(f"DROP {_TYPE}{', '.join(types)}")


def describe_foreign(database: Database) -> str:
    return (
        f"the read model {database.schema} is of another {Topic.JOURNAL.under(database.prefix)}: the topics were made "
        "anew, or another cluster uses this database. Use another database, or rebuild it after "
        "`stateflows projector drop`"
    )


async def relations_in(connection: Connection, database: Database) -> dict[str, bool]:
    """Each as `DROP` takes it, and whether it can be a setup's. In other schemas anyone may make one meanwhile."""
    return {row[0]: row[1] for row in await connection.fetch(_RELATIONS, database.schema)}


async def _exists(connection: Connection, database: Database) -> bool:
    query = "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'deployment')"
    return bool(await connection.fetchval(query, database.schema))


async def _create(connection: Connection, database: Database, layout: Layout, first_migration: str) -> None:
    if (encoding := connection.get_settings().server_encoding) != "UTF8":
        raise Unsuitable(f"the database has the encoding {encoding}, which cannot hold all text: use one in UTF8")
    await connection.execute(f"CREATE SCHEMA IF NOT EXISTS {database.quoted_schema}; {first_migration}")
    await connection.execute("INSERT INTO deployment VALUES ($1, $2, 1)", layout.prefix, layout.id_of(Topic.JOURNAL))
    await connection.execute("INSERT INTO positions SELECT generate_series(0, $1 - 1)", layout.partitions)


async def _format_of(connection: Connection, database: Database, layout: Layout, newest: int) -> int:
    row = await connection.fetchrow(f"SELECT journal_id, format FROM {database.quoted_schema}.deployment")
    if row is None:
        raise NotProjected(database.schema)
    if row["format"] > newest:
        raise Unsuitable(
            f"the read model {database.schema} has format {row['format']}, and this release knows only up to "
            f"{newest}. Upgrade, or rebuild it after `stateflows projector drop`"
        )
    if row["journal_id"] != layout.id_of(Topic.JOURNAL):
        raise Unsuitable(describe_foreign(database))
    return int(row["format"])
