"""The stored records of open dead letters: one for each, and a tally for each instance that has had any."""

from typing import Self

from msgspec import Struct
from msgspec.structs import asdict

from stateflows_es.runtime.letters.obstacles import EXPIRED
from stateflows_es.wire.avro import Schema

TABLE, TALLIES = "letter/", "letters/"
NO_RECEIPT = -1

_LETTER, _TALLY = Schema("Letter"), Schema("Tally")


class Tally(Struct):
    next: int = 0
    first: int = 0
    idle_turns: int = 0
    kept_until: int = 0

    @classmethod
    def decode(cls, value: bytes) -> Self:
        return cls(**_TALLY.decode(value))

    def encode(self) -> bytes:
        return _TALLY.encode(asdict(self))


class Letter(Struct, kw_only=True):
    time: int
    kept_until: int
    status: str
    error: str
    version: int
    key: str
    type: str
    event_id: str
    origin: str
    offset: int
    obstacle: str
    expires: int
    moves: int | None
    receipt: int
    arrival: bytes

    @classmethod
    def decode(cls, value: bytes) -> Self:
        return cls(**_LETTER.decode(value))

    def encode(self) -> bytes:
        return _LETTER.encode(asdict(self))

    def obstacle_at(self, now: int) -> str:
        return self.obstacle or (EXPIRED if 0 < self.expires <= now else "")

    def is_outrun(self, revision: int, tally: Tally) -> bool:
        """Whether its instance has moved on."""
        return self.moves != revision - tally.idle_turns


def name_of(key: str, number: int) -> str:
    return f"{TABLE}{key}/{number:015d}"
