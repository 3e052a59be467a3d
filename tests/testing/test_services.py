"""The test host with a lifespan, fakes, default instances and client interceptors."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from stateflows_es import App, Refused, Request, StateMachine
from stateflows_es.model.errors import UsageError
from stateflows_es.testing import TestHost


class Greeter:
    def __init__(self, text):
        self.text = text


class Stranger:
    text = "from a stranger"


class Greet(Request[str]): ...


lobby = StateMachine("Lobby", default_instance=True)
lobby.state("Open", initial=True).on(Greet, do=lambda ctx, request: ctx.respond(request, ctx.service(Greeter).text))


@pytest.fixture
def trace():
    return []


@pytest.fixture
def app(trace):
    @asynccontextmanager
    async def lifespan():
        trace.append("enter")
        yield [Greeter(f"real {len(trace)}")]
        trace.append("exit")

    return App("hotel", [lobby], lifespan=lifespan, tenants=["host", "annex"])


async def test_each_worker_has_a_lifespan_of_its_own(app, trace):
    async with TestHost(app) as host:
        assert await host.client[lobby["a"]].request(Greet()) == "real 1"
        await host.restart()
        assert await host.client[lobby["a"]].request(Greet()) == "real 3"
    assert trace == ["enter", "exit", "enter", "exit"]


@pytest.mark.parametrize(
    ("services", "text"), [(iter([Greeter("fake")]), "fake"), ({Greeter: Stranger()}, "from a stranger")]
)
async def test_given_services_replace_the_lifespan_and_outlast_a_restart(app, trace, services, text):
    async with TestHost(app, services=services) as host:
        await host.restart()
        assert await host.client[lobby["a"]].request(Greet()) == text
    assert trace == []


async def test_an_empty_list_of_services_also_replaces_the_lifespan(app, trace):
    async with TestHost(app, services=[]) as host:
        with pytest.raises(Refused, match="no service is a Greeter"):
            await host.client[lobby["a"]].request(Greet())
    assert trace == []


def test_a_bare_service_is_refused(app):
    with pytest.raises(UsageError, match="services= takes a list"):
        TestHost(app, services=Greeter("fake"))


@pytest.mark.parametrize("failing_step", ["start", "end"])
async def test_a_lifespan_that_fails_raises_its_own_error(failing_step):
    def step(name):
        if name == failing_step:
            raise ConnectionError(name)

    @asynccontextmanager
    async def lifespan():
        step("start")
        yield []
        step("end")

    tasks = asyncio.all_tasks()
    with pytest.raises(ConnectionError, match=failing_step):
        async with TestHost(App("hotel", [lobby], lifespan=lifespan)):
            assert failing_step == "end"
    assert asyncio.all_tasks() == tasks


async def test_b_16_default_instances_run_in_every_tenant_when_the_block_begins(app):
    async with TestHost(app) as host:
        for _ in range(2):
            for tenant in "host", "annex":
                assert (await host.client[lobby[""].in_tenant(tenant)].status()).states == ["Open"]
            await host.restart()
        assert host.dead_letters() == []


async def test_b_10_the_client_has_the_given_interceptors(app):
    async with TestHost(app, interceptors=[lambda target, event, headers: False]) as host:
        with pytest.raises(Refused, match="interceptor"):
            await host.client[lobby["a"]].send(Greet())
