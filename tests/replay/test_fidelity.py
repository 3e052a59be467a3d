"""An answer comes back exactly or its turn is not run, and only a set's order or a new default is excused."""

import json
import os
import re
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any
from urllib.error import HTTPError
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    BaseModel,
    Field,
    RootModel,
    SecretStr,
    ValidationError,
    computed_field,
    field_serializer,
    field_validator,
)

from stateflows_es import Action, Activity, App, Event, StateMachine, Target
from stateflows_es.model.shapes import INEXACT, digest_of, json_of, shape_of
from stateflows_es.model.tokens import TokensInput
from stateflows_es.replay import replay_saved
from stateflows_es.replay.rerun.revival import can_revive
from stateflows_es.replay.review import Tally
from stateflows_es.testing import TestHost
from tests.replay.support import DAY, START, changes, differences, export, history, rebuilt, save


class Go(Event, name="fidelity.Go"):
    to: str = ""


class Idle(Event, name="fidelity.Idle"): ...


class Route(Event, name="fidelity.Route"):
    stops: tuple[int, ...] = ()
    marks: frozenset[int] = frozenset()


class Seen(BaseModel):
    text: str = ""


class Cents(BaseModel):
    cents: int = Field(alias="euros")

    @field_validator("cents")
    @classmethod
    def convert(cls, euros):
        return euros * 100


class Loose(BaseModel, extra="allow"):
    parts: dict[str, Any] = {}
    raw: bytes = b"text"


class Computed(BaseModel, extra="forbid"):
    n: int = 1

    @computed_field
    def twice(self) -> int:
        return 2 * self.n


class Wider(Seen):
    more: int = 1


class Holder(BaseModel):
    seen: Seen


class Login(BaseModel):
    token: SecretStr


class Excluding(BaseModel):
    token: str = Field(exclude=True)


class Masking(BaseModel):
    token: str

    @field_serializer("token")
    def mask(self, token):
        return "***"


class Private(BaseModel):
    _n: int = 1


@dataclass(frozen=True, slots=True)
class Priced:
    price: Any


class Rejected(Exception):
    response = None

    def __init__(self, **attributes):
        super().__init__("rejected")
        vars(self).update(attributes)


Pair = namedtuple("Pair", "left right")
JOB, OTHER = Action("Job")["1"], Action("Other")["1"]
HALF = Decimal("0.50")


def app_with(body, data=Seen):
    job, other = Action("Job", data=data), Action("Other", stateless=True)

    @job.run
    async def run(ctx, event: Go | Idle | Route):
        if isinstance(event, Go) and (work := body(ctx, event)):
            await work

    other.run(lambda ctx, event: None)
    return App("jobs", [job, other])


async def ran(app, target=JOB, events=None):
    async with TestHost(app, now=START) as host:
        for event in events or (Go(to="ann@example.com"), Idle()):
            await host.client[target].send(event)
        await host.settle()
    return host


def noting(value, use=repr):
    def work():
        if isinstance(value, Exception):
            raise value
        return value

    async def body(ctx, event):
        try:
            answer = await ctx.run(work)
        except Exception as error:
            answer = error
        ctx.data.text = str(use(answer))

    return app_with(body)


@pytest.mark.parametrize(
    "value",
    [
        Cents(euros=2),
        Loose(parts={"half": HALF, "pair": (1, 2)}, other=HALF),
        Computed(),
        RootModel[list[Decimal]]([HALF]),
        Priced(HALF),
        defaultdict(Decimal, a=HALF),
        OrderedDict(b=HALF, a=1),
        Counter("aab"),
        Pair(HALF, 1),
        [namedtuple("Row", "a")(HALF)],
        [HALF, None, 1] * 5,
        datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Rome"), fold=1),
        datetime(2030, 1, 1, tzinfo=UTC),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_an_answer_comes_back_exactly(value):
    assert await differences(await ran(noting(value)), tally=(tally := Tally())) == []
    assert (tally.replayed, tally.imposed) == (2, 0)


@pytest.mark.parametrize(
    ("value", "use"),
    [
        (Login(token="hunter2"), lambda login: len(login.token.get_secret_value())),
        (Excluding(token="hunter2"), lambda model: len(model.token)),
        (Masking(token="hunter2"), lambda model: len(model.token)),
        (Holder(seen=Wider()), repr),
        (Private(), lambda model: model._n),
        (defaultdict(lambda: 7), lambda counts: counts["new"]),
        (ExceptionGroup("both", [KeyError(1), OSError()]), repr),
        (ValidationError.from_exception_data("Cents", []), lambda error: error.error_count()),
    ],
)
async def test_a_turn_whose_answer_would_not_come_back_is_taken_as_recorded(value, use):
    async with TestHost(noting(value, use), now=START) as host:
        for event in Go(), Idle():
            assert (await host.client[JOB].send(event)).status == "Consumed"
        assert await differences(host, tally=(tally := Tally())) == []
        assert (tally.replayed, tally.imposed) == (1, 1)
        assert "hunter2" not in json.dumps(await history(host, JOB))
        async with rebuilt(host) as new:
            assert await export(new) == await export(host)


def test_an_answer_of_very_many_objects_or_of_a_class_that_is_not_loaded_is_not_revived():
    many, plain = [HALF] * 30_000, [1] * 30_000
    assert (shape_of(many, json_of(many)), shape_of(plain, json_of(plain))) == (INEXACT, "")
    assert not can_revive({"value": b"{}", "shape": '["model","absent:NeverLoaded",[],[]]'})


@pytest.mark.parametrize(
    ("error", "use"),
    [
        (Rejected(body={"code": "funds", "short": HALF}, response=object()), lambda error: error.body),
        (FileNotFoundError(2, "gone", "a.txt"), lambda error: (error.errno, error.filename, type(error))),
        (HTTPError("url", 402, "Pay", {}, None), lambda error: (error.code, error.reason, str(error))),
    ],
)
async def test_an_exception_keeps_its_plain_attributes(error, use):
    assert await differences(await ran(noting(error, use)), tally=(tally := Tally())) == []
    assert tally.replayed == 2


@pytest.mark.parametrize(
    ("error", "use", "name"),
    [
        (Rejected(response=Seen()), lambda error: getattr(error, "response", None), "Rejected.response"),
        (HTTPError("url", 402, "Pay", {}, None), lambda error: error.read(), "HTTPError.read"),
    ],
)
async def test_the_use_of_an_attribute_that_was_not_recorded_is_named(error, use, name):
    host = await ran(app := noting(error, use))
    expected = "ran, and used what was not recorded", None, f'"the journal does not have {name}"'
    assert (await changes(host, app))[0] == expected


def charge(*arguments, **keywords):
    return "ok"


# These two collide, so a set keeps the order that they came in.
ORDERS = [0, 8], [8, 0]
USES = {
    "ran": lambda ctx, route: ctx.run(partial(charge, route=route)),
    "called": lambda ctx, route: ctx.call(OTHER, route),
    "called, with tokens": lambda ctx, route: ctx.call(OTHER, TokensInput.of([route])),
    "scheduled": lambda ctx, route: ctx.schedule(Target(ctx.key), route, after=DAY) and None,
}


def using(what, route):
    if what == "state_data":
        machine = StateMachine("Job")
        state = machine.state("Only", initial=True, data=Route)
        state.on(Go, do=lambda ctx, event: vars(ctx.data_of(state)).update(vars(route)))
        return App("jobs", [machine]), machine["1"]
    if what == "marking":
        activity = Activity("Job")
        waiting = activity.action(lambda ctx: None, name="Wait")
        activity.accept(Go, do=lambda ctx, event: ctx.output(route)).flow(Route, to=waiting)
        activity.accept(Idle).then(waiting)
        return App("jobs", [activity]), activity["1"]
    return app_with(lambda ctx, event: USES[what](ctx, route)), JOB


@pytest.mark.parametrize("what", [*USES, "state_data", "marking"])
async def test_the_order_of_a_list_counts_and_that_of_a_set_does_not(what):
    one, other = ORDERS
    assert Route(marks=one).model_dump_json() != Route(marks=other).model_dump_json()
    host = await ran(*using(what, Route(stops=one, marks=one)), [Go()])
    assert await differences(host, using(what, Route(stops=one, marks=other))[0]) == []
    found = await changes(host, using(what, Route(stops=other, marks=one))[0])
    assert found[0][0].startswith(what.partition(",")[0])


def test_a_partial_counts_as_its_arguments_and_the_first_parts_of_many_count():
    assert digest_of((2,), partial(charge, 1)) == digest_of((1, 2)) != digest_of((2,), partial(charge, 3))
    many = list(range(20_000))
    assert len({digest_of(each) for each in [(1, many), (2, many), (1, many[:-1]), ({"a": 1, "b": many},)]}) == 4
    assert digest_of(({"a": 1, "b": many},)) != digest_of(({"a": 2, "b": many},))


def test_a_digest_that_is_cut_short_is_the_same_under_any_hash_seed():
    code = """
from stateflows_es.model.shapes import digest_of
words = {str(n) for n in range(12_000)}
pairs = {(word, 1) for word in words}
print([digest_of((each, 1)) for each in (words, pairs, dict.fromkeys(words), dict.fromkeys(pairs, [1, 2]))])
"""
    seeds = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    assert len({subprocess.check_output([sys.executable, "-c", code], env=seed) for seed in seeds}) == 1


class Till(BaseModel):
    cents: int = 0
    lines: list[int] = []


class Capped(Till):
    @field_validator("cents")
    @classmethod
    def cap(cls, cents):
        return min(cents, 100)


class Sorted(Till):
    @field_validator("lines")
    @classmethod
    def sort(cls, lines):
        return sorted(lines)


class Bare(BaseModel):
    lines: list[int] = []


@pytest.mark.parametrize(("model", "path"), [(Capped, "data.cents"), (Sorted, "data.lines[0]"), (Bare, "data.cents")])
async def test_what_the_model_now_changes_or_drops_is_a_difference(model, path):
    def keeping(model):
        return app_with(lambda ctx, event: vars(ctx.data).update(model(cents=150, lines=[2, 1])), model)

    assert (await changes(await ran(keeping(Till)), keeping(model)))[0][0] == path


async def test_an_edited_history_replays_once_its_digest_is_blank(tmp_path):
    app = app_with(lambda ctx, event: ctx.run(charge, event.to))
    path = await save(await ran(app), tmp_path / "saved", JOB)
    path.write_text(text := path.read_text().replace("ann@", "xxx@"))
    assert await replay_saved(app, path)
    path.write_text(re.sub(r'"asked":"#[0-9a-f]*"', '"asked":""', text))
    assert await replay_saved(app, path) == []
    assert await replay_saved(app_with(lambda ctx, event: None), path)
