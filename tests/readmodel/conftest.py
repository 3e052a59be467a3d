import pytest

from stateflows_es.local.postgres import Postgres
from tests.readmodel import desk as desk_module


@pytest.fixture
async def desk(bare_stage, database):
    """The help desk, with two partitions."""
    bare_stage.use(desk_module.build(), "tests.readmodel.desk:app")
    await bare_stage.create(partitions=2)
    desk_module.is_down.add(True)
    return bare_stage


@pytest.fixture
def own_postgres(tmp_path, monkeypatch):
    """A server that the test may stop."""
    server = Postgres(tmp_path / "postgres")
    try:
        monkeypatch.setenv("STATEFLOWS_DATABASE_URL", server.start())
        yield server
    finally:
        server.stop(wipe=True)
