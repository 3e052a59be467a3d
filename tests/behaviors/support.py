"""Drives one instance through its pipeline, as a worker would, and builds machines that trace themselves."""

import json
import re

from pydantic import BaseModel

from stateflows_es import App, Event, StateMachine
from stateflows_es.model.envelope import Arrival, Envelope, Origin
from stateflows_es.model.outcome import Instance

START = 1_700_000_000_000
RECEIPT_MS = 60_000


class Go(Event): ...


class Back(Event): ...


class Stray(Event):
    """No machine has a transition for it."""


class Count(BaseModel):
    n: int = 0


def bump(ctx, *_):
    ctx.data.n += 1


def boom(*_):
    raise RuntimeError("boom")


def yes(*_):
    return True


def no(*_):
    return False


class Subject:
    """An instance of the first machine given. Any others are further versions of it."""

    def __init__(self, *versions, instance="1"):
        self.key = versions[0][instance].key
        self.stored = Instance()
        self.receipts = {}
        self.now = START
        self.offset = 0
        self.deploy(*versions)

    def deploy(self, *versions):
        self.pipeline = App("test", versions)._pipelines[versions[0]._class_key]

    async def run(self, event, data=b"{}", *, id=None, flags=(), ttl_ms=0, sent_at=None, attributes=None):
        """Takes an event, or a wire name and its JSON, and commits the outcome."""
        if isinstance(event, Event):
            event, data = event.__markers__.name, event.model_dump_json(by_alias=True).encode()
        self.offset += 1
        time = self.now if sent_at is None else sent_at
        arrival = Arrival(Origin("test.events", "topic", 0), self.offset, time, self.key.encode(), data, ())
        envelope = Envelope(arrival, self.key, event, data, time, attributes or {}, id, ttl_ms, frozenset(flags))
        outcome = await self.pipeline.run(self.stored, envelope, self.now, self.receipts.get(id), RECEIPT_MS)
        if outcome.instance is not None:
            self.stored = outcome.instance
        if outcome.receipt is not None:
            self.receipts[id] = outcome.receipt
        return outcome

    def send(self, *arguments, **keywords):
        """`run` for plain handlers, which must finish without an event loop."""
        try:
            self.run(*arguments, **keywords).send(None)
        except StopIteration as done:
            return done.value
        raise AssertionError("the turn suspended")

    def info(self):
        return json.loads(self.send("StateMachineInfoRequest").response)

    @property
    def states(self):
        return " ".join(self.stored.states)

    @property
    def data(self):
        return json.loads(self.stored.data)


class Sketch:
    """A machine from a line such as `Top*(Left* Done. | Right*) Away`, with each state as an attribute.

    `*` marks an initial state, `.` a final one, and `|` separates regions. The trace has `+S` for an entry,
    `-S` for an exit, `init:S` and `done:S` for hooks and `finalizer`.
    """

    def __init__(self, text, *, state_data=None, **options):
        self.machine = StateMachine("Sketch", **{"data": Count} | options)
        self.machine.on_finalize(self.note("finalizer"))
        self._trace = []
        holders, state = [(None, self.machine)], None
        for name, mark, sign in re.findall(r"(\w+)([*.]?)|([(|)])", text):
            if sign == "(":
                state.on_init(self.note(f"init:{state.name}"))
                state.on_finalize(self.note(f"done:{state.name}"))
                holders.append((state, state.region("first")))
            elif sign == "|":
                owner, previous = holders.pop()
                holders.append((owner, owner.region(f"after {previous.name}")))
            elif sign == ")":
                holders.pop()
            elif mark == ".":
                setattr(self, name, holders[-1][1].final(name))
            else:
                state = holders[-1][1].state(name, initial=mark == "*", data=state_data)
                state.on_entry(self.note(f"+{name}"))
                state.on_exit(self.note(f"-{name}"))
                setattr(self, name, state)

    def note(self, word, result=None):
        """A handler of any kind that adds a word to the trace."""

        def handler(*_):
            self._trace.append(word)
            return result

        return handler

    def trace(self):
        """What has run since the last call."""
        words, self._trace = self._trace, []
        return " ".join(words)

    def subject(self):
        return Subject(self.machine)

    def started(self):
        subject = self.subject()
        outcome = subject.send("Initialize")
        assert outcome.status == "Initialized", outcome.errors
        self.trace()
        return subject


def handling(event, handler, **options):
    """A started instance whose one state handles `event` in an internal transition."""
    chart = Sketch("A*", **options)
    chart.A.on(event, do=handler)
    return chart.started()


def published(outcome):
    return [(publication.type, json.loads(publication.data)) for publication in outcome.publications]


def cause(outcome):
    return "; ".join(map(str, outcome.errors))
