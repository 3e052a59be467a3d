"""Events in Avro, whose schemas come from a registry."""

import json

from stateflows_es import App
from stateflows_es.contracts.registry import Registry, Unreachable
from stateflows_es.settings import Settings
from stateflows_es.wire.primitives import sized
from tests.inputs.limits.bench import Bench
from tests.inputs.limits.trial import lettered, limit
from tests.schemas.support import SmallRegistry, decimal, host_with, post, record

FRAME = b"\x00\x00\x00\x00\x01"


async def send(schema, body, references=0):
    bench = Bench()
    with SmallRegistry() as registry:
        names = [f"r{number}" for number in range(references)]
        registry.add(1, schema, references=[{"name": name, "subject": name, "version": 1} for name in names])
        for name in names:
            registry.add(f"subjects/{name}/versions/1?deleted=true", record(name))
        app = App("bench", [bench.machine])
        async with host_with(app, schema_registry_url=registry.url, schema_registry_timeout=170) as host:
            await post(host, bench.one, "Do", FRAME + body)
            return await lettered(host)


@limit("Avro record together with its JSON", "as JSON it is too large")
def with_json(size):
    headers = {"content-type": "application/avro", "ce_type": "Do", "sf_json": '{"text":""}'}
    fixed = 100 + len(Bench().one.key) + len(FRAME) + 3 + sum(10 + len(name + text) for name, text in headers.items())
    # Each character is there twice, but JSON takes two bytes for a quote.
    twice, odd = divmod(size - fixed, 2)
    return send(record(text="string"), sized(b'"' * odd + b"x" * (twice - odd)))


@limit("Nesting of Avro data", "nested more than {n} deep")
def nesting(levels):
    return send(record(value=["null", "R"]), b"\x02" * (levels - 1) + b"\x00")


@limit("Avro decimal", "the limit is {n:,}")
def long_decimal(size):
    return send(record(value=decimal(2500, 0)), sized(b"\x01" * size))


@limit("References of a registry's schema", "more than {n} references")
def references(count):
    return send(record(), b"", count)


@limit("Answer of a registry", "its answer has more than {n:,} bytes")
def answer(size):
    with SmallRegistry() as registry:
        registry.fault = 200, json.dumps({"schema": json.dumps(record())}).rjust(size).encode()
        try:
            Registry(Settings.read(schema_registry_url=registry.url, schema_registry_timeout=170)).fetch(1)
        except Unreachable as error:
            return str(error)
