"""The first pending work in each of a partition's lanes. If two takeovers find the same, that lane has not moved."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from hashlib import sha256
from itertools import islice, takewhile

from stateflows_es.runtime import instances
from stateflows_es.runtime.ledger import Ledger
from stateflows_es.runtime.mailboxes import TABLE as PARKED
from stateflows_es.runtime.mailboxes import Mailboxes
from stateflows_es.runtime.notifications.inboxes import TABLE as INBOXES
from stateflows_es.runtime.progress import Input
from stateflows_es.runtime.streams.backlog import TABLE as BACKLOGS
from stateflows_es.runtime.streams.streams import Streams
from stateflows_es.runtime.waits import Waits

Lanes = dict[str, Callable[[], bool]]
"""By the digest of each piece of work, whether it is still pending."""

# Of each kind. The others come to the front as these move.
_MOST = 16
_MOST_LOOKED_AT = 1000


class Pending:
    def __init__(self, ledger: Ledger, due_times: str, mailboxes: Mailboxes, streams: Streams, waits: Waits) -> None:
        self._waits = waits
        self._cache = ledger.cache
        self._due_times = due_times
        self._mailboxes = mailboxes
        self._streams = streams

    def lanes(self, ends: Mapping[Input, int], now: int) -> Lanes:
        lanes: Lanes = {}
        for source, end in ends.items():
            if (first := source.first_unfinished) < end:
                lanes[_digest(f"{source.origin}@{first}")] = partial(_is_unfinished, source, first)
        for records in self._overdue(now), self._deliveries(), self._parked(), self._streamed():
            for key, name, value in islice((each for each in records if self._may_run(each[0])), _MOST):
                lanes[_digest(name, value)] = partial(self._is_pending, key, name, value)
        return lanes

    def _overdue(self, now: int) -> Iterator[tuple[str, str, bytes]]:
        entries = islice(self._cache.scan(self._due_times), _MOST_LOOKED_AT)
        for name, value in takewhile(lambda entry: int(entry[0].split("/")[1]) <= now, entries):
            yield _key_in(name.split("/", 2)[2]), name, value

    def _deliveries(self) -> Iterator[tuple[str, str, bytes]]:
        return ((_key_in(name), name, value) for name, value in islice(self._cache.scan(INBOXES), _MOST_LOOKED_AT))

    def _parked(self) -> Iterator[tuple[str, str, bytes]]:
        for key in self._mailboxes.ready:
            yield from self._first(key, f"{PARKED}{key}/")

    def _streamed(self) -> Iterator[tuple[str, str, bytes]]:
        for key in self._streams.by_key:
            yield from [*self._first(key, f"{BACKLOGS}{key}/")] or self._first(key, instances.TABLE + key)

    def _first(self, key: str, prefix: str) -> Iterator[tuple[str, str, bytes]]:
        return ((key, name, value) for name, value in islice(self._cache.scan(prefix), 1))

    def _may_run(self, key: str) -> bool:
        if stream := self._streams.by_key.get(key):
            return not (stream.is_resting or stream.waits_for == "another worker")
        mailboxes = self._mailboxes
        if key in mailboxes.waiting and self._waits.foreseen_lack(mailboxes.head(key)):
            return False
        return key not in mailboxes.by_key or key in mailboxes.busy

    def _is_pending(self, key: str, name: str, value: bytes) -> bool:
        return self._cache.get(name) == value and self._may_run(key)


def _is_unfinished(source: Input, offset: int) -> bool:
    return source.first_unfinished <= offset


def _key_in(name: str) -> str:
    return "/".join(name.partition("|")[0].split("/")[1:5])


def _digest(name: str, value: bytes = b"") -> str:
    return sha256(name.encode() + value).hexdigest()[:16]
