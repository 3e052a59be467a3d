import tomllib

from tests.support.stage import REPOSITORY


def test_every_package_is_listed_for_the_wheel():
    setuptools = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = (REPOSITORY / "stateflows_es").rglob("__init__.py")
    packages = {".".join(path.parent.relative_to(REPOSITORY).parts) for path in found}
    assert packages == {name for name in setuptools["packages"] if "._" not in name}
