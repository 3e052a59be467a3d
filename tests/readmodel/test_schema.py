"""Migrations, dumps of each format, and what is said of a database that cannot be used."""

import asyncio
import json

import pytest

from stateflows_es.model.topics import Layout, Topic, TopicFacts
from stateflows_es.readmodel import schema
from stateflows_es.readmodel.database import Database
from stateflows_es.readmodel.queries import Filter, Unavailable, open_read_model
from stateflows_es.settings import Settings
from tests.formats.app import PREFIX
from tests.readmodel.desk import Escalate, record, ticket
from tests.readmodel.make_dump import answers_of, dump_of
from tests.readmodel.support import names, project, read_model, sql

FORMAT = len(schema.MIGRATIONS)
SHAPE = """
    SELECT replace(line, $1, '') FROM (
        SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, collation_name, column_default) AS line
        FROM information_schema.columns WHERE table_schema = $1
        UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = $1
        UNION ALL SELECT definition FROM pg_views WHERE schemaname = $1
    ) lines ORDER BY 1
"""


def layout_of(prefix, journal_id="id"):
    return Layout(prefix, 2, {Topic.JOURNAL: TopicFacts(journal_id, 2, 0)}, {})


def pool(prefix):
    return Database(Settings.read(), prefix, "test", 4)


async def fetch(database, query, *arguments):
    async with database.transaction() as connection:
        return [tuple(row) for row in await connection.fetch(query, *arguments)]


@pytest.mark.parametrize("format", range(1, FORMAT + 1))
async def test_a_dump_of_each_format_migrates_to_the_present_tables_and_gives_its_answers(database, format):
    async with pool("old") as old, pool("new") as new:
        async with old.transaction() as connection:
            await connection.execute(dump_of(format).read_text().replace(f"stateflows_{PREFIX}", old.schema))
        await old.reconnect()
        layout = layout_of("old", (await fetch(old, "SELECT journal_id FROM deployment"))[0][0])
        await schema.migrate(old, layout)
        await schema.migrate(new, layout_of("new"))
        assert await fetch(old, SHAPE, old.schema) == await fetch(new, SHAPE, new.schema)
        async with open_read_model(Settings.read(), None, layout) as model:
            assert await answers_of(model) == json.loads(dump_of(format).with_suffix(".json").read_text())
        assert [await schema.drop(each) for each in (old, new, new)] == [True, True, False]


async def test_a_migration_is_applied_once_or_not_at_all_and_then_this_release_is_refused(database):
    layout = layout_of("A.long-prefix_" * 14)
    later = [*schema.MIGRATIONS, "CREATE TABLE later AS SELECT 1"]
    async with pool(layout.prefix) as tables, open_read_model(Settings.read(), None, layout) as model:
        await asyncio.gather(*(schema.migrate(tables, layout) for _ in range(4)))
        with pytest.raises(Unavailable, match="DivisionByZeroError"):
            await schema.migrate(tables, layout, [*later, "SELECT 1 / 0"])
        assert await names(model) == []

        await asyncio.gather(*(schema.migrate(tables, layout, later) for _ in range(4)))
        assert await fetch(tables, "SELECT format, (SELECT count(*) FROM later) FROM deployment") == [(FORMAT + 1, 1)]
        for refused in model.page(Filter()), schema.migrate(tables, layout):
            with pytest.raises(Unavailable, match=f"has format {FORMAT + 1}, and this release knows only up to"):
                await refused


async def test_each_way_of_being_unavailable_is_named_without_the_password(own_postgres):
    url = own_postgres.url()
    password = url.split(":")[2].partition("@")[0]

    async def refusal(url, layout=None):
        async with open_read_model(Settings(database_url=url), None, layout or layout_of("p")) as model:
            with pytest.raises(Unavailable) as raised:
                await model.counts(None)
        assert password not in str(raised.value)
        return str(raised.value)

    assert "run `stateflows projector`" in await refusal(url)
    assert "password authentication failed" in await refusal(url.replace(password, password + "x"))
    assert "does not exist" in await refusal(url + "x")
    assert "cannot be read" in await refusal(url.replace(password, f"{password}/x"))
    async with pool("p") as tables:
        await schema.migrate(tables, layout_of("p"))
    assert "is of another p.journal" in await refusal(url, layout_of("p", "another"))

    async with open_read_model(Settings.read(), None, layout_of("p")) as model:
        with pytest.raises(Unavailable, match="took too long"):
            await model.ask(lambda connection: connection.execute("SET statement_timeout = 1; SELECT pg_sleep(5)"))
        await asyncio.gather(*(model.counts(None) for _ in range(4)))
        own_postgres.kill()
        assert "cannot reach PostgreSQL" in await refusal(url)
        own_postgres.start()
        assert await model.counts(None) == {}
    assert "no database is set" in await refusal(None)


async def test_topics_that_are_made_anew_stop_the_projector_until_the_read_model_is_dropped(desk):
    await desk.produce(record(ticket["old"], Escalate()))
    await desk.drain()
    running = desk.spawn("projector")
    await project(desk)
    await desk.delete_all()
    await desk.create(partitions=2)
    await desk.produce(*(record(ticket[f"new{number}"], Escalate()) for number in range(9)))
    await desk.drain()
    assert await asyncio.to_thread(running.wait, 60) == 1
    assert "the topics were made anew" in running.log and "Traceback" not in running.log
    assert await sql(desk, "SELECT name FROM instances") == [("old",)]

    assert "stateflows projector drop" in (await desk.run("list", code=1)).err
    assert (await desk.run("projector", "drop", "--yes")).out == f"Dropped the schema stateflows_{desk.prefix}.\n"
    await project(desk)
    async with read_model(desk) as model:
        assert await names(model) == [f"new{number}" for number in range(9)]
