"""The evidence, decoded and indexed once for all the checkers."""

import re
from collections import defaultdict
from typing import NamedTuple

from msgspec import DecodeError, json

from stateflows_es.model.topics import Topic
from stateflows_es.wire.delta import WrongBase, apply_patch
from stateflows_es.wire.journal import REFUSAL, TURN, changes_in
from stateflows_es.wire.turn_reader import decode_turn
from tests.trials.checkers.evidence import Violation
from tests.trials.checkers.turns import CHECKPOINT, State, Turn

_ATTEMPT = re.compile(rb'"attempt":"(\d+)"')


class Input(NamedTuple):
    """A committed record on `events`."""

    position: tuple
    record: object
    key: str
    envelope: dict
    """Empty if it is malformed."""
    attempt: int | None

    def __str__(self):
        return f"the record {self.position} of events, for {self.key}: {self.record.value[:150].decode()}"


class Output(NamedTuple):
    key: str
    headers: dict
    value: bytes | None


class History:
    def __init__(self, evidence):
        self.evidence, self.told = evidence, evidence.told
        self.damage = []
        self.turns = defaultdict(list)
        """By instance, in order."""
        self.runs = defaultdict(list)
        """The turns of each event: by its position or, if it has none, by instance, sender and id."""
        self.refusals = defaultdict(list)
        self.changes, self.stored = [], []
        """For each partition: every change with its offset; and the records at the end."""
        for partition, journal in enumerate(evidence.records[Topic.JOURNAL]):
            self._replay(partition, journal)
        self.inputs = {
            (partition, record.offset): _input((partition, record.offset), record)
            for partition, records in enumerate(evidence.records[Topic.EVENTS])
            for record in records
        }
        self.replies = defaultdict(list)
        for reply in self.outputs(Topic.REPLIES):
            partition, offset = reply.headers["ce_id"].split(":")[-2:]
            self.replies[int(partition), int(offset)].append(json.decode(reply.value))
        self.letters = self.outputs(Topic.DEAD_LETTERS)
        self.notifications = self.outputs(Topic.NOTIFICATIONS)
        self._states = {(key, turn.revision): turn.after for key, turns in self.turns.items() for turn in turns}

    def outputs(self, topic):
        return [
            Output(record.key.decode(), {name: text.decode() for name, text in record.headers}, record.value)
            for records in self.evidence.records[topic]
            for record in records
        ]

    def instances_of(self, behavior):
        return [(key, turns) for key, turns in self.turns.items() if turns[0].behavior == behavior]

    def turns_of(self, behavior):
        return [turn for _, turns in self.instances_of(behavior) for turn in turns]

    def state_at(self, key, revision):
        """None if no such turn has committed."""
        return self._states.get((key, revision)) if revision else State()

    def _replay(self, partition, journal):
        stored, log, states = {}, [], {}
        for record in journal:
            fields = decode_turn(record.value) if TURN.wrote(record.value) else None
            for change in fields["changes"] if fields else changes_in(record.value):
                name, old = change["record"], stored.get(change["record"])
                try:
                    new = changed(old, change)
                except WrongBase:
                    where = f"offset {record.offset} of journal {partition}"
                    self.damage.append(Violation("forked", f"{where} changes a {name} that the journal never had"))
                    new = change["value"] if change["operation"] == "Put" else old
                log.append((record.offset, change))
                stored[name] = new
            if fields:
                after = State.stored_as(stored.get(f"instance/{record.key.decode()}"))
                self._add(Turn(record, fields, states.get(record.key, State()), after), partition)
                states[record.key] = after
            elif REFUSAL.wrote(record.value):
                refusal = REFUSAL.decode(record.value)
                self.refusals[refusal["partition"], refusal["offset"]].append(refusal)
        self.changes.append(log)
        self.stored.append({name: value for name, value in stored.items() if value is not None})

    def _add(self, turn, partition):
        turn.partition = partition
        self.turns[turn.key].append(turn)
        name = turn.revision if turn.type == CHECKPOINT else turn.id
        self.runs[turn.position or (turn.key, turn.source, name)].append(turn)


def changed(old, change):
    """A stored record after a change, which must have been made from `old`."""
    if change["was"] != len(old or b""):
        raise WrongBase
    if change["operation"] == "Patch":
        return apply_patch(old or b"", change["value"])
    return change["value"] if change["operation"] == "Put" else None


def _input(position, record):
    try:
        envelope = json.decode(record.value)
    except DecodeError:
        envelope = {}
    number = _ATTEMPT.search(record.value)
    return Input(position, record, record.key.decode(), envelope, number and int(number[1]))
