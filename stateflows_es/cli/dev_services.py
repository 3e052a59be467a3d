"""The Kafka and the PostgreSQL of `stateflows dev`: given, running already, or started and later stopped."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from stateflows_es.cli.dev_children import last_will
from stateflows_es.local.broker import Broker, default_broker
from stateflows_es.local.postgres import Postgres, default_postgres
from stateflows_es.local.services import start_services
from stateflows_es.settings import Settings

_STOP = "import pathlib, sys; from {0.__module__} import {0.__name__}; {0.__name__}(pathlib.Path(sys.argv[1])).stop()"


@dataclass(frozen=True, slots=True)
class Services:
    bootstrap_servers: str
    local_database_url: str | None
    """None if the user has given one."""
    is_own_kafka: bool


@contextmanager
def open_services(settings: Settings) -> Iterator[Services]:
    broker = None if "bootstrap_servers" in settings.model_fields_set else default_broker()
    postgres = None if settings.database_url else default_postgres()
    own = [service for service in (broker, postgres) if service and not service.pid()]
    with ExitStack() as stack:
        for service in own:
            stack.enter_context(_stopped_afterwards(service))
        address, url = start_services(broker, postgres)
        yield Services(address or settings.bootstrap_servers, url, broker in own)


@contextmanager
def _stopped_afterwards(service: Broker | Postgres) -> Iterator[None]:
    with last_will(sys.executable, "-c", _STOP.format(type(service)), str(service.directory)):
        yield
        service.stop()
