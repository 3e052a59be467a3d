"""An instance's turns follow each other with no gap, and each begins in the state that the one before it left."""

from msgspec import json

from stateflows_es.wire.records import home_of
from tests.trials.checkers.evidence import Violation
from tests.trials.checkers.turns import CHECKPOINT, MIGRATE, TIMER
from tests.trials.workload.bank import OPENING_CENTS
from tests.trials.workload.chain import next_head
from tests.trials.workload.ledger import PAGES

_BLANK = {"head": "", "salt": "", "links": 0, "pages": ["0" * 16] * PAGES, "promises": 0, "cents": OPENING_CENTS}


def check(history):
    for key, turns in history.turns.items():
        home = home_of(key.encode(), history.evidence.partitions)
        previous = 0
        for turn in turns:
            if turn.partition != home:
                yield Violation("misplaced", f"{turn} is in the journal of partition {turn.partition}, not {home}")
            if turn.revision != previous + 1 or turn.after.revision != turn.revision:
                yield Violation("revision", f"{turn} follows {previous}, and stores {turn.after.revision}")
            elif turn.type != CHECKPOINT and (wrong := _wrong_fields(turn)):
                yield Violation("forked", f"{turn} does not follow from the turn before it, in its {', '.join(wrong)}")
            previous = turn.revision


def is_link(turn):
    return turn.is_consumed and (bool(turn.tag) or turn.type == TIMER)


def _fields(data):
    return _BLANK | data | ({"pages": data["leaves"]} if "leaves" in data else {})


def _wrong_fields(turn):
    starts_afresh = (turn.type, turn.status) in {("Reset", "Consumed"), ("Initialize", "Initialized")}
    expected, found = _fields({} if starts_afresh else turn.before.data), _fields(turn.after.data)
    if is_link(turn):
        _add_link(expected, turn, json.decode(turn.answers[0]["value"]) if turn.type == "Ponder" else found["salt"])
    wrong = [name for name in _BLANK if expected[name] != found[name]]
    if is_link(turn) and turn.type not in (TIMER, "Linked") and turn.response != expected["head"]:
        wrong.append("response")
    if turn.before.version and turn.after.version != turn.before.version and turn.type not in (MIGRATE, "Reset"):
        wrong.append("version")
    return wrong


def _add_link(fields, turn, salt):
    fields.update(head=next_head(fields["head"], turn.tag, salt), salt=salt, links=fields["links"] + 1)
    fields["cents"] += {"Levy": -1, "Endow": 1}.get(turn.type, 0) * turn.data.get("cents", 0)
    fields["promises"] += {"Promise": 1, "Chime": -1}.get(turn.type, 0)
    if turn.behavior == "Ledger":
        fields["pages"] = [*fields["pages"]]
        fields["pages"][fields["links"] % PAGES] = fields["head"]
