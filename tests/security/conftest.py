import asyncio

import pytest

from stateflows_es.local.broker import Broker
from tests.security import cluster
from tests.security.administration import set_passwords
from tests.security.certificates import Authority
from tests.security.issuer import issuing


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"), "ours")


@pytest.fixture(scope="session")
def stranger(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"), "theirs")


@pytest.fixture
def issuer(authority, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with issuing(authority) as server:
        yield server


@pytest.fixture(scope="session")
def secure_broker(tmp_path_factory, authority):
    broker = Broker(tmp_path_factory.mktemp("secure"), properties=cluster.properties(authority))
    try:
        with pytest.MonkeyPatch.context() as patch:
            listeners = cluster.add_listeners(patch)
            address = broker.start()
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(set_passwords(address, {"root": cluster.PASSWORD}))
        yield address, listeners
    finally:
        broker.stop(wipe=True)


@pytest.fixture
async def bare_secure(secure_broker, authority, tmp_path, monkeypatch):
    """A prefix of its own there, with no topics yet."""
    async with cluster.SecureStage(*secure_broker, authority, tmp_path, monkeypatch) as stage:
        yield stage


@pytest.fixture
async def secure(bare_secure):
    """The bank's topics there, with one partition."""
    await bare_secure.create(partitions=1)
    return bare_secure
