"""One instance's past, from its partition of the journal alone."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.keys import class_of
from stateflows_es.model.times import to_text
from stateflows_es.model.topics import Layout
from stateflows_es.replay.causes import Origins
from stateflows_es.replay.comparison import changed_fields
from stateflows_es.replay.following import Follower, JournalCut, Portion, Release, describe_cut, read_journal
from stateflows_es.replay.lines import export_line, line_of, read_json
from stateflows_es.replay.recorded import Amendment, Recorded, instance_in
from stateflows_es.replay.scratch import open_scratch
from stateflows_es.runtime.ports import Log
from stateflows_es.wire.records import home_of

OnProgress = Callable[[int, int], None]
"""Gets the offset that has been reached, and the last."""
Index = Callable[[Log, Layout, int, str], AsyncGenerator[Portion, None]]
"""Reads a partition as `read_journal` does, but may leave out what does not concern the key."""


async def read_history(
    log: Log, layout: Layout, key: str, on_progress: OnProgress = lambda *_: None, index: Index | None = None
) -> AsyncGenerator[dict[str, Any] | Release, None]:
    """Its turns as lines, and between them the commands of operators. Raises if there is neither."""
    origins, is_known = Origins(), False
    amendment: Amendment | None = None
    async with aclosing(_follow(log, layout, key, on_progress, index)) as entries:
        async for entry in entries:
            is_known = True
            if isinstance(entry, Amendment):
                earlier = amendment.schedules if amendment else {}
                amendment = Amendment(key, entry.before, entry.after, {**earlier, **entry.schedules})
            elif isinstance(entry, Release):
                yield entry
            else:
                line, amendment = line_of(entry, amendment), None
                yield line | {"cause": origins.cause_of(entry), "changed": changed_in(entry)}
    if not is_known:
        raise await unknown_key(log, layout, key)


async def read_state(
    log: Log,
    layout: Layout,
    key: str,
    revision: int | None,
    time: int | None,
    on_progress: OnProgress = lambda *_: None,
    index: Index | None = None,
) -> dict[str, Any]:
    """As of a revision, a time, or with neither its last turn. Of several lives, the last with that revision counts."""
    first = last = found = None
    async with aclosing(_follow(log, layout, key, on_progress, index)) as entries:
        async for entry in entries:
            if isinstance(entry, Recorded):
                first, last = first or entry, entry
                if time is not None and entry.fields["time"] > time:
                    break
                if revision in (None, entry.fields["revision"]):
                    found = entry
    if first is None or last is None:
        raise await unknown_key(log, layout, key)
    cut = await describe_cut(log, layout, home_of(key.encode(), layout.partitions))
    began = f"revision {first.fields['revision']} at {to_text(first.fields['time'])}"
    if found is None and revision is not None and revision > last.fields["revision"]:
        raise StateflowsError(f"{key} has no revision {revision}: its last is {last.fields['revision']}")
    if found is None and (first.is_whole or not cut):
        when = f"has no revision {revision}" if time is None else f"did not exist yet at {to_text(time)}"
        raise StateflowsError(f"{key} {when}: its first turn is {began}")
    if found is None or (found.after is None and not found.is_whole):
        raise JournalCut(f"{cut}, and that state of {key} with them. Its first turn that is left is {began}")
    if found.after is None:
        fate = "keeps no state" if found.before is None else f"was deleted at {to_text(found.fields['time'])}"
        raise StateflowsError(f"{key} {fate}")
    return export_line(key, instance_in(found.after))


async def unknown_key(log: Log, layout: Layout, key: str) -> StateflowsError:
    if cut := await describe_cut(log, layout, home_of(key.encode(), layout.partitions)):
        return JournalCut(f"the journal has no turn of {key}. It may have had some: {cut}")
    return StateflowsError(f"the journal has no turn of {key}: no {class_of(key)} of that name has had an event")


async def _follow(
    log: Log, layout: Layout, key: str, on_progress: OnProgress, index: Index | None
) -> AsyncGenerator[Recorded | Amendment | Release, None]:
    partition = home_of(key.encode(), layout.partitions)
    with open_scratch() as scratch:
        follower = Follower(layout, partition, scratch, key)
        reading = read_journal(log, layout, partition) if index is None else index(log, layout, partition, key)
        async with aclosing(reading) as portions:
            async for records, position, end in portions:
                for entry in follower.follow(records):
                    yield entry
                on_progress(position, end)


def changed_in(turn: Recorded) -> list[dict[str, Any]]:
    if turn.after is None or not turn.is_whole:
        return []
    before, after = (instance_in(side).data for side in (turn.before, turn.after))
    try:
        changes = changed_fields("data", *(b"{}" if data == b"null" else data for data in (before, after)))
        return [change._line("before", "after") for change in changes]
    except (ValueError, ArithmeticError, RecursionError):  # A model may write NaN, or a number of any size.
        return [{"what": "data", "before": read_json(before), "after": read_json(after)}]
