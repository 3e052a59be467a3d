"""Images that mislead a restore, although the final states may agree."""

import pytest
from msgspec.structs import replace
from pydantic import BaseModel

from stateflows_es import Action, App, Event
from stateflows_es.model.topics import Topic
from stateflows_es.replay import scratch
from stateflows_es.runtime.ledger import PART_BYTES
from stateflows_es.runtime.snapshots import IMAGE
from stateflows_es.testing import TestHost
from stateflows_es.wire.stored import decode_instance, encode_instance
from tests.replay.support import HOUR, differences, mismatches, rebuilt

SNAPSHOTS = Topic.SNAPSHOTS, 0


class Pay(Event, name="verified.Pay"):
    cents: int
    padding: int = 0


class Till(BaseModel):
    cents: int = 0
    padding: str = ""


till = Action("Till", data=Till)
A, B = till["a"], till["b"]


@till.run
def pay(ctx, event):
    ctx.data.cents += event.cents
    ctx.data.padding = "x" * event.padding


app = App("verified", [till])


@pytest.fixture
async def host():
    async with TestHost(app, partitions=1) as host:
        yield host


async def pay_and_snapshot(host, target, cents, padding=0):
    await host.client[target].send(Pay(cents=cents, padding=padding))
    await host.advance(HOUR)
    await host.client[till["other"]].send(Pay(cents=0))  # A pass that is due rides the next commit.
    await host.settle()


def images(host, target):
    return [each for each in host._log.committed(Topic.SNAPSHOTS) if each.key.endswith(f"instance/{target}".encode())]


def write(host, image, **fields):
    host._log.append(SNAPSHOTS, (image.key, IMAGE.encode(IMAGE.decode(image.value) | fields), ()))


def compact_away(host, image):
    host._log._shelf(SNAPSHOTS).slots[image.offset] = None


async def only_problem(host):
    [mismatch] = await mismatches(host)
    assert mismatch.key == A.key
    return mismatch.problem


@pytest.mark.parametrize("memory", [scratch._MEMORY_BYTES, 500])
async def test_a_forged_image_is_named_after_a_turn_has_gone_on_from_it(host, monkeypatch, memory):
    monkeypatch.setattr(scratch, "_MEMORY_BYTES", memory)
    await pay_and_snapshot(host, A, 41)
    [image] = images(host, A)
    instance = decode_instance(IMAGE.decode(image.value)["value"])
    write(host, image, value=encode_instance(replace(instance, data=instance.data.replace(b"41", b"99"))))
    forged = images(host, A)[-1]
    await host.restart()
    await pay_and_snapshot(host, A, -1)
    assert host.data(A).cents == 98
    assert f"at offset {forged.offset} of verified.snapshots[0] is not what the journal had" in await only_problem(host)

    compact_away(host, forged)
    assert await mismatches(host) == []
    assert [(each.key, each.revision) for each in await differences(host)] == [(A.key, 2)]


async def test_so_is_an_old_image_that_was_written_again(host):
    for cents in 41, 1:
        await pay_and_snapshot(host, A, cents)
    write(host, images(host, A)[0])
    await host.restart()
    await pay_and_snapshot(host, A, 1)
    assert host.data(A).cents == 42 and "is not what the journal had" in await only_problem(host)


async def test_an_offset_that_would_skip_a_change_is_named_before_and_after_the_journal_reaches_it(host):
    await pay_and_snapshot(host, A, 41)
    _, end = await host._log.bounds((Topic.JOURNAL, 0))
    write(host, images(host, A)[0], offset=end + 1)
    assert f"claims the journal up to offset {end + 1}, which ends at {end}" in await only_problem(host)
    await pay_and_snapshot(host, A, 1)
    assert f"is not what the journal had at offset {end + 1}" in await only_problem(host)


async def test_parts_of_images_pass_through_crashes_compaction_and_a_rebuild_unless_one_is_forged(host):
    for parts in 3, 2, 3, 1:
        host.crash_before_commit()
        await pay_and_snapshot(host, A, 1, padding=parts * PART_BYTES - 1000)
        await pay_and_snapshot(host, B, 1, padding=PART_BYTES)
    first, second, *_ = images(host, A)
    compact_away(host, first)
    assert second.key.startswith(b"+1/") and await mismatches(host) == []
    async with rebuilt(host) as new:
        await pay_and_snapshot(new, B, 1)
    second.value = second.value.replace(b"xxx", b"xyx", 1)
    assert f"at offset {second.offset} of" in await only_problem(host)
