import signal

import pytest

from tests.helm.control_plane import ControlPlane, Release
from tests.security.conftest import authority, bare_secure, secure_broker  # noqa: F401


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")).running() as running:
        yield running


@pytest.fixture
def release(cluster):
    return Release(cluster)
