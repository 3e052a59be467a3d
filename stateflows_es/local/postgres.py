"""One real PostgreSQL server on loopback."""

import signal
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from stateflows_es.local.account import unprivileged_account
from stateflows_es.local.cache import cache_directory
from stateflows_es.local.daemon import Daemon
from stateflows_es.local.errors import explaining_os_errors, failure
from stateflows_es.local.locks import sole_control
from stateflows_es.local.ports import ATTEMPTS_TO_BIND, LOOPBACK, check_port, choose_port
from stateflows_es.local.postgres_data import SUPERUSER, PostgresData
from stateflows_es.local.postgres_programs import postgres_environment, postgres_programs
from stateflows_es.local.progress import step

DEFAULT_PORT = 5432

_SETTINGS = (f"--listen_addresses={LOOPBACK}", "--unix_socket_directories=", "--max_connections=200")
# On SIGTERM, PostgreSQL would wait for its clients to leave.
_FAST_SHUTDOWN = signal.SIGINT
# Every process of the server exits at once and writes nothing. SIGKILL would reach only the first.
_CRASH = signal.SIGQUIT


class Postgres:
    """A server that outlives its caller. All `Postgres`es of one directory, in any process, are the same one.

    `port` is a preference: if it is busy or None, the server takes the port it last had, or a free one.
    """

    def __init__(self, directory: Path, *, port: int | None = None) -> None:
        check_port(port)
        self.directory = directory.resolve()
        self.preferred_port = port
        self.log = self.directory / "postgres.log"
        self._port_file = self.directory / "port"

    def start(self) -> str:
        """Fetch what is missing, start the server unless it runs, and return its URL once it is ready."""
        with sole_control(self.directory, "PostgreSQL", "start") as lock:
            # One that runs may still be starting, or be the last processes of one that crashed.
            if not self._becomes_ready():
                account, version = unprivileged_account(), self._data.version()
                programs = postgres_programs(account, version)
                with step("Starting PostgreSQL"):
                    if version is None:
                        self._data.create(programs, self.log, lock)
                    self._launch(programs)
            return self._url()

    def stop(self, *, wipe: bool = False) -> None:
        """Stop the server if it runs. Its data stays, unless `wipe` is set."""
        if not self.directory.exists():
            return
        with sole_control(self.directory, "PostgreSQL", "stop"):
            self._daemon.stop(_CRASH if wipe else _FAST_SHUTDOWN)
            if wipe:
                self._data.delete()

    def kill(self) -> None:
        """Crash the whole server, so that its next start must recover from the write-ahead log."""
        with sole_control(self.directory, "PostgreSQL", "stop"):
            self._daemon.stop(_CRASH)

    def url(self) -> str | None:
        """Where clients connect, with the password, or None if the server is not running."""
        with explaining_os_errors("Could not find PostgreSQL"):
            return self._url() if self._port_file.exists() and self._daemon.is_running() else None

    def pid(self) -> int | None:
        """The server's first process, or None if it is not running."""
        return self._daemon.pid() if self._port_file.exists() else None

    @cached_property
    def _data(self) -> PostgresData:
        return PostgresData(self.directory, unprivileged_account())

    @cached_property
    def _daemon(self) -> Daemon:
        return Daemon(self.directory / "postgres.pid", self.log, f"postgres -D {self._data.path}")

    def _launch(self, programs: Path) -> None:
        preferred = [port for port in (self.preferred_port, self._last_port()) if port]
        for _ in range(ATTEMPTS_TO_BIND):
            port = choose_port(preferred)
            self._port_file.write_text(str(port))
            # No process of the server is left, but it would refuse to start if another now had the old pid.
            (self._data.path / "postmaster.pid").unlink(missing_ok=True)
            command = [str(programs / "postgres"), "-D", str(self._data.path), f"--port={port}", *_SETTINGS]
            try:
                self._daemon.spawn(command, postgres_environment(), unprivileged_account())
                if self._becomes_ready():
                    return
            except BaseException:
                self._daemon.kill()
                raise
            if "Address already in use" not in self.log.read_text(errors="replace"):
                break
        raise failure("PostgreSQL stopped while starting", self.log)

    def _becomes_ready(self) -> bool:
        return self._daemon.becomes_ready("PostgreSQL", self._is_ready)

    def _is_ready(self) -> bool:
        """Read the server's own status, as pg_ctl does. Another server on the port cannot pass for it."""
        try:
            lines = (self._data.path / "postmaster.pid").read_text(errors="replace").split()
        except FileNotFoundError:
            return False
        return lines[-1:] == ["ready"] and lines[0] == str(self._daemon.pid())

    def _last_port(self) -> int | None:
        recorded = self._port_file.read_text() if self._port_file.exists() else ""
        return int(recorded) if recorded.isdigit() else None

    def _url(self) -> str:
        return f"postgresql://{SUPERUSER}:{self._data.password()}@{LOOPBACK}:{self._last_port()}/postgres"


def address_in(url: str) -> str:
    """The host and port of a local server's URL, which can be shown where its password should not be."""
    return urlsplit(url).netloc.rpartition("@")[2]


def default_postgres(port: int = DEFAULT_PORT) -> Postgres:
    """The server of `stateflows local up`."""
    return Postgres(cache_directory() / "postgres", port=port)
