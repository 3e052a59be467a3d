"""A journaled turn, with the state before and after it."""

from typing import NamedTuple

from msgspec import json

from stateflows_es.wire.stored import decode_instance

CHECKPOINT, TIMER, MIGRATE = "stateflows.Checkpoint", "stateflows.Timer", "stateflows.Migrate"


class State(NamedTuple):
    revision: int = 0
    lifecycle: str = "NotInitialized"
    version: int = 0
    states: tuple = ()
    data: dict = {}  # noqa: RUF012

    @classmethod
    def stored_as(cls, value):
        if value is None:
            return cls()
        instance = decode_instance(value)
        data = json.decode(instance.data) or {}
        return cls(instance.revision, instance.lifecycle.value, instance.version, instance.states, data)


class Turn:
    def __init__(self, record, fields, before, after):
        self.key = record.key.decode()
        self.behavior = behavior_of(self.key)
        self.before, self.after = before, after
        self.time, self.event_time, self.committed_at = fields["time"], fields["event_time"], record.timestamp
        self.revision, self.status, self.type = fields["revision"], fields["status"], fields["type"]
        self.attributes, self.marks, self.answers = fields["attributes"], fields["marks"], fields["answers"]
        self.data = json.decode(fields["data"])
        self.tag = self.data.get("tag", "")
        self.id, self.source = self.attributes.get("id"), self.attributes.get("source")
        self.position = (fields["partition"], fields["offset"]) if fields["topic"] == "events" else None
        """Of its record on `events`. An event that a turn has made has none."""
        self.response = json.decode(fields["response"] or b"null")
        self.error = "; ".join(fields["errors"])
        self.published = [(item["type"], json.decode(item["data"])) for item in fields["published"]]
        self.sent = fields["sent"]
        self.is_consumed = self.status == "Consumed"

    def __str__(self):
        name = self.tag or self.id or self.position
        return f"{self.type} {name} of {self.key}, {self.status} at revision {self.revision}"

    def publications(self, type_name):
        return [data for name, data in self.published if name == type_name]


def behavior_of(key):
    return key.split("/")[2]
