"""An entity's initialization, mutations and projections, on the test host."""

from stateflows_es import Status
from tests.hosted.support import turns
from tests.kinds.support import Free, GetFree, Hold, Stock, host_of, shelves


async def test_a_guard_refuses_a_mutation_and_a_request_is_answered_by_the_projection_of_its_type():
    shelf = shelves(publish=True)
    async with host_of(shelf) as host:
        handle = host.client[shelf["1"]]
        assert (await handle.send(Stock(count=5))).status is Status.CONSUMED
        assert (await handle.send(Hold(count=6))).status is Status.NOT_CONSUMED
        await host.restart()
        assert (await handle.send(Hold(count=2))).status is Status.CONSUMED
        assert await handle.request(GetFree()) == Free(count=3)
        assert host.published(Free) == [Free(count=5), Free(count=3)]
        assert len(turns(host)) == 3
