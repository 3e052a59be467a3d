"""What the journal says of an instance, with its stored state before and after."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from stateflows_es.model.envelope import OWN_TOPIC, Arrival, Envelope, Origin
from stateflows_es.model.events import Checkpoint, wire_name
from stateflows_es.model.outcome import Instance
from stateflows_es.model.scheduling import Scheduled
from stateflows_es.model.tape import Cue
from stateflows_es.replay.rerun.revival import can_revive
from stateflows_es.wire.incoming import decode_event, own_event
from stateflows_es.wire.stored import decode_instance

CHECKPOINT = wire_name(Checkpoint)

_GENERATION_BYTES = 8 << 20
_OVERHEAD_BYTES = 400

Schedules = Mapping[str, Scheduled | None]
"""By id. None ends a schedule."""


class Amendment(Struct, gc=False):
    """Timers and schedules may change between turns, when an occurrence is given up."""

    key: str
    before: bytes | None
    after: bytes | None
    schedules: Schedules
    is_whole: bool = True
    """If not, the journal has lost what it rests on, and neither state is to be trusted."""


class Recorded(Struct, gc=False):
    """One turn."""

    key: str
    fields: dict[str, Any]
    """As in the schema Turn."""
    before: bytes | None
    after: bytes | None
    schedules: Schedules
    is_whole: bool = True
    value: bytes = b""
    """The journal record, unless it comes from a saved history."""

    @property
    def cues(self) -> list[int]:
        """Only their kinds."""
        return [] if self.fields["tape"] is None else self.fields["tape"]["cues"][::2]

    @property
    def is_imposed(self) -> bool:
        """It cannot be run as it was, so it is taken as recorded."""
        fields = self.fields
        if fields["imposed"] or (fields["tape"] and Cue.IMPOSED in self.cues):
            return True
        return not all(map(can_revive, fields["answers"])) if fields["answers"] else False

    @property
    def is_checkpoint(self) -> bool:
        """A large one has several records."""
        return bool(self.fields["type"] == CHECKPOINT and self.fields["topic"] == OWN_TOPIC)

    @property
    def ends_stretch(self) -> bool:
        return self.is_checkpoint and self.fields["tape"] is not None

    @property
    def is_streamed(self) -> bool:
        return self.is_checkpoint or (self.fields["tape"] is not None and self.cues == [Cue.WITHIN_STREAM])

    def envelope(self) -> Envelope:
        """The event as the turn had it, in a record of binary mode."""
        fields, key = self.fields, self.key
        origin = Origin(fields["topic"], fields["topic_id"], fields["partition"])
        name, data, time, attributes = fields["type"], fields["data"], fields["event_time"], fields["attributes"]
        if not attributes:
            arrival = Arrival(origin, fields["offset"], time, key.encode(), data, [("ce_type", name.encode())])
            return Envelope(arrival, key, name, data, time, attributes)
        # The journal has JSON, whatever the event came in.
        plain = {name: text for name, text in attributes.items() if name != "datacontenttype"}
        arrival = replace(own_event(origin, key, name, data, plain, time, fields["marks"]), offset=fields["offset"])
        return replace(decode_event(arrival), attributes=attributes)


def instance_in(value: bytes | None) -> Instance:
    return Instance() if value is None else decode_instance(value)


class Decoded:
    """The instances that were last used, each with its stored value. When the young are many, the old are dropped."""

    def __init__(self) -> None:
        self._young: dict[str, tuple[Instance, bytes]] = {}
        self._old: dict[str, tuple[Instance, bytes]] = {}
        self._bytes = 0

    def get(self, key: str, value: bytes | None) -> Instance:
        kept = self._young.get(key) or self._old.get(key)
        return kept[0] if kept and kept[1] == value else instance_in(value)

    def keep(self, key: str, instance: Instance, value: bytes) -> None:
        earlier, self._young[key] = self._young.get(key), (instance, value)
        self._bytes += 2 * len(value) + (_OVERHEAD_BYTES if earlier is None else -2 * len(earlier[1]))
        if self._bytes > _GENERATION_BYTES:
            self._old, self._young, self._bytes = self._young, {}, 0
