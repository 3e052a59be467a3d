"""What the three services tell alike: whether their event loop turns, and the figures of their process."""

import asyncio
import platform
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from importlib.metadata import version

from prometheus_client import Metric, ProcessCollector

from stateflows_es.monitoring.families import gauge
from stateflows_es.monitoring.server import serve_probes
from stateflows_es.monitoring.subject import Verdict
from stateflows_es.settings import Settings

_PULSE = 0.25
_LEAST_PATIENCE = 60.0


class Service(ABC):
    """A subject. Its loop leaves a note at each pulse, so other threads neither wait for it nor add to its work."""

    def __init__(self, role: str, settings: Settings, app_name: str | None) -> None:
        self.settings = settings
        self._role = role
        self._app = settings.prefix or app_name or ""
        self._patience = max(settings.turn_timeout, _LEAST_PATIENCE)
        self._build = role, version("stateflows-es"), platform.python_version()
        self._process = ProcessCollector(registry=None)
        self._pulse_due = time.monotonic()

    @abstractmethod
    def look(self) -> None:
        """Notes how the service stands. It alone is called on the loop's thread."""

    @abstractmethod
    def standing(self) -> Verdict:
        """Whether it is ready, provided that it is alive."""

    @abstractmethod
    def figures(self) -> Iterable[Metric]: ...

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Pulses, and answers on the metrics port if there is one."""
        host, port = self.settings.metrics_host, self.settings.metrics_port
        with self.pulsing(), nullcontext() if port is None else serve_probes(self, host, port):
            yield

    @contextmanager
    def pulsing(self) -> Iterator[None]:
        """Call on the loop's thread."""
        self._pulse()
        try:
            yield
        finally:
            self._next_pulse.cancel()

    def _pulse(self) -> None:
        self._pulse_due = time.monotonic() + _PULSE
        self._next_pulse: asyncio.TimerHandle = asyncio.get_running_loop().call_later(_PULSE, self._pulse)
        self.look()

    @property
    def _blocked(self) -> float:
        return max(0.0, time.monotonic() - self._pulse_due)

    def health(self) -> Verdict:
        if (blocked := self._blocked) > self._patience:
            return Verdict(False, {"status": "stuck", "cause": f"the event loop has been blocked for {blocked:.0f} s"})
        return Verdict(True, {"status": "alive"})

    def readiness(self) -> Verdict:
        return self.standing() if (health := self.health()).is_good else health

    def collect(self) -> Iterator[Metric]:
        for family in *self.figures(), *self._vitals(), *self._process.collect():
            family.samples = [each._replace(labels={"app": self._app, **each.labels}) for each in family.samples]
            yield family

    def _vitals(self) -> Iterator[Metric]:
        role = self._role
        yield gauge("build_info", "Always 1.", ("role", "version", "python"), {self._build: 1})
        yield gauge("ready", "1 if /readyz says yes.", ["role"], {role: self.readiness().is_good})
        yield gauge(
            "loop_blocked_seconds", "For how long the event loop has not turned.", ["role"], {role: self._blocked}
        )
