import pytest

from tests.dev.support import SHOP, Dev


@pytest.fixture
def project(tmp_path):
    project = tmp_path.resolve() / "my shop"
    project.mkdir()
    (project / "shop.py").write_text(SHOP)
    (project / "words.py").write_text("GREETING = 'hello'\n")
    return project


@pytest.fixture
def start_dev(project, private_cache, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    started = []

    def start(*options):
        started.append(Dev(project, *options))
        return started[-1]

    yield start
    for dev in started:
        dev.terminate()
        dev.wait()
        print(dev.log)
