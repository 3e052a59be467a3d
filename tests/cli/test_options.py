"""`-A` with a file that belongs to a package."""

import sys

import pytest

from stateflows_es.cli.options import app_from
from stateflows_es.model.errors import UsageError


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (directory := tmp_path / "src" / "kiosk").mkdir(parents=True)
    (directory / "parts.py").write_text("from stateflows_es import App\nshared = App('kiosk', [])\n")
    (directory / "kiosk_app.py").write_text("from .parts import shared as app\n")
    yield directory
    for name in [name for name in sys.modules if name.startswith("kiosk")]:
        del sys.modules[name]


def test_a_file_in_a_package_is_that_packages_module(package):
    (package / "__init__.py").touch()
    assert app_from(f"{package / 'kiosk_app.py'}:app") is app_from("kiosk.parts:shared")


def test_a_relative_import_outside_a_package_gets_a_hint(package):
    with pytest.raises(UsageError, match=r"Put an __init__\.py beside it, or name it as a module"):
        app_from(f"{package / 'kiosk_app.py'}:app")
