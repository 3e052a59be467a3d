"""The unjoined calls made for the events at the heads of mailboxes. Their receipts must last until those have ended."""

from collections import defaultdict

from msgspec.structs import replace

from stateflows_es.model.calls import Party
from stateflows_es.model.envelope import CALLS_ENDED, Origin
from stateflows_es.model.topics import Topic
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.runtime.ports import Clock
from stateflows_es.runtime.post import Post
from stateflows_es.wire import control
from stateflows_es.wire.control import OpenCall
from stateflows_es.wire.incoming import own_event

TABLE = "calling/"
MAY_RETURN = b'{"may_return":true}'

_IDS_PER_EVENT = 1000


def topic_for(is_ordered: bool) -> Topic:
    """On `internal` a call stays behind what its caller has sent before."""
    return Topic.INTERNAL if is_ordered else Topic.CONTROL


class OpenCalls:
    def __init__(self, ledger: Ledger, post: Post, origin: Origin, clock: Clock) -> None:
        self._ledger = ledger
        self._post = post
        self._origin = origin
        self._clock = clock
        self.by_key: dict[str, dict[str, OpenCall]] = {}
        for name, value in ledger.cache.scan(TABLE):
            key, _, call_id = name.removeprefix(TABLE).rpartition("/")
            self.by_key.setdefault(key, {})[call_id] = control.decode(OpenCall, value)

    def open(self, key: str, call_id: str, target: Party, is_ordered: bool) -> OpenCall:
        """Gives the first one, if the event has made this call before."""
        calls = self.by_key.setdefault(key, {})
        if call_id not in calls:
            calls[call_id] = OpenCall(target, is_ordered, 0)
            self._ledger.upkeep([(_name(key, call_id), None, control.encode(calls[call_id]))])
        return calls[call_id]

    def note_failure(self, key: str) -> None:
        """When the event runs again, so do those of its calls that failed."""
        calls = self.by_key[key]
        for call_id, call in calls.items():
            calls[call_id] = replace(call, round=call.round + 1)
            self._ledger.upkeep([(_name(key, call_id), control.encode(call), control.encode(calls[call_id]))])

    def end(self, key: str, *, may_return: bool) -> None:
        """Tells the callees by an event, which waits in their mailboxes behind any of the calls that still do.

        An event that was given up may return, by a redrive or because its own caller is retried.
        """
        data = MAY_RETURN if may_return else b"{}"
        groups: defaultdict[tuple[Party, bool], list[str]] = defaultdict(list)
        for call_id, call in self.by_key.pop(key).items():
            groups[call.target, call.is_ordered].append(call_id)
        for (target, is_ordered), all_ids in groups.items():
            for start in range(0, len(all_ids), _IDS_PER_EVENT):
                ids = all_ids[start : start + _IDS_PER_EVENT]
                self._ledger.upkeep([self._removal(key, call_id) for call_id in ids])
                attributes, marks = {"id": ids[0], "source": key}, {CALLS_ENDED: " ".join(ids)}
                event = own_event(self._origin, target.key, "CallsEnded", data, attributes, self._clock(), marks)
                self._post.send(event, target.app, topic_for(is_ordered))

    def _removal(self, key: str, call_id: str) -> Write:
        return _name(key, call_id), self._ledger.get(_name(key, call_id)), None


def _name(key: str, call_id: str) -> str:
    return f"{TABLE}{key}/{call_id}"
