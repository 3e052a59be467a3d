"""What chance decided in a turn: the clock's readings, and the order in which its concurrent parts went on."""

from collections.abc import Awaitable
from enum import IntEnum
from zlib import crc32

from msgspec import Struct

from stateflows_es.model.envelope import Envelope


class Cue(IntEnum):
    """The numbers are stored."""

    FIRINGS = 0
    """So many firings left the queue in a row."""
    STEP = 1
    """The firing of that number went on after a wait of its own."""
    ANSWER = 2
    INTERRUPT = 3
    """An immediate `Finalize` came, after so many polls."""
    # The rest are a stream's.
    STRETCH = 4
    """It began from the stored instance."""
    FEED = 5
    """The batch of that fingerprint began."""
    EVENT = 6
    """The regular event of that fingerprint began."""
    DELIVERY = 7
    HAND_OVER = 8
    END_OF_EVENT = 9
    """So many milliseconds after the stretch began."""
    PAUSE = 10
    RESUME = 11
    WITHIN_STREAM = 12
    """The only cue of a regular event on a live stream. The checkpoint that follows has its tape."""
    IMPOSED = 13
    """A deadline or a limit cut in, which no replay can repeat."""


class Tape(Struct, eq=False):
    """Replay gives a turn one that plays these back."""

    cues: list[int] = []
    """Pairs of a `Cue` and its number."""
    readings: list[int] = []
    """Pairs of a time and how often in a row it was read."""
    ended: int = 0
    """When the turn's occurrence was spent, from which the next one counts."""

    def read(self, time: int) -> int:
        readings = self.readings
        if readings and readings[-2] == time:
            readings[-1] += 1
        else:
            readings += time, 1
        return time

    def note(self, cue: Cue, number: int = 0) -> int:
        """Gives its place."""
        self.cues += cue, number
        return len(self.cues) // 2 - 1

    def reach(self, cue: Cue, number: int = 0) -> Awaitable[None] | None:
        """Like `note`, where a replay may have to wait."""
        self.note(cue, number)
        return None

    def outline(self) -> "Tape":
        """For one that is too long to keep: what tells a stream's records apart, and which batches it has had."""
        pairs = zip(self.cues[::2], self.cues[1::2], strict=True)
        return Tape([part for pair in pairs if pair[0] in (Cue.STRETCH, Cue.FEED) for part in pair], [], self.ended)

    def take_firing(self) -> bool:
        """Only a replay ever says no."""
        cues = self.cues
        if cues and not cues[-2]:
            cues[-1] += 1
        else:
            cues += 0, 1
        return True


def fingerprint(event: Envelope) -> int:
    """Enough to tell it from the others that its stream has waiting."""
    return crc32(event.identity)
