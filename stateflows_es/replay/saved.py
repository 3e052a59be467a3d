"""Replays a history that was saved with `stateflows history KEY --json`. It needs no Kafka."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from stateflows_es.model.errors import StateflowsError, UsageError
from stateflows_es.model.keys import class_of
from stateflows_es.replay.differences import Difference
from stateflows_es.replay.judge import Code
from stateflows_es.replay.recorded import Amendment, Recorded
from stateflows_es.replay.rerun.thread import open_resting_loop
from stateflows_es.replay.review import Review, Tally
from stateflows_es.replay.saved_lines import entries_in
from stateflows_es.replay.scratch import open_scratch
from stateflows_es.wire.incoming import Undecodable

_BETWEEN_VALUES = re.compile(r"[\s,\[\]]*")
_HINT = "Save it with `stateflows history KEY --json > FILE`"


async def replay_file(path: Path, code: Code, tally: Tally, key: str | None = None) -> list[Difference]:
    entries = [entry for entry in _read(path) if key in (None, entry.key)]
    turns = [entry for entry in entries if isinstance(entry, Recorded)]
    if not turns:
        raise UsageError(f"{path} has no turn{f' of {key}' if key else ''}. {_HINT}")
    # A test that ran nothing would pass, so each instance's last version counts as one that it is still on.
    last = {turn.key: (class_of(turn.key), turn.fields["version"]) for turn in turns}
    code = replace(code, stranded=frozenset(last.values()))
    with open_scratch() as scratch:
        async with open_resting_loop() as apart:
            found: list[Difference] = await apart(Review(code, scratch, tally).take(entries))
    if not (tally.replayed or found):
        raise UsageError(f"no turn in {path} can be replayed: each needs the line before it, or the instance's first")
    return found


def _read(path: Path) -> Iterator[Amendment | Recorded]:
    """JSON Lines, which a tool may have indented or put in an array."""
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    last: dict[str, tuple[int, bytes | None]] = {}
    decoder, start = json.JSONDecoder(), 0
    while (start := _next_value(text, start)) < len(text):
        try:
            end = decoder.raw_decode(text, start)[1]
            yield from entries_in(text[start:end].encode(), last)
        except (ValueError, RecursionError, OverflowError, StateflowsError, Undecodable) as error:
            line = text.count("\n", 0, start) + 1
            raise UsageError(f"line {line} of {path} is not a turn of a saved history: {error}. {_HINT}") from None
        start = end


def _next_value(text: str, start: int) -> int:
    between = _BETWEEN_VALUES.match(text, start)
    return between.end() if between else start
