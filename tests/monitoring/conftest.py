import pytest

from tests.monitoring import kiosk


@pytest.fixture
async def kiosk_stage(bare_stage):
    """With one partition, and a free metrics port for each service."""
    bare_stage.use(kiosk.app, "tests.monitoring.kiosk:app")
    bare_stage.set(metrics_port=0)
    await bare_stage.create(partitions=1)
    return bare_stage
