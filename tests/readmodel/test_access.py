"""Wrong addresses, and roles that may only read."""

from urllib.parse import urlsplit

import pytest

from stateflows_es import StateflowsError
from tests.readmodel.desk import Write, record, ticket
from tests.readmodel.support import listed, project, read_model, sql


@pytest.mark.parametrize(
    ("change", "cause"),
    [(",/postgres", "cannot be read"), ("/postgres?sslmode=verify-full", "with TLS: root certificate")],
)
async def test_a_wrong_url_is_explained_without_its_password(desk, database, change, cause):
    desk.set(database_url=database.rpartition("/")[0] + change)
    with pytest.raises(StateflowsError, match=cause) as raised:
        await project(desk)
    assert urlsplit(database).password not in str(raised.value)


async def test_a_role_that_may_only_read_can_list_and_cannot_project(desk, database):
    await desk.produce(record(ticket["a"], Write(text="a")))
    await desk.drain()
    await project(desk)
    role, schema = desk.prefix, f"stateflows_{desk.prefix}"
    await sql(desk, f"CREATE ROLE {role} LOGIN PASSWORD 'reader'")
    await sql(desk, f"GRANT USAGE ON SCHEMA {schema} TO {role}")
    await sql(desk, f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {role}")
    desk.set(database_url=f"postgresql://{role}:reader@{database.rpartition('@')[2]}")
    async with read_model(desk) as model:
        assert len(await listed(model)) == 1
    with pytest.raises(StateflowsError, match="permission denied"):
        await project(desk)
