from collections.abc import Iterator
from pathlib import Path

import pytest

from stateflows_es.local.broker import Broker
from stateflows_es.local.cache import cache_directory


@pytest.fixture
def own_broker(tmp_path: Path) -> Iterator[Broker]:
    """A broker that has not been started, and is stopped whatever the test does."""
    broker = Broker(tmp_path / "broker")
    yield broker
    broker.stop(wipe=True)


@pytest.fixture
def empty_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return cache_directory()


@pytest.fixture
def private_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    """A cache with the developer's downloads, but not the developer's broker."""
    downloads = cache_directory() / "downloads"
    downloads.mkdir(parents=True, exist_ok=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cache = cache_directory()
    cache.mkdir(parents=True)
    (cache / "downloads").symlink_to(downloads)
    yield cache
    Broker(cache / "broker").stop(wipe=True)
