"""Wires the reading of Avro events to an app's types and its schema registry."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from stateflows_es.app import App
from stateflows_es.runtime.payloads import Payloads
from stateflows_es.settings import Settings
from stateflows_es.wire.catalog import Catalog


@asynccontextmanager
async def open_payloads(app: App, settings: Settings, catalog: Catalog) -> AsyncIterator[Payloads]:
    # Every command imports the worker, and few run one. Fewer still need an HTTP client.
    from stateflows_es.contracts.reading import AvroPayloads
    from stateflows_es.contracts.successors import Successors
    from stateflows_es.contracts.writers import Writers, read_schema_dir

    writers = Writers(app, read_schema_dir(settings.schema_dir) if settings.schema_dir else ())
    successors = Successors(app, catalog)
    if settings.schema_registry_url is None:
        yield AvroPayloads(writers, successors, None)
        return
    from stateflows_es.contracts.lookups import Lookups
    from stateflows_es.contracts.registry import Registry

    async with aclosing(Lookups(Registry(settings))) as lookups:
        yield AvroPayloads(writers, successors, lookups)
