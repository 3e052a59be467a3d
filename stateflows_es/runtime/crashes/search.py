"""One partition's part in the search.

A new process that finds work pending journals which. If the next finds some of the same, it watches until that is done.
A watched process that ends by its own doing leaves a note, whose suspect the next owner journals and then fails.
"""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from hashlib import sha256
from pathlib import Path

from stateflows_es.model.envelope import Envelope
from stateflows_es.model.errors import Imposed
from stateflows_es.runtime.crashes import witness
from stateflows_es.runtime.crashes.note import findings_in
from stateflows_es.runtime.crashes.witness import SUSPECT
from stateflows_es.runtime.ledger import Ledger
from stateflows_es.settings import Settings
from stateflows_es.wire.avro import Schema

logger = logging.getLogger("stateflows")

TABLE = "takeovers/"

_TAKEOVERS = Schema("Takeovers")
# For a verdict that no turn spends. A joined call's must outlast the attempts of a root that has died with it.
_PATIENCE_MS = 10_000

_SEARCH: ContextVar["Search | None"] = ContextVar("search", default=None)
# A partition that this process has held before has not cost it its life.
_held: set[str] = set()


class Lethal(Imposed):
    """An event's own code has ended a worker's process."""

    def __init__(self, cause: str, spend: Callable[[], None]) -> None:
        super().__init__(f"it ended the worker's process, and was not run again: {cause}")
        self.spend = spend
        """Call in the commit that journals the failure. A redrive or a resume then runs the event for real."""


class Search:
    def __init__(self, settings: Settings, journal_id: str, number: int, key: str, ledger: Ledger) -> None:
        self._settings = settings
        self._number = number
        self._scope = _scope_of(journal_id, number)
        self.record = TABLE + key
        self._ledger = ledger
        stored = ledger.get(self.record)
        fields = _TAKEOVERS.decode(stored) if stored else {"pending": [], "verdicts": {}}
        self._pending: list[str] = fields["pending"]
        self._verdicts: dict[str, str] = fields["verdicts"]
        self._lanes: list[Callable[[], bool]] = []
        self._notes: list[Path] = []
        self._began = 0
        self.is_watching = False

    def begin(self, lanes: dict[str, Callable[[], bool]], now: int, *, has_cache: bool) -> None:
        """What it adds to the batch must be committed before any handler runs."""
        is_new, earlier = self._scope not in _held, self._pending
        _held.add(self._scope)
        stuck = [lanes[name] for name in earlier if name in lanes] if is_new else []
        # A state directory that has no cache of the partition may be wiped at every start.
        lasting, temporary = self._settings.state_dir, Path(tempfile.gettempdir()) if earlier else None
        for directory in (lasting, temporary) if temporary else ():
            for suspect, cause, path in findings_in(directory, now / 1000):
                if suspect.startswith(self._scope):
                    self._verdicts[suspect] = cause
                    self._notes.append(path)
        if is_new and lanes:
            self._pending = sorted(lanes)
        self._save()
        if stuck or self._verdicts:
            self._lanes, self._began = stuck or list(lanes.values()), now
            self._watch(lasting if has_cache or temporary is None else temporary)

    @contextmanager
    def running(self) -> Iterator[None]:
        """For once `begin` is committed. The partition's tasks must be made inside it."""
        for path in self._notes:
            with suppress(OSError):
                path.unlink()
        token = _SEARCH.set(self)
        try:
            yield
        finally:
            _SEARCH.reset(token)

    def review(self, now: int) -> None:
        waited = now - self._began
        is_open = any(is_pending() for is_pending in self._lanes) or (self._verdicts and waited < _PATIENCE_MS)
        if not is_open or waited > 2000 * self._settings.turn_timeout + _PATIENCE_MS:
            logger.info("partition %d is no longer watched", self._number)
            self._verdicts.clear()
            self._save()
            self.end()

    def end(self) -> None:
        self.is_watching = False
        witness.stop(self)

    def judge(self, what: str) -> tuple[str, Lethal | None]:
        suspect = self._scope + sha256(what.encode()).hexdigest()[:24]
        if (cause := self._verdicts.get(suspect)) is None:
            return suspect, None
        return suspect, Lethal(cause, partial(self._spend, suspect))

    def _watch(self, directory: Path) -> None:
        self.is_watching = True
        try:
            witness.start(self, directory)
        except OSError as error:
            witness.watchers.add(self)  # Verdicts still apply.
            logger.error(
                "partition %d cannot be watched: no note can be kept in %s: %s", self._number, directory, error
            )
            return
        logger.warning(
            "partition %d %s. Handlers run slower for a moment, and are watched: an event that ends this process "
            "is dead-lettered by the next one that finds its note in %s",
            self._number,
            "has an event that ended an earlier worker" if self._verdicts else "has not moved since its last takeover",
            directory,
        )

    def _spend(self, suspect: str) -> None:
        self._verdicts.pop(suspect, None)
        self._save()

    def _save(self) -> None:
        old = self._ledger.get(self.record)
        if old or self._pending:
            new = _TAKEOVERS.encode({"pending": self._pending, "verdicts": self._verdicts})
            if new != old:
                self._ledger.upkeep([(self.record, old, new)])


def note_handed_over(journal_id: str, number: int) -> None:
    """Its last owner lives. In a rolling restart a call can outlast two takeovers, and a watch would slow all down."""
    _held.add(_scope_of(journal_id, number))


def _scope_of(journal_id: str, number: int) -> str:
    return f"{journal_id}:{number}:"


@contextmanager
def trial(what: str) -> Iterator[Lethal | None]:
    """For while there are `witness.watchers`. What starts inside is the suspect's, unless that has its verdict."""
    suspect, verdict = _judge(what)
    token = SUSPECT.set(suspect)
    try:
        yield verdict
    finally:
        SUSPECT.reset(token)


def accuse_task(what: str) -> None:
    """The same for all that the running task does until it is called again. Raises the verdict."""
    suspect, verdict = _judge(what)
    SUSPECT.set(suspect)
    if verdict is not None:
        raise verdict


def _judge(what: str) -> tuple[str, Lethal | None]:
    return search.judge(what) if (search := _SEARCH.get()) else ("", None)


def name_of(envelope: Envelope) -> str:
    """A copy with the same id is another suspect."""
    return f"{envelope.identity!r} {envelope.type} {envelope.arrival.offset}"
