"""Finds PostgreSQL's programs, or fetches them."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from stateflows_es.local.account import Account, reachable_directory
from stateflows_es.local.conda import fetch_from_conda_forge
from stateflows_es.local.errors import LocalServiceError

_OLDEST_VERSION = 15
_FETCHED_VERSIONS = f"postgresql >={_OLDEST_VERSION},<19"
_DEBIAN = Path("/usr/lib/postgresql")
_A_CONTRIB_EXTENSION = "extension/pg_trgm.control"


def postgres_programs(account: Account, version: int | None) -> Path:
    """The directory of `initdb` and `postgres`. Existing data needs the major `version` that wrote it."""
    if installed := installed_programs(account, version):
        return installed
    prefix = fetch_from_conda_forge(
        "postgresql",
        "PostgreSQL",
        _FETCHED_VERSIONS,
        with_dependencies=True,
        instead=f"PostgreSQL {_OLDEST_VERSION} or later",
        downloads=reachable_directory("downloads") if account else None,
    )
    fetched = _version_if_usable(prefix / "bin", account)
    if fetched is None:
        raise LocalServiceError(
            f"The PostgreSQL in {prefix} does not run here. Install PostgreSQL {_OLDEST_VERSION} or later."
        )
    if version not in (None, fetched):
        raise LocalServiceError(
            f"The local data is from PostgreSQL {version}, which is no longer here. "
            "Install it again, or delete the data with `stateflows local down --wipe`."
        )
    return prefix / "bin"


def installed_programs(account: Account, version: int | None = None) -> Path | None:
    """Those of PATH, else Debian's newest. Any that are old, broken or without contrib count as missing."""
    on_path = shutil.which("initdb")
    candidates = [Path(on_path).resolve().parent] if on_path else []
    for directory in candidates + sorted(_DEBIAN.glob("*/bin"), reverse=True):
        if (found := _version_if_usable(directory, account)) and version in (None, found):
            return directory
    return None


def postgres_environment() -> dict[str, str]:
    """Without the settings of the user's own servers, and with messages in the English that we look for."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PG")} | {"LC_ALL": "C"}


def _version_if_usable(directory: Path, account: Account) -> int | None:
    try:
        settings = subprocess.run(
            [directory / "initdb", "--show", "--pgdata=unused"],
            env=postgres_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            **account,
        ).stderr
    except OSError:
        return None
    version = re.search(r"^VERSION=(\d+)", settings, re.MULTILINE)
    shared = re.search(r"^share_path=(.+)", settings, re.MULTILINE)
    if version and shared and int(version[1]) >= _OLDEST_VERSION and Path(shared[1], _A_CONTRIB_EXTENSION).exists():
        return int(version[1])
    return None
