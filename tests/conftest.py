import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from stateflows_es.local.broker import Broker
from stateflows_es.local.cache import cache_directory
from stateflows_es.local.postgres import Postgres
from tests.support.stage import Stage

pytest_plugins = ["tests.support.time_limit"]

# The same examples in every run, and no verdict that depends on the machine's speed.
settings.register_profile(
    "repeatable", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

# A run in the background inherits this as ignored, and would pass that on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Kafka's own housekeeping, at a pace that a test can wait for.
HURRIED = {
    "group.min.session.timeout.ms": "1000",
    "log.initial.task.delay.ms": "0",
    "log.retention.check.interval.ms": "300",
    "log.cleaner.backoff.ms": "300",
    "log.segment.delete.delay.ms": "1000",
}


def pytest_itemcollected(item):
    if "broker" in item.fixturenames:
        item.add_marker("kafka")


@pytest.fixture(autouse=True)
def no_settings_from_the_shell(monkeypatch):
    for name in [name for name in os.environ if name.startswith("STATEFLOWS_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the broker is stopped
    broker = Broker(tmp_path_factory.mktemp("kafka"), properties=HURRIED)
    try:
        broker.start()
        yield broker
    finally:
        broker.stop(wipe=True)


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    server = Postgres(tmp_path_factory.mktemp("postgres"))
    try:
        server.start()
        yield server
    finally:
        server.stop(wipe=True)


@pytest.fixture
def database(postgres, monkeypatch):
    """Sets the URL of the shared server. Each prefix has a schema of its own there."""
    monkeypatch.setenv("STATEFLOWS_DATABASE_URL", postgres.url())
    return postgres.url()


@pytest.fixture
async def bare_stage(broker, tmp_path, monkeypatch):
    """A prefix of its own, with no topics yet."""
    async with Stage(broker.address(), tmp_path, monkeypatch) as stage:
        yield stage


@pytest.fixture
async def stage(bare_stage):
    """The bank's topics, with one partition."""
    await bare_stage.create(partitions=1)
    return bare_stage


@pytest.fixture
async def wide_stage(bare_stage):
    """The bank's topics, with four partitions."""
    await bare_stage.create(partitions=4)
    return bare_stage


@pytest.fixture
def private_cache(tmp_path, monkeypatch):
    """A cache with the developer's downloads, but not the developer's servers."""
    downloads = cache_directory() / "downloads"
    downloads.mkdir(parents=True, exist_ok=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cache = cache_directory()
    cache.mkdir(parents=True)
    (cache / "downloads").symlink_to(downloads)
    yield cache
    Broker(cache / "broker").stop(wipe=True)
    Postgres(cache / "postgres").stop(wipe=True)


@pytest.fixture
def own_broker(tmp_path):
    """A broker that has not been started, and is stopped whatever the test does."""
    broker = Broker(tmp_path / "broker")
    yield broker
    broker.stop(wipe=True)
