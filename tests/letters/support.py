"""What a worker lacks, and a look at what it has written."""

import asyncio

from msgspec.structs import replace

from stateflows_es.model.topics import Topic
from stateflows_es.replay.letters import open_events
from stateflows_es.runtime.letters.commands import Redrive
from stateflows_es.runtime.payloads import NotYet
from stateflows_es.wire.incoming import Undecodable
from stateflows_es.wire.journal import RELEASE

CODED = {"ce_type": "Note", "content-type": "text/x-reversed"}


class Decoder:
    """Stands in for what reads Avro. Its data is JSON written backwards."""

    def __init__(self):
        self.cue = None

    def stall(self):
        self.cue = asyncio.get_running_loop().create_future()

    def go_on(self):
        cue, self.cue = self.cue, None
        cue.set_result(None)

    def as_json(self, envelope, limit=None):
        if self.cue is not None:
            raise NotYet("the registry does not answer", self.cue)
        if not envelope.data.startswith(b"}"):
            raise Undecodable("it is not written backwards", envelope.attributes)
        return replace(envelope, data=envelope.data[::-1])


def still_open(host):
    return [event for cache in host._worker.caches for event in open_events(cache, host._clock.now)]


async def redrive(host, target, letter=0, **options):
    """The command's status, and the event's own or else why it has not run."""
    result = await host.client[target].send(Redrive(letter=letter, **options))
    await host.settle()
    return result.status.value, result.response["status"] if result.response else "; ".join(map(str, result.errors))


def journal(host):
    return [record.value for record in host._log.committed(Topic.JOURNAL)]


def releases(host):
    records = [RELEASE.decode(value) for value in journal(host) if RELEASE.wrote(value)]
    return [(record["command"], record["event_id"], record["source"]) for record in records]
