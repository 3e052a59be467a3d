"""One real Kafka broker on loopback, with all its state in one directory."""

import base64
import os
import re
import shutil
import subprocess
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from stateflows_es.local.cache import cache_directory
from stateflows_es.local.configuration import (
    DATA_DIRECTORY,
    check_properties,
    configured_port,
    write_configuration,
)
from stateflows_es.local.crash_recovery import CrashRecovery
from stateflows_es.local.daemon import Daemon
from stateflows_es.local.errors import LocalServiceError, explaining_os_errors, failure
from stateflows_es.local.jars import kafka_classpath
from stateflows_es.local.java import java_home
from stateflows_es.local.locks import sole_control
from stateflows_es.local.ports import ATTEMPTS_TO_BIND, LOOPBACK, check_port, choose_ports
from stateflows_es.local.progress import step
from stateflows_es.local.readiness import is_ready

DEFAULT_PORT = 9092

_COMMON_OPTIONS = ("-Djava.net.preferIPv4Stack=true", "-Dlog4j2.level=INFO")
_QUICK_TO_START = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
_FAST_ONCE_WARM = ("-Xmx1g", "-XX:+UseG1GC")
# Options meant for the user's own programs could open a JMX or debugger port on every interface.
_AMBIENT_JAVA_OPTIONS = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS")


class Broker:
    """A broker that outlives its caller. All `Broker`s of one directory, in any process, are the same one.

    `port` is a preference: if it is busy or None, the broker takes the port it last had, or a free one.
    `properties` are extra broker settings, and `fast` trades start-up time and memory for throughput.
    All three take effect when the broker starts, not while it runs.
    """

    def __init__(
        self,
        directory: Path,
        *,
        port: int | None = None,
        properties: Mapping[str, str] = {},
        fast: bool = False,
    ) -> None:
        check_port(port)
        check_properties(properties)
        self.directory = directory.resolve()
        self.preferred_port = port
        self.log = self.directory / "kafka.log"
        self._properties = dict(properties)
        self._fast = fast
        self._configuration = self.directory / "kafka.properties"
        # Formatting writes this file last, and atomically.
        self._identity = self.directory / DATA_DIRECTORY / "meta.properties"
        self._daemon = Daemon(self.directory / "kafka.pid", self.log, f"kafka.Kafka {self._configuration}")
        self._recovery = CrashRecovery(self.directory)

    def start(self) -> str:
        """Fetch what is missing, start the broker unless it runs, and return its address once it is ready."""
        with self._sole_control("start") as lock:
            # One that runs may still be starting, if whoever started it was killed.
            if not (self._daemon.is_running() and self._becomes_ready()):
                home = java_home()
                java = [str(home / "bin" / "java"), *_COMMON_OPTIONS, "-cp", kafka_classpath(home)]
                if self._recovery.is_needed():
                    with step("Recovering Kafka from an unclean stop"):
                        self._recovery.run([*java, *_QUICK_TO_START], _java_environment())
                with step("Starting Kafka"):
                    self._launch(java, lock)
            return f"{LOOPBACK}:{self._port()}"

    def stop(self, *, wipe: bool = False) -> None:
        """Stop the broker if it runs. Its data stays, unless `wipe` is set."""
        if not self.directory.exists():
            return
        with self._sole_control("stop"):
            if wipe:
                self._daemon.kill()
                self._delete_data()
            else:
                self._daemon.stop()

    def address(self) -> str | None:
        """Where clients connect, or None if the broker is not running."""
        with explaining_os_errors("Could not find Kafka"):
            return f"{LOOPBACK}:{self._port()}" if self._daemon.is_running() else None

    def pid(self) -> int | None:
        """The broker's process, or None if it is not running."""
        return self._daemon.pid()

    @contextmanager
    def _sole_control(self, verb: str) -> Iterator[int]:
        with sole_control(self.directory, "Kafka", verb) as lock:
            self._recovery.abandon()
            yield lock

    def _launch(self, java: list[str], lock: int) -> None:
        preferred = [port for port in (self.preferred_port, configured_port(self._configuration)) if port]
        for _ in range(ATTEMPTS_TO_BIND):
            write_configuration(self._configuration, choose_ports(preferred), self._properties)
            if not self._identity.exists():
                self._format(java, lock)
            if self._run_until_ready(java):
                return
            # Someone took a port after we chose it. Any other death would only repeat itself.
            if "java.net.BindException" not in self.log.read_text(errors="replace"):
                break
        raise failure("Kafka stopped while starting", self.log)

    def _format(self, java: list[str], lock: int) -> None:
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        arguments = ["format", f"--cluster-id={cluster_id}", f"--config={self._configuration}"]
        with self.log.open("w") as log:
            tool = subprocess.run(
                [*java, *_QUICK_TO_START, "kafka.tools.StorageTool", *arguments],
                cwd=self.directory,
                env=_java_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock],
            )
        if tool.returncode != 0:
            raise failure("Could not format Kafka's storage", self.log)

    def _run_until_ready(self, java: list[str]) -> bool:
        options = _FAST_ONCE_WARM if self._fast else _QUICK_TO_START
        try:
            self._daemon.spawn([*java, *options, "kafka.Kafka", str(self._configuration)], _java_environment())
            return self._becomes_ready()
        except BaseException:
            # A caller whose start failed or was interrupted does not expect to have a broker to stop.
            self._daemon.kill()
            raise

    def _becomes_ready(self) -> bool:
        port, cluster_id = self._port(), self._cluster_id()
        return self._daemon.becomes_ready("Kafka", lambda: is_ready(port, cluster_id))

    def _port(self) -> int:
        if port := configured_port(self._configuration):
            return port
        raise LocalServiceError(f"Kafka is running, but {self._configuration} is damaged. Stop it and start again.")

    def _cluster_id(self) -> str:
        if match := re.search(r"^cluster\.id=(.+)", self._identity.read_text(), re.MULTILINE):
            return match[1]
        raise LocalServiceError(f"{self._identity} is damaged. Wipe the data and start again.")

    def _delete_data(self) -> None:
        data, discarded = self.directory / DATA_DIRECTORY, self.directory / f"{DATA_DIRECTORY}.discarded"
        if discarded.exists():
            shutil.rmtree(discarded)
        if data.exists():
            # Renamed first, so that an interruption never leaves half a log to start from.
            shutil.rmtree(data.rename(discarded))


def default_broker(port: int = DEFAULT_PORT) -> Broker:
    """The broker of `stateflows local up`."""
    return Broker(cache_directory() / "broker", port=port)


def _java_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _AMBIENT_JAVA_OPTIONS}
