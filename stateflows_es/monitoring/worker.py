"""Puts a worker's probes and metrics on its metrics port."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

from stateflows_es.runtime.ownership import Owner
from stateflows_es.settings import Settings


class Monitor(Protocol):
    def watch(self, owner: Owner) -> None:
        """Until then the worker is starting."""


class _Unmonitored:
    def watch(self, owner: Owner) -> None:
        pass


@asynccontextmanager
async def monitor_worker(settings: Settings, app_name: str) -> AsyncIterator[Monitor]:
    """Does nothing without a metrics port. Enter it before Kafka is reached, on the worker's loop."""
    if settings.metrics_port is None:
        yield _Unmonitored()
        return
    from stateflows_es.monitoring.worker_subject import WorkerSubject

    subject = WorkerSubject(settings, app_name)
    with subject.serving():
        yield subject
