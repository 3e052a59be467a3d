"""Replays a partition's journal."""

from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from dataclasses import replace

from stateflows_es.app import App
from stateflows_es.kafka.log import KafkaLog
from stateflows_es.model.errors import UsageError
from stateflows_es.model.keys import class_of
from stateflows_es.model.topics import Layout
from stateflows_es.replay.differences import Difference
from stateflows_es.replay.following import Follower, read_journal, require_whole
from stateflows_es.replay.inspection import restored_copy
from stateflows_es.replay.judge import Code
from stateflows_es.replay.rerun.thread import open_resting_loop
from stateflows_es.replay.review import Review, Tally
from stateflows_es.replay.scratch import open_scratch
from stateflows_es.runtime.ports import Log
from stateflows_es.versions.census import pinned_in
from stateflows_es.versions.compatibility import described_in
from stateflows_es.wire.records import home_of

OnProgress = Callable[[float], None]
"""Gets the share of a partition that is done."""


async def plan_replay(
    log: KafkaLog, code: Code, key: str | None, partitions: Iterable[int] | None, *, is_partial: bool
) -> tuple[Layout, list[int], Code]:
    """Gives the partitions to replay, and the code as it is for this deployment."""
    layout = await log.layout()
    numbers = list(range(layout.partitions) if partitions is None else dict.fromkeys(partitions))
    if unknown := [number for number in numbers if number not in range(layout.partitions)]:
        raise UsageError(f"there is no partition {unknown[0]!r}: they are 0 to {layout.partitions - 1}")
    if key is not None:
        numbers = [home_of(key.encode(), layout.partitions)]
    if not is_partial:
        await require_whole(log, layout, numbers, "a replay would miss turns. To replay the rest, give --partial")
    # A behavior that is dropped whole may have no instance, as a stateless action has none, and still be sent events.
    roots = (each for each in described_in(log.catalog).values() if not (each.vacant or each.root))
    dropped = {each.key for each in roots if each.class_key not in code.app._pipelines}
    return layout, numbers, replace(code, stranded=dropped | await find_stranded(log, layout, code.app, numbers))


async def replay_partition(
    log: Log,
    layout: Layout,
    partition: int,
    code: Code,
    tally: Tally,
    key: str | None = None,
    on_progress: OnProgress = lambda _: None,
) -> AsyncGenerator[Difference, None]:
    with open_scratch() as scratch:
        follower, review = Follower(layout, partition, scratch, key), Review(code, scratch, tally)
        async with open_resting_loop() as apart, aclosing(read_journal(log, layout, partition)) as portions:
            async for records, position, end in portions:
                for difference in await apart(review.take(follower.follow(records))):
                    yield difference
                on_progress(position / end)


async def find_stranded(log: KafkaLog, layout: Layout, app: App, partitions: list[int]) -> frozenset[tuple[str, int]]:
    """The versions that the app lacks although instances are on them. It reads no state if it lacks none."""
    has = {(class_key, version) for class_key, pipeline in app._pipelines.items() for version in pipeline.engines}
    found: set[tuple[str, int]] = set()
    for partition in partitions if log.catalog.definitions.keys() - has else ():
        async with restored_copy(log, layout, partition) as (cache, _):
            found.update((class_of(key), instance.version) for key, instance in pinned_in(cache))
    return frozenset(found - has)
