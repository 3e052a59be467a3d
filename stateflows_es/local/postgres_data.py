"""The data directory of a local PostgreSQL, and the password that opens it."""

import hashlib
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

from stateflows_es.local.account import Account, hand_over, reachable_directory
from stateflows_es.local.errors import failure
from stateflows_es.local.postgres_programs import postgres_environment

SUPERUSER = "stateflows"

_LOCALE = "C.UTF-8" if sys.platform == "linux" else "en_US.UTF-8"


class PostgresData:
    def __init__(self, directory: Path, account: Account) -> None:
        self._account = account
        # Written last and deleted first, so that data without it is a remnant.
        self._password = directory / "password"
        if account:
            name = hashlib.sha256(os.fsencode(directory)).hexdigest()[:16]
            self.path = reachable_directory("postgres") / name
        else:
            self.path = directory / "postgres-data"

    def version(self) -> int | None:
        """The major version of PostgreSQL that made the data, or None if there is no data."""
        recorded = self.path / "PG_VERSION"
        return int(recorded.read_text()) if self._password.exists() and recorded.exists() else None

    def password(self) -> str:
        return self._password.read_text()

    def create(self, programs: Path, log: Path, lock: int) -> None:
        self.delete()
        self.path.mkdir(mode=0o700)
        hand_over(self.path, self._account)
        password, for_initdb = secrets.token_hex(16), self.path.with_suffix(".password")
        _write_secret(for_initdb, password)
        hand_over(for_initdb, self._account)
        options = [f"--pgdata={self.path}", f"--username={SUPERUSER}", f"--pwfile={for_initdb}", f"--locale={_LOCALE}"]
        try:
            with log.open("w") as output:
                initdb = subprocess.run(
                    [programs / "initdb", *options, "--auth=scram-sha-256", "--encoding=UTF8"],
                    env=postgres_environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=[lock],
                    **self._account,
                )
        finally:
            for_initdb.unlink()
        if initdb.returncode != 0:
            raise failure("Could not create PostgreSQL's data directory", log)
        _write_secret(self._password, password)

    def delete(self) -> None:
        self._password.unlink(missing_ok=True)
        if self.path.exists():
            shutil.rmtree(self.path)


def _write_secret(path: Path, secret: str) -> None:
    draft = path.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    draft.write_text(secret)
    draft.replace(path)
