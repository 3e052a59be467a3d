"""The user that PostgreSQL runs as, since it refuses to run as root."""

import os
import pwd
from pathlib import Path
from typing import TypedDict

from stateflows_es.local.errors import LocalServiceError

_SYSTEM_CACHE = Path("/var/cache/stateflows")


class Account(TypedDict, total=False):
    """Arguments for `subprocess`. With none, a program runs as we do."""

    user: int
    group: int
    extra_groups: list[int]
    cwd: str


def unprivileged_account() -> Account:
    if os.geteuid() != 0:
        return {}
    try:
        nobody = pwd.getpwnam("nobody")
    except KeyError:
        raise LocalServiceError(
            "PostgreSQL does not run as root, and there is no user named nobody. Add one, or be another user."
        ) from None
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": [], "cwd": "/"}


def hand_over(path: Path, account: Account) -> None:
    if account:
        os.chown(path, account["user"], account["group"])


def reachable_directory(name: str) -> Path:
    """A directory of root's that the account can enter, as it cannot enter root's home."""
    directory = _SYSTEM_CACHE
    for part in ("", *Path(name).parts):
        directory /= part
        directory.mkdir(parents=True, exist_ok=True)
        directory.chmod(0o755)
    return directory
