"""Programs from conda-forge, for a machine that lacks them."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from stateflows_es.local.cache import Download, fetch_once
from stateflows_es.local.errors import LocalServiceError

_RATTLER = "py-rattler>=0.30,<0.31"
_INSTALLER = Path(__file__).with_name("conda_installer.py")


def fetch_from_conda_forge(
    name: str, what: str, spec: str, *, with_dependencies: bool, instead: str, downloads: Path | None = None
) -> Path:
    """Install a package into a directory of its own, and return that. The user could install `instead`."""

    def install(download: Download) -> None:
        # A process of its own can import a fetched py-rattler, and run an event loop whatever ours does.
        command = [sys.executable, "-P", str(_INSTALLER), spec]
        if not with_dependencies:
            command.append("--no-dependencies")
        download.run(command, env=_environment_with_rattler(instead), progress=r"^progress: (.+)")

    return fetch_once(name, f"{what} from conda-forge", install, downloads)


def _environment_with_rattler(instead: str) -> dict[str, str]:
    if find_spec("rattler"):
        return {}
    try:
        directory = fetch_once(f"py-rattler-{sys.implementation.cache_tag}", "py-rattler", _pip_install)
    except LocalServiceError as error:
        advice = f"Install {instead}, or add the package py-rattler to this Python environment."
        raise LocalServiceError(f"{error}. {advice}") from error
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(directory), os.environ.get("PYTHONPATH")]))}


def _pip_install(download: Download) -> None:
    download.run(
        [sys.executable, "-m", "pip", "install", "--only-binary=:all:", "--target=.", _RATTLER],
        # Either setting, made for ordinary installs, would forbid this one.
        env={"PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0"},
        progress=r"(Downloading .+)",
    )
