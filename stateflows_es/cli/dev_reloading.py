"""Keeps a worker, a projector and a gateway on the latest code that passes the check."""

import signal
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from stateflows_es.cli.dev_children import Child, say, stop_all
from stateflows_es.local.ports import LOOPBACK
from stateflows_es.model.errors import StateflowsError

_SECONDS_TO_ANSWER = 1.0


class Reloader:
    def __init__(
        self, environment: Mapping[str, str], check_options: Sequence[str], port: int, seconds_to_stop: float
    ) -> None:
        self._environment = environment
        self._check_options = check_options
        self._port = port
        self._seconds_to_stop = seconds_to_stop
        self._check: Child | None = None
        self._services: list[Child] = []
        self._has_served = self._is_starting = False
        self._saved_at: float | None = None

    def run(self, saves: Iterable[set[Path]], greeting: Sequence[str]) -> None:
        """Until interrupted. It raises only if the very first check fails, when there is no code to fall back on."""
        is_first = True
        for saved in saves:
            if saved:
                say(f"{', '.join(sorted({path.name for path in saved}))} changed")
                self._saved_at = time.monotonic()
            if saved or is_first:
                self._begin_check()
                is_first = False
            self._act_on_the_check()
            self._report_deaths()
            if self._is_starting and _answers(self._port):
                self._is_starting = False
                for line in greeting or [f"reloaded in {time.monotonic() - (self._saved_at or 0):.1f} s"]:
                    say(line)
                greeting = ()

    def close(self) -> None:
        self._drop_check()
        self._stop_services()

    def _begin_check(self) -> None:
        self._drop_check()
        self._check = Child("check", ["stateflows_es.cli.dev_check", *self._check_options], self._environment)

    def _drop_check(self) -> None:
        if self._check is not None:
            self._check.finish()
            self._check = None

    def _act_on_the_check(self) -> None:
        if self._check is None or (exit_code := self._check.exit_code) is None:
            return
        self._drop_check()
        if exit_code == 0:
            self._stop_services()
            self._start_services()
        elif self._has_served:
            say("not reloaded: the earlier code goes on. Correct it and save again")
        else:
            raise StateflowsError("the app cannot start, for the reason above")

    def _start_services(self) -> None:
        for command in ["worker"], ["projector"], ["gateway", "--port", str(self._port)]:
            self._services.append(Child(command[0], ["stateflows_es", *command], self._environment))
        self._has_served = self._is_starting = True

    def _stop_services(self) -> None:
        stop_all(self._services, self._seconds_to_stop)
        self._services = []

    def _report_deaths(self) -> None:
        for child in list(self._services):
            if (code := child.exit_code) is not None:
                child.finish()
                self._services.remove(child)
                how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
                say(f"the {child.label} {how}. Save a file to start it again")
                self._is_starting &= child.label != "gateway"


def _answers(port: int) -> bool:
    """With any status, since a gateway may want credentials."""
    try:
        with closing(HTTPConnection(LOOPBACK, port, timeout=_SECONDS_TO_ANSWER)) as connection:
            connection.request("GET", "/stateflows/classes")
            connection.getresponse().read()
    except (OSError, HTTPException):
        return False
    return True
