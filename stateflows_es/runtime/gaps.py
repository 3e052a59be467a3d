"""Gaps: records that a partition needs and Kafka no longer has. Only an operator may go past one."""

from dataclasses import dataclass

from stateflows_es.model.envelope import Origin
from stateflows_es.model.topics import Layout, Place
from stateflows_es.runtime.ports import Log, Unrecoverable
from stateflows_es.runtime.progress import Input


@dataclass(frozen=True)
class Gap:
    place: Place
    lost_from: int
    resume_at: int
    description: str

    def origin(self, layout: Layout) -> Origin:
        return Origin(self.place[0].value, layout.id_of(self.place[0]), self.place[1])

    def is_accepted(self, layout: Layout) -> bool:
        return layout.accepted_gaps.get(self.place) == (layout.id_of(self.place[0]), self.resume_at)


def require_accepted(gaps: list[Gap], layout: Layout) -> None:
    if open_gaps := [gap.description for gap in gaps if not gap.is_accepted(layout)]:
        raise Unrecoverable(
            f"there is a gap: {'; '.join(open_gaps)}. To go on without what was lost, run "
            "`stateflows topics accept-gap`"
        )


async def step_over_gap(log: Log, layout: Layout, source: Input) -> Gap | None:
    """If the input's next record is gone, says so and moves `source` to where it would go on."""
    start, end = await log.bounds(source.place)
    name, needed = layout.describe(source.place), source.first_unfinished
    topic_id = layout.id_of(source.place[0])
    if source.origin.topic_id != topic_id:
        gap = Gap(
            source.place,
            needed,
            start,
            f"{name} was deleted and created again, with anything from offset {needed} on unread",
        )
        source.origin = Origin(source.origin.topic, topic_id, source.origin.partition)
        source.position, source.unfinished = start, set()
    elif needed < start:
        gap = Gap(
            source.place,
            needed,
            start,
            f"retention removed offsets {needed} to {start - 1} of {name} before they were run",
        )
        source.position = max(source.position, start)
    elif source.position > end:
        gap = Gap(
            source.place,
            end,
            end,
            f"{name} was truncated to offset {end}, but had been read to {source.position}",
        )
        source.position = end
    else:
        return None
    source.unfinished = {offset for offset in source.unfinished if start <= offset < end}
    return gap
