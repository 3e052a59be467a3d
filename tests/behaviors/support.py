"""Drives one instance through its pipeline, as a worker would, and builds machines that trace themselves."""

import json
import re

import pytest
from pydantic import BaseModel

from stateflows_es import App, DefinitionError, Event, StateMachine
from stateflows_es.behaviors.occurrences import spend
from stateflows_es.behaviors.port import ALONE
from stateflows_es.model.envelope import OWN_TOPIC, Arrival, Envelope, Origin
from stateflows_es.model.outcome import Instance
from stateflows_es.model.times import to_text
from stateflows_es.wire.incoming import decode_event, own_event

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


def finish(turn):
    try:
        turn.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("the turn suspended")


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
        headers = [("ce_type", event.encode())]
        arrival = Arrival(Origin("events", "topic", 0), self.offset, time, self.key.encode(), data, headers)
        envelope = Envelope(arrival, self.key, event, data, time, attributes or {}, id, ttl_ms, frozenset(flags))
        outcome = await self.pipeline.run(self.stored, envelope, self.now, self.receipts.get(id), RECEIPT_MS)
        if outcome.instance is not None:
            self.stored = outcome.instance
        if outcome.receipt is not None:
            self.receipts[id] = outcome.receipt
        return outcome

    def send(self, *arguments, **keywords):
        """`run` for plain handlers, which must finish without an event loop."""
        return finish(self.run(*arguments, **keywords))

    async def run_timer(self, timer=None):
        """Lets time pass until a timer, by default the earliest, and commits its turn."""
        timer = timer or min(self.stored.timers, key=lambda timer: (timer.due, timer.name))
        self.now = max(self.now, timer.due)
        data = json.dumps({"name": timer.name, "due": to_text(timer.due)}).encode()
        origin = Origin(OWN_TOPIC, "topic", 0)
        envelope = decode_event(own_event(origin, self.key, "stateflows.Timer", data, {"id": timer.id}, timer.due))
        outcome = await self.pipeline.run(self.stored, envelope, self.now, None, RECEIPT_MS)
        spend(envelope, outcome, self.pipeline.newest, self.now, ALONE)
        self.stored = outcome.instance or self.stored
        return outcome

    def fire(self, timer=None):
        return finish(self.run_timer(timer))

    @property
    def timers(self):
        """By name, the milliseconds that each has left."""
        return {timer.name: timer.due - self.now for timer in self.stored.timers}

    @property
    def deferred(self):
        return " ".join(deferred.envelope.type for deferred in self.stored.deferred)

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

    `*` marks an initial state, `.` a final one, `K:choice` a pseudostate (`H:shallow` is a history too), and `|`
    separates regions. The trace has `+S` for an entry, `-S` for an exit, `init:S` and `done:S` for hooks and
    `finalizer`.
    """

    def __init__(self, text, *, state_data=None, **options):
        self.machine = StateMachine("Sketch", **{"data": Count} | options)
        self.machine.on_finalize(self.note("finalizer"))
        self._trace = []
        holders, state = [(None, self.machine)], None
        for name, mark, sign in re.findall(r"(\w+)([*.]|:\w+|)|([(|)])", text):
            if sign == "(":
                state.on_init(self.note(f"init:{state.name}"))
                state.on_finalize(self.note(f"done:{state.name}"))
                holders.append((state, state.region("first")))
            elif sign == "|":
                owner, previous = holders.pop()
                holders.append((owner, owner.region(f"after {previous.name}")))
            elif sign == ")":
                holders.pop()
            elif mark == ":shallow":
                setattr(self, name, holders[-1][1].history(name, shallow=True))
            elif mark.startswith(":"):
                setattr(self, name, getattr(holders[-1][1], mark[1:])(name))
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


def mistakes(*behaviors, name="test"):
    with pytest.raises(DefinitionError) as caught:
        App(name, behaviors)
    return [line.strip() for line in str(caught.value).splitlines()[1:]]
