"""What a parser needs in order to be fuzzed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

FAILURES = Path(__file__).parent / "failures"
"""Has a directory for each target, with the inputs that failed it. The next run tries them first."""

Check = Callable[[bytes], bool]
"""Says whether the parser took the input. Any exception is a finding."""


@dataclass(frozen=True)
class Target:
    check: Check
    seeds: list[bytes]
    """Inputs that the parser takes."""

    @property
    def name(self) -> str:
        return self.check.__name__

    @property
    def failures(self) -> list[Path]:
        return sorted((FAILURES / self.name).glob("*"))


def target(seeds: Iterable[bytes | str]) -> Callable[[Check], Target]:
    return lambda check: Target(check, [seed.encode() if isinstance(seed, str) else seed for seed in seeds])


def text_of(data: bytes) -> str:
    """As a command line or the environment gives it, so it may hold surrogates."""
    return data.decode(errors="surrogateescape")
