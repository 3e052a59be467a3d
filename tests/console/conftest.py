import pytest

from tests.console import desk


@pytest.fixture
async def desk_stage(bare_stage, database):
    bare_stage.use(desk.app, "tests.console.desk:app")
    await bare_stage.create(partitions=2)
    return bare_stage
