"""Awaited calls and joined transactions, as partitions tell each other of them."""

from msgspec import Struct
from msgspec.structs import replace

from stateflows_es.model.errors import Imposed


class Aborted(Imposed):
    """A joined transaction did not commit, and nothing of it stands."""


class Party(Struct, frozen=True, gc=False):
    """An instance in any app."""

    app: str
    key: str


class Attempt(Struct, frozen=True, gc=False):
    """One run of a joined transaction. A root that runs again makes a new one."""

    id: str
    root: Party
    age: tuple[int, str]
    """The root event's time, and a tie-breaker. The least is the oldest."""
    deadline: int
    timeout_ms: int

    def renewed(self, now: int) -> "Attempt":
        return replace(self, deadline=now + self.timeout_ms)


class Stamp(Struct, frozen=True, gc=False):
    """Ties an answer to its call."""

    id: str
    round: str
    """Changes when the caller is retried, but not when it runs again after a crash."""
    digest: str
    """Of the payload."""


class Call(Struct, frozen=True, gc=False):
    stamp: Stamp
    chain: tuple[Party, ...]
    """The instances whose turns wait for it, with its caller last."""
    attempt: Attempt | None = None
    """The one that it joins."""
    holding: tuple[str, ...] = ()
    """The attempts that cannot end before it has."""
    is_tracked: bool = True
    """Whether its caller will say when the receipt may go."""


class CallAnswer(Struct, frozen=True):
    stamp: Stamp
    reply: bytes
    refused: bool = False
    """The call could not be made at all."""
    participants: tuple[Party, ...] = ()
    """Those that the callee has joined in its turn."""


class Decision(Struct, frozen=True):
    attempt: str
    commit: bool


class Inquiry(Struct, frozen=True):
    """Asks a root whether an attempt is still running. It answers only if not, with an abort."""

    attempt: str
    asker: Party
    wound: bool
    """The attempt is to abort, and its event to run again."""
    queued: bool = False
    """Its call is sure of its turn, but needs more time."""


class Probe(Struct, frozen=True):
    """Follows who waits for whom, to find a cycle."""

    id: str
    path: tuple[Party, ...]
    call: Stamp | None
    """The unjoined call that the last of the path waits for, if that is how the probe came."""
    attempt: str | None
    """Otherwise, the attempt whose joined call or decision it waits for.

    With both, the call is a joined one, and all of the path are participants of that attempt.
    """


Message = CallAnswer | Decision | Inquiry | Probe


def cycle_of(path: tuple[Party, ...]) -> str:
    """`path` begins with the instance that its last one waits for."""
    in_one_app = len({party.app for party in path}) == 1
    names = (party.key if in_one_app else f"{party.key} in {party.app}" for party in (*path, path[0]))
    return f"a call cycle: {' -> '.join(names)}"


def locked_cycle(key: str, advice: str) -> str:
    return f"a call cycle: {key} is locked by the transaction that waits for this call; {advice}"
