"""Keeps each dead letter open, with its event, in the commit that publishes it.

A redrive runs this copy and nothing that a command carries, so no outside record can gain an own event's powers by it.
"""

from contextlib import suppress
from itertools import count

from stateflows_es.model.envelope import Arrival, Envelope
from stateflows_es.model.errors import UsageError
from stateflows_es.model.keys import DEFAULT_TENANT, canonical
from stateflows_es.model.outcome import Outcome, problem
from stateflows_es.model.statuses import Status
from stateflows_es.model.times import LATEST
from stateflows_es.model.topics import Layout, Topic, source_in
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.runtime.letters import obstacles
from stateflows_es.runtime.letters.commands import Redriving
from stateflows_es.runtime.letters.records import NO_RECEIPT, TALLIES, Letter, Tally, name_of
from stateflows_es.runtime.mailboxes import overtakes
from stateflows_es.runtime.receipts import Receipts
from stateflows_es.wire.incoming import Undecodable, decode_event
from stateflows_es.wire.records import home_of, size_of
from stateflows_es.wire.stored import encode_arrival

# The letters of no instance are filed under a key of this class, which leads commands to their partition.
UNADDRESSED = "Letters/Unaddressed"
# As long as the topic keeps them.
KEPT_MS = 30 * 86_400_000


class Letters:
    def __init__(self, layout: Layout, partition: int, ledger: Ledger, live: Instances, receipts: Receipts) -> None:
        self._layout = layout
        self._partition = partition
        self._ledger = ledger
        self._live = live
        self._receipts = receipts
        self.redriving: dict[str, Redriving] = {}
        keys = (f"{DEFAULT_TENANT}/{UNADDRESSED}/{number}" for number in count())
        self.unaddressed = next(filter(self._is_at_home, keys))

    def open(
        self, arrival: Arrival, outcome: Outcome, now: int, obstacle: str = "", *, is_outrun: bool = False
    ) -> int | None:
        """Gives its number, if it is an instance's. A command that fails loses nothing, and is not kept."""
        named, envelope = ("", None) if obstacle == obstacles.RAW_RECORD else _read(arrival)
        if envelope and overtakes(envelope):
            return None
        if size_of(arrival.key, arrival.value, arrival.headers) > self._layout.max_event_bytes:
            obstacle = obstacles.OVERSIZED
        obstacle = obstacle or (obstacles.obstacle_to(envelope, outcome) if envelope else obstacles.UNDECODABLE)
        is_addressed = named and obstacle != obstacles.ABROAD and self._is_at_home(named)
        key = named if is_addressed else self.unaddressed
        tally = self.tally_of(key) or Tally()
        letter = self._describe(arrival, named, envelope, outcome, now, obstacle)
        if not (is_outrun or outcome.status is Status.CANCELLED):  # What a cancelled turn has done may stand.
            letter.moves = self._live.get(key)[0].revision - tally.idle_turns
        redriving = self.redriving.get(key)
        if redriving and envelope and redriving.identity == envelope.identity:
            redriving.failure = outcome
            if first := self.find(key, redriving.number):
                self._renew(key, redriving.number, first, letter)
                return redriving.number
        self._add(key, tally, letter)
        return tally.next - 1 if is_addressed else None

    def find(self, key: str, number: int) -> Letter | None:
        value = self._ledger.get(name_of(key, number))
        return None if value is None else Letter.decode(value)

    def tally_of(self, key: str) -> Tally | None:
        value = self._ledger.get(TALLIES + key)
        return None if value is None else Tally.decode(value)

    def first_to_run(self, key: str, tally: Tally, now: int) -> int:
        """The number of the earliest open letter that can be redriven."""
        first = tally.first
        while tally.first < tally.next and (not (it := self.find(key, tally.first)) or it.obstacle_at(now)):
            tally.first += 1
        if tally.first != first:
            self._ledger.upkeep([self._write(TALLIES + key, tally.encode())])
        return tally.first

    def note_idle_turns(self, key: str, since_revision: int) -> None:
        """For turns that do not move the instance on, as far as its letters go."""
        if (tally := self.tally_of(key)) and (turns := self._live.get(key)[0].revision - since_revision) > 0:
            tally.idle_turns += turns
            self._ledger.upkeep([self._write(TALLIES + key, tally.encode())])

    def note_deletion(self, key: str, last_revision: int) -> None:
        """Its revisions start again. Its count of moves must not, or it would come back to that of an old letter."""
        if tally := self.tally_of(key):
            tally.idle_turns -= last_revision
            self._ledger.upkeep([self._write(TALLIES + key, tally.encode())])

    def writes_to_close(self, key: str, number: int) -> list[Write]:
        if (letter := self.find(key, number)) is None:
            return []
        name = name_of(key, number)
        return [self._write(name, None), *self._receipts.cancel_expiry(name, letter.kept_until)]

    def _add(self, key: str, tally: Tally, letter: Letter) -> None:
        name, receipts = name_of(key, tally.next), self._receipts
        writes = [self._write(name, letter.encode()), receipts.expire_at(name, letter.kept_until)]
        # The tally outlasts its letters, so that a command which comes twice cannot meet another of the same number.
        if letter.kept_until > tally.kept_until:
            writes += receipts.cancel_expiry(TALLIES + key, tally.kept_until)
            writes.append(receipts.expire_at(TALLIES + key, letter.kept_until))
            tally.kept_until = letter.kept_until
        tally.next += 1
        self._ledger.upkeep([*writes, self._write(TALLIES + key, tally.encode())])

    def _renew(self, key: str, number: int, first: Letter, again: Letter) -> None:
        """One that has failed again keeps its place, and has a new cause."""
        first.status, first.error, first.version, first.receipt = (
            again.status,
            again.error,
            again.version,
            again.receipt,
        )
        first.obstacle, first.moves = again.obstacle, None if again.moves is None else first.moves
        self._ledger.upkeep([self._write(name_of(key, number), first.encode())])

    def _describe(
        self, arrival: Arrival, key: str, envelope: Envelope | None, outcome: Outcome, now: int, obstacle: str
    ) -> Letter:
        origin = arrival.origin
        topic = source_in(origin.topic) or Topic(origin.topic)
        return Letter(
            time=now,
            kept_until=self._receipts.end_of_bucket(now + KEPT_MS),
            status=outcome.status,
            error=problem("; ".join(map(str, outcome.errors))).message,
            version=outcome.version,
            key=key,
            type=envelope.type if envelope else "",
            event_id=envelope.event_id if envelope else "",
            origin=self._layout.describe((topic, origin.partition)),
            offset=arrival.offset,
            obstacle=obstacle,
            expires=min(envelope.time + envelope.ttl_ms, LATEST) if envelope and envelope.ttl_ms else 0,
            moves=None,
            receipt=self._own_receipt(envelope, outcome) if envelope else NO_RECEIPT,
            arrival=b"" if obstacle else encode_arrival(arrival),
        )

    def _own_receipt(self, envelope: Envelope, outcome: Outcome) -> int:
        """The revision in the receipt that this very event has left. Any other stands for a copy that has run."""
        receipt = self._receipts.find(envelope) if envelope.asks_for_receipt else None
        return receipt.revision if receipt and receipt == outcome.receipt else NO_RECEIPT

    def _write(self, name: str, value: bytes | None) -> Write:
        return name, self._ledger.get(name), value

    def _is_at_home(self, key: str) -> bool:
        return home_of(key.encode(), self._layout.partitions) == self._partition


def _read(arrival: Arrival) -> tuple[str, Envelope | None]:
    """The key and the event, as far as the record has them."""
    with suppress(Undecodable):
        return (envelope := decode_event(arrival)).key, envelope
    with suppress(UsageError, UnicodeDecodeError):
        return canonical((arrival.key or b"").decode()), None
    return "", None
