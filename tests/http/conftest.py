import asyncio

import pytest

from tests.http import market
from tests.http.support import hosted


@pytest.fixture
async def http():
    async with hosted() as http:
        yield http


@pytest.fixture
async def market_stage(bare_stage):
    bare_stage.use(market.app, "tests.http.market:app")
    await bare_stage.create(partitions=2)
    return bare_stage


@pytest.fixture
def gate():
    """Keeps the market's slow handlers waiting until it is set."""
    market.gates.append(gate := asyncio.Event())
    yield gate
    market.gates.clear()
