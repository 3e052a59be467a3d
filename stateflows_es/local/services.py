"""Starts Kafka and PostgreSQL side by side."""

from concurrent.futures import ThreadPoolExecutor

from stateflows_es.local.broker import Broker
from stateflows_es.local.postgres import Postgres


def start_services(broker: Broker | None, postgres: Postgres | None) -> tuple[str | None, str | None]:
    """Kafka's address and PostgreSQL's URL, for those that are given."""
    with ThreadPoolExecutor(1) as thread:
        url = thread.submit(postgres.start) if postgres else None
        # Kafka takes longer, so it gets the thread that Ctrl-C interrupts.
        return broker.start() if broker else None, url.result() if url else None
