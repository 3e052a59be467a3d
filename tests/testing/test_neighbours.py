"""Several apps on one test host."""

import pytest

from stateflows_es import App, Status, Target
from stateflows_es.model.errors import UsageError
from stateflows_es.testing import TestHost
from tests.hosted.support import HOUR, START, Act, Desk, Note, Risk, letters, noting, texts, timeline


class Pair:
    """Two apps with the same keys, so that only the app tells their instances apart."""

    def __init__(self):
        self.near, self.far = Desk(), Desk()
        self.far.open.after(HOUR, do=noting("rang"))
        self.app, self.other = App("near", [self.near.machine]), App("far", [self.far.machine])
        self.here, self.there = self.near.one, self.other[self.far.one]
        self.near.act = lambda ctx: ctx.send(self.there, Note(text="sent"))
        self.host = TestHost(self.app, neighbours=[self.other], now=START)


@pytest.mark.parametrize("crashing", ["app", "other"])
async def test_g1_a_send_reaches_another_app_once_whichever_crashes(crashing):
    pair = Pair()
    async with pair.host as host:
        host.crash_before_commit(getattr(pair, crashing))
        await host.client[pair.here].send(Act())
        await host.settle()
        assert not any(worker.will_crash for worker in host._workers.values())
        await host.restart()
        assert (host.data(pair.here).texts, host.data(pair.there).texts) == ([], ["sent"])
    assert (texts(host), texts(host, pair.there), texts(host, pair.here)) == (["sent"], ["sent"], [])


async def test_the_client_and_the_clock_reach_a_neighbour_and_its_dead_letters_show():
    pair = Pair()
    async with pair.host as host:
        await host.client[pair.there].post(Note(text="posted"))
        assert (await host.client[Target(pair.here.key, app="far")].send(Risk())).status is Status.FAILED
        await host.advance(1.5 * HOUR)
    assert timeline(host) == [("posted", 0 * HOUR), ("rang", HOUR)]
    assert letters(host) == [("Risk", "Failed")]


async def test_a_restart_deploys_other_code_for_a_neighbour():
    pair, mended = Pair(), Desk()
    mended.broken = False
    async with pair.host as host:
        await host.restart(App("far", [mended.machine]), accept=True)
        assert (await host.client[pair.there].send(Risk())).status is Status.CONSUMED
        assert (await host.client[pair.here].send(Risk())).status is Status.FAILED


async def test_g6_an_app_that_the_host_lacks_is_named():
    pair = Pair()
    async with TestHost(pair.app) as host:
        result = await host.client[pair.here].send(Act())
        assert result.status is Status.FAILED and "the app 'far'" in str(result.errors[0])
        with pytest.raises(UsageError, match="does not run the app 'far': pass it in neighbours="):
            await host.client[pair.there].send(Note())
        with pytest.raises(UsageError, match="does not run the app 'far'"):
            host.data(pair.there)


def test_neighbours_are_a_list_of_apps_with_names_of_their_own():
    pair = Pair()
    for wrong, message in (pair.other, "takes a list of apps"), ([pair.app], "two apps"), (["far"], "runs an App"):
        with pytest.raises(UsageError, match=message):
            TestHost(pair.app, neighbours=wrong)
