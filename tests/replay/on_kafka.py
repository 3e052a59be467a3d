"""What the tests on a real broker share."""

from contextlib import contextmanager

from msgspec.structs import replace

from stateflows_es.model.topics import Topic
from stateflows_es.runtime.snapshots import IMAGE
from stateflows_es.wire.stored import decode_instance, encode_instance
from tests.support.cluster import Cluster


async def exported(stage):
    return sorted((await stage.run("export")).out.splitlines())


async def ends(cluster):
    return {topic: await cluster.bounds(topic) for topic in Topic}


def successor(stage, name="new"):
    """Its topics are deleted with the stage's."""
    return Cluster(stage.servers, f"{stage.prefix}-{name}")


@contextmanager
def moved_to(stage, new):
    old, stage.prefix = stage.prefix, new.prefix
    stage.set(prefix=new.prefix)
    try:
        yield
    finally:
        stage.prefix = old
        stage.set(prefix=old)


async def last_images(stage):
    """By the name of the record."""
    return {record.key.decode(): record for record in await stage.read("snapshots")}


async def tamper(stage, image, data):
    """A well-formed image, of an instance with other data."""
    fields = IMAGE.decode(image.value)
    forged = IMAGE.encode(fields | {"value": encode_instance(replace(decode_instance(fields["value"]), data=data))})
    await stage.produce((image.key, forged), topic="snapshots", partition=image.partition)
