"""Plays a tape back: each concurrent part of a turn goes on when the tape says that it did.

Changed code may not fit the tape. The playback is then *lost*, and the parts go on in the order that they have waited.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import cast

from stateflows_es.model.tape import Cue, Tape
from stateflows_es.replay.rerun.loop import RestingLoop

Actions = Mapping[int, Callable[[int], bool]]
"""For the cues that come from outside the turn: a function of the cue's number, which returns False if it must wait."""


class Playback(Tape, dict=True):
    """It also records, so that a rebuilt turn has a tape of its own."""

    def load(self, recorded: Tape | None) -> "Playback":
        cues, readings = (recorded.cues, recorded.readings) if recorded else ([], [])
        self.script = list(zip(cues[::2], cues[1::2], strict=True))
        self.void: set[int] = set()
        """The places to pass over."""
        self.is_lost = False
        self._times = readings[::-1]
        self._place = self._fired = 0
        self._waiting: dict[asyncio.Future[None], tuple[int, int]] = {}
        return self

    def read(self, time: int) -> int:
        """The last reading stands for any further ones."""
        if times := self._times:
            time, times[-2] = times[-1], times[-2] - 1
            if not times[-2] and len(times) > 2:
                del times[-2:]
        return super().read(time)

    def note(self, cue: Cue, number: int = 0) -> int:
        if self._head() == (cue, number):
            self._place += 1
        return super().note(cue, number)

    def reach(self, cue: Cue, number: int = 0) -> Awaitable[None] | None:
        if self.is_lost or self._head() in (None, (cue, number)):
            self.note(cue, number)
            return None
        return self._wait_and_note(cue, number)

    def take_firing(self) -> bool:
        if not self.is_lost and (head := self._head()) is not None:
            if head[0] != Cue.FIRINGS:
                return False
            self._fired += 1
            if self._fired == head[1]:
                self._place, self._fired = self._place + 1, 0
        return super().take_firing()

    async def wait(self, cue: Cue, number: int = 0) -> None:
        """For an answer the number is its place. For firings it does not count."""
        self._waiting[turn := asyncio.get_running_loop().create_future()] = cue, number
        try:
            await turn
        finally:
            self._waiting.pop(turn, None)

    def has_left(self, actions: Actions) -> bool:
        self._head()
        return any(self.script[place][0] in actions for place in range(self._place, len(self.script)))

    async def direct(self, is_done: Callable[[], bool], actions: Actions, patience: float) -> bool:
        """Returns False if the work hangs, or does nothing of note for `patience` seconds."""
        loop = cast(RestingLoop, asyncio.get_running_loop())
        deadline = loop.time() + patience
        while not is_done():
            until_timer = await loop.rest()
            if is_done() or self._release() or self.act(actions):
                deadline = loop.time() + patience
            elif not (loop.time() + (until_timer or 0) <= deadline and loop.pass_time(until_timer)):
                if self.is_lost:
                    return False
                # A wait for a lock that other instances held is on the tape, and does not happen again.
                if (self._head() or (None,))[0] == Cue.STEP:
                    self._place += 1
                else:
                    self.is_lost = True
                deadline = loop.time() + patience
        return True

    async def _wait_and_note(self, cue: Cue, number: int) -> None:
        await self.wait(cue, number)
        self.note(cue, number)

    def _head(self) -> tuple[int, int] | None:
        while self._place in self.void:
            self._place += 1
        return self.script[self._place] if self._place < len(self.script) else None

    def _release(self) -> bool:
        head = self._head()
        if head is not None and head[0] in (Cue.FIRINGS, Cue.ANSWER):
            head = head[0], self._place if head[0] == Cue.ANSWER else 0
        for turn, awaited in self._waiting.items():
            if self.is_lost or head in (None, awaited):
                del self._waiting[turn]
                turn.set_result(None)
                return True
        return False

    def act(self, actions: Actions) -> bool:
        while (head := self._head()) is not None and self.is_lost and head[0] not in actions:
            self._place += 1
        place = self._place
        if head is None or head[0] not in actions or not actions[head[0]](head[1]):
            return False
        self._place = max(self._place, place + 1)
        return True
