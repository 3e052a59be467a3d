import pytest
from stateflows_es._fines.app import app


@pytest.fixture
async def stage(bare_stage):
    """The fines example, with four partitions."""
    bare_stage.use(app, "examples/fines/app.py:app")
    await bare_stage.create(partitions=4)
    return bare_stage
