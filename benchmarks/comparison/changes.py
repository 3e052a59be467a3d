"""The journal's bytes for changing one field, of a small instance and of a large one."""

import statistics
from collections import defaultdict
from hashlib import blake2b

import msgspec

from comparison import ours, topics
from comparison.apps.forms import Fill, app, form
from comparison.arena import Arena
from comparison.figures import Change
from comparison.workload import name_in, require_same
from stateflows_es import Client
from stateflows_es.kafka.admin import create_topics
from stateflows_es.kafka.log import KafkaLog

SIZES = {"small": 100, "large": 100_000}
CHANGES = 100
_FIELD_BYTES = len('"f0000":"01234567",')


def _text(number: int, length: int) -> str:
    return blake2b(b"%d" % number).hexdigest()[:length]


async def run(arena: Arena, log: KafkaLog) -> Change:
    """The changed field moves through the instance, and its length varies."""
    await create_topics(log, 1)
    forms = {name: {f"f{n:04}": _text(n, 8) for n in range(size // _FIELD_BYTES)} for name, size in SIZES.items()}
    async with (
        ours.worker_of(arena, log, "comparison/apps/forms.py"),
        Client(app, bootstrap_servers=arena.servers, prefix=log.prefix) as client,
    ):
        for name, fields in forms.items():
            await client[form[name]].send(Fill(fields=fields))
            for number in range(CHANGES):
                change = {f"f{number * len(fields) // CHANGES:04}": _text(-1 - number, 7 + number % 3)}
                await client[form[name]].send(Fill(fields=change))
                fields |= change
    lines = await ours.exported(log)
    require_same({name_in(line["key"]): msgspec.json.decode(line["data"])["fields"] for line in lines}, forms)
    sizes = defaultdict(list)
    async for records in topics.committed(log.connection, f"{log.prefix}.journal", 1):
        for record in records:
            if record.key is not None:
                sizes[name_in(record.key.decode())].append(len(record.key) + len(record.value))
    require_same({name: len(sizes[name]) for name in forms}, dict.fromkeys(forms, 1 + CHANGES))
    return Change(*(statistics.mean(sizes[name][1:]) for name in forms))
