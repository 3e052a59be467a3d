"""The commonest records in and out: an event that has only a type and data, and a turn that has only moved a small
instance and published. Tests hold both to the general forms in `incoming`, `stored` and `journal`, byte for byte.
"""

from collections.abc import Sequence

import msgspec

from stateflows_es.model.envelope import Envelope, Origin
from stateflows_es.model.outcome import Instance, Outcome
from stateflows_es.model.statuses import INITIALIZED, Status
from stateflows_es.wire.delta import SMALL
from stateflows_es.wire.journal import PUT, TURN, encode_origin, encode_publications
from stateflows_es.wire.primitives import EMPTY, common_strings, long, string
from stateflows_es.wire.stored import INSTANCE, encode_stage

MAX_BYTES = 1024
"""For the key, the value and the instance as it was."""

_SIZES = tuple(map(long, range(2 * MAX_BYTES)))
_MAX_ROUTES = 1024
# No state data, history, deferred events, timers or entries.
_REST_OF_INSTANCE = 5 * EMPTY
# No sends, answers, response, errors or tape, and not imposed. Then one change.
_REST_OF_TURN = 6 * EMPTY + long(1)


class BareEvent(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    type: str
    data: msgspec.Raw = msgspec.Raw(b"{}")


decode_bare = msgspec.json.Decoder(BareEvent).decode


class BareTurns:
    """For the consumed events of one input."""

    def __init__(self, origin: Origin) -> None:
        self._origin = 2 * EMPTY + encode_origin(origin)
        self._routes: dict[tuple[object, ...], tuple[bytes, bytes, bytes]] = {}
        self._now = self._sent = -1
        self._head = self._source = b""

    def encode(
        self, envelope: Envelope, outcome: Outcome, after: Instance, now: int, name: bytes, was: int
    ) -> tuple[bytes, bytes] | None:
        """The journal record and the stored instance, unless that is large enough for a patch."""
        data, event = after.data, envelope.data
        if len(data) > SMALL:
            return None
        route = (envelope.type, after.version, after.states, *outcome.transitions)
        stage, what, way = self._routes.get(route) or self._learn(route, envelope.type, after, outcome.transitions)
        revision = _SIZES[after.revision] if after.revision < MAX_BYTES else long(after.revision)
        stored = b"".join((INSTANCE.header, revision, stage, _SIZES[len(data)], data, _REST_OF_INSTANCE))
        if len(stored) > SMALL:
            return None
        if now != self._now:
            self._now, self._head = now, TURN.header + long(now)
        if envelope.time != self._sent:
            self._sent, self._source = envelope.time, long(envelope.time) + self._origin
        published = encode_publications(outcome.publications) if outcome.publications else EMPTY
        turn = (
            self._head, revision, what, _SIZES[len(event)], event,
            self._source, long(envelope.arrival.offset), way, published, _REST_OF_TURN,
            _SIZES[len(name)], name, PUT, _SIZES[len(stored)], stored, _SIZES[was], EMPTY,
        )  # fmt: skip
        return b"".join(turn), stored

    def _learn(
        self, route: tuple[object, ...], type_name: str, after: Instance, transitions: Sequence[str]
    ) -> tuple[bytes, bytes, bytes]:
        if len(self._routes) >= _MAX_ROUTES:
            self._routes.clear()
        parts = self._routes[route] = (
            encode_stage(INITIALIZED, after.version, after.states),
            long(after.version) + string(Status.CONSUMED) + string(type_name),
            common_strings(*transitions) + common_strings(*after.states),
        )
        return parts
