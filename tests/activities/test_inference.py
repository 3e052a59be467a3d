"""The types of parameters, results and flows, as inferred from functions however they are written.

Each case is the source of a module, which is run with its annotations evaluated and with them postponed.
"""

import __future__

import sys
from itertools import permutations
from textwrap import dedent

import pytest

from stateflows_es import Activity, App
from stateflows_es.testing import TestHost
from tests.activities.mistakes import Alarm, Cold, Hot, Reading, causes, source, step

PRELUDE = """
import typing
from collections.abc import *
from dataclasses import dataclass
from functools import partial, wraps
from typing import Annotated, Any, Generic, Literal, NewType, Optional, Protocol, TypedDict, TypeVar, Union
from typing_extensions import TypeAliasType
from stateflows_es import Context
from tests.activities.mistakes import Alarm, Cold, Hot, Reading

T = TypeVar("T")
Bounded = TypeVar("Bounded", bound=Reading)
Sku = NewType("Sku", str)
Batch = TypeAliasType("Batch", list[T], type_params=(T,))
Either = TypeAliasType("Either", Hot | Cold)
Circular = Union[int, "Circular"]

class Row(TypedDict):
    value: int

class Shape(Protocol):
    def area(self) -> float: ...

def alarms(readings, scale=1):
    return [Alarm(level=scale * reading.value) for reading in readings]
"""

GIVEN = [Reading(value=1), Hot(value=2), Cold(value=3), 4, True, "five", {"six": 6}, [7], None]


@pytest.fixture(params=[0, __future__.annotations.compiler_flag], ids=["evaluated", "postponed"])
def define(request):
    def define(text):
        """Gives the activity and the `body` that the text has made."""
        names = {"__name__": "sample", "act": Activity("Act")}
        exec(compile(PRELUDE + dedent(text), __file__, "exec", request.param, dont_inherit=True), names)
        return names["act"], names.get("body")

    return define


async def output_of(act, tokens, *kinds):
    async with TestHost(App("test", [act]), partitions=1) as host:
        return (await host.client[act["1"]].input(tokens)).tokens(*kinds)


def flow_types(act):
    """They are part of the names that a marking is stored by."""
    assert causes(act) == []
    return {flow.label: {*flow.takes} for flow in act._graph.flows() if not flow.is_control}


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("list[Reading]", GIVEN[:3]),
        ("list[Hot]", GIVEN[1:2]),
        ("list[int]", [4]),
        ("typing.List[bool]", [True]),
        ("Sequence[int | str]", [4, "five"]),
        ("Iterable[Union['Hot', int]]", [GIVEN[1], 4]),
        ("list[Hot] | list[Cold]", GIVEN[1:3]),
        ("list[int | None]", [4, None]),
        ("list[int] | None", [4]),
        ("Optional[list[int]] = None", [4]),
        ("list[list[int]]", [[7]]),
        ("dict[str, int]", {"six": 6}),
        ("Cold", GIVEN[2]),
        ("'Cold'", GIVEN[2]),
        ("int | None = None", 4),
        ("Annotated[list[Annotated[int, 'unit']], 'note']", [4]),
        ("Sku", "five"),
        ("Literal['five', 'six']", "five"),
        ("list[Bounded]", GIVEN[:3]),
        ("Batch[Either]", GIVEN[1:3]),
    ],
)
async def test_a_parameter_gets_the_tokens_of_its_annotation(define, parameter, value):
    act, body = define(f"def body(ctx, given: {parameter}) -> str: return repr(given)")
    act.input(Reading | int | bool | str | dict | list | None).flow(to=(node := act.action(body)))
    node.flow(str, to=act.output(str))
    assert await output_of(act, GIVEN, str) == [repr(value)]


@pytest.mark.parametrize(
    ("result", "types"),
    [
        ("Alarm", {Alarm}),
        ("Alarm | None", {Alarm}),
        ("list[Hot | Cold]", {Hot, Cold}),
        ("list[Alarm | None]", {Alarm, type(None)}),
        ("Alarm | list[int] | None", {Alarm, int}),
        ("tuple[Alarm, int]", {Alarm, int}),
        ("tuple[int, ...]", {int}),
        ("Iterator[int]", {int}),
        ("list[list[int]]", {list}),
        ("dict[str, int]", {dict}),
        ("set[int]", {set}),
        ("Awaitable[list[Alarm]]", {Alarm}),
        ("Coroutine[Any, Any, Alarm]", {Alarm}),
        ("Batch[Sku]", {str}),
    ],
)
@pytest.mark.parametrize("prefix", ["", "async "])
def test_a_flow_carries_what_its_source_is_annotated_to_give(define, prefix, result, types):
    act, body = define(f"{prefix}def body(ctx) -> {result}: ...")
    act.initial().then(node := act.action(body))
    node.flow(to=step(act, "any"))
    assert flow_types(act) == {"body -> any": types}


BODIES = {
    "async": "async def body(ctx, readings: list[Reading]) -> list[Alarm]: return alarms(readings, 2)",
    "keyword only": "def body(ctx, /, *, readings: list[Reading]) -> list[Alarm]: return alarms(readings, 2)",
    "defaults that are no tokens": """
        def body(ctx, readings: list[Reading], scale=2, make: Callable[..., Any] = alarms, *more, **rest: Any
        ) -> list[Alarm]:
            return make(readings, scale)
    """,
    "a context that only type checkers know": """
        def body(ctx: "Context[Unknown]", readings: list[Reading]) -> list[Alarm]: return alarms(readings, 2)
    """,
    "partial by position": """
        def scaled(scale: int, ctx, readings: list[Reading]) -> list[Alarm]: return alarms(readings, scale)
        body = partial(scaled, 2)
    """,
    "partial by keyword": """
        async def scaled(ctx, scale: "Unknown", readings: list[Reading]) -> list[Alarm]: return alarms(readings, scale)
        body = partial(partial(scaled), scale=2)
    """,
    "callable object": """
        class Scaled:
            keywords = ["readings"]
            async def __call__(self, ctx, readings: list[Reading]) -> list[Alarm]: return alarms(readings, 2)
        body = Scaled()
    """,
    "method with a name from its class": """
        class Base:
            Item = Reading
            def run(self, ctx, readings: list[Item]) -> list[Alarm]: return alarms(readings, 2)
        class Scaled(Base): ...
        body = Scaled().run
    """,
    "class method": """
        class Scaled:
            @classmethod
            def run(cls, ctx, readings: list[Reading]) -> list[Alarm]: return alarms(readings, 2)
        body = partial(Scaled.run)
    """,
    "decorated": """
        def logged(function):
            @wraps(function)
            async def wrapper(*args, **kwargs): return function(*args, **kwargs)
            return wrapper
        @logged
        def body(ctx, readings: list[Reading]) -> list[Alarm]: return alarms(readings, 2)
    """,
    "decorated with a parameter supplied": """
        def doubled(function):
            @wraps(function)
            def wrapper(ctx, readings): return function(ctx, readings, 2)
            return wrapper
        @doubled
        def body(ctx, readings: list[Reading], scale: int) -> list[Alarm]: return alarms(readings, scale)
    """,
}


@pytest.mark.parametrize("form", BODIES)
async def test_any_callable_is_a_body(define, form):
    act, body = define(BODIES[form])
    act.input(Reading | int).flow(to=(node := act.action(body, name="body")))
    node.flow(to=(merge := act.merge("Merge")))
    merge.flow(to=act.output(Alarm))
    assert flow_types(act) == {
        "Reading | int in -> body": {Reading},
        "body -> Merge": {Alarm},
        "Merge -> Alarm out": {Alarm},
    }
    assert await output_of(act, [Hot(value=2), 9], Alarm) == [Alarm(level=4)]


async def test_local_names_are_resolved_for_each_function_of_a_helper(define):
    act, _ = define("""
        def echo(kind):
            import decimal
            Several = list[kind]
            def body(ctx, items: Several, rate: decimal.Decimal | None = None) -> list[str]:
                return [f"{ctx.node} {item}" for item in items]
            node = act.action(body, name=kind.__name__)
            act.input(int | bool).flow(to=node)
            node.flow(to=act.output(str))
        echo(int)
        echo(bool)
    """)
    assert sorted(await output_of(act, [1, True], str)) == ["bool True", "int 1"]


def test_generic_aliases_and_bounded_type_parameters_in_the_newest_syntax(define):
    since_3_12 = """
        type Several[X] = list[X]
        def body[R: Reading](ctx, readings: Several[R]) -> Several[Alarm]: ...
    """
    before = "def body(ctx, readings: Batch[Bounded]) -> Batch[Alarm]: ..."
    act, body = define(since_3_12 if sys.version_info >= (3, 12) else before)
    act.input(Reading | int).flow(to=(node := act.action(body)))
    node.flow(to=step(act, "any"))
    assert flow_types(act) == {"Reading | int in -> body": {Reading}, "body -> any": {Alarm}}


UNSAID = "annotate it with their type, as in items: list[Reading], or give it a default"
NO_LIST = "several come as a list, so annotate it as list[T] or Sequence[T], and nothing else"
BY_NAME = "they are passed by name, so it cannot have a * or come before a /"
NO_CLASS = "a token is stored by its class, so its type cannot be"


@pytest.mark.parametrize(
    ("parameter", "cause"),
    [
        *[
            (f"items{hint}", UNSAID)
            for hint in ("", ": Any", ": object", ": T", ": list", ": typing.List", ": list[Any]")
        ],
        *[(f"items: {hint}", NO_LIST) for hint in ("tuple[int, ...]", "Iterator[int]", "str | list[int]")],
        ("*items: int", BY_NAME),
        ("items: int, /", BY_NAME),
        ("items: Row", f"{NO_CLASS} Row"),
        ("items: list[Shape]", f"{NO_CLASS} Shape"),
        ("items: Mapping[str, int]", f"{NO_CLASS} Mapping"),
        ("items: type[Reading]", f"{NO_CLASS} type"),
        ("items: 3", "a token's type is a class or a union of classes, not 3"),
        ("items: list['Unknown'] = []", "Unknown cannot be resolved (name 'Unknown' is not defined)"),
        ("items: Circular", "is defined as itself"),
    ],
)
def test_a_parameter_that_cannot_be_read_is_one_clear_mistake(define, parameter, cause):
    act, body = define(f"def body(ctx, {parameter}) -> None: ...")
    act.input(int).flow(to=act.action(body))
    (found,) = causes(act)
    assert found.startswith("the body of the action body cannot get tokens as items: ") and found.endswith(cause)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("def body(): ...", "must be a function of (ctx, and then its tokens)"),
        ("body = 3", "must be a function of (ctx, and then its tokens), not 3"),
        ("def body(ctx): yield", "cannot yield"),
        ("class Body:\n async def __call__(self, ctx): yield\nbody = Body()", "cannot yield"),
        ("body = lambda ctx, items: None", f"cannot get tokens as items: {UNSAID}"),
        ("def body(ctx) -> Row: ...", f"has a result of no known type: {NO_CLASS} Row"),
        (
            "def body(ctx) -> 'Unknown': ...",
            "has a result of no known type: Unknown cannot be resolved (name 'Unknown' is not defined)",
        ),
    ],
)
def test_a_body_that_cannot_be_read_is_one_clear_mistake(define, text, cause):
    act, body = define(text)
    act.initial().then(node := act.action(body, name="work"))
    node.flow(to=step(act, "any"))
    assert causes(act) == [f"the body of the action work {cause}"]


@pytest.mark.parametrize("result", ["", "-> Any", "-> object", "-> list", "-> list[T]", "-> Alarm | Any"])
def test_a_flow_between_two_nodes_that_do_not_say_needs_its_type_named(define, result):
    act, body = define(f"def body(ctx) {result}: ...")
    act.initial().then(node := act.action(body))
    node.flow(to=step(act, "first"))
    node.flow(Alarm, to=step(act, "second"))
    assert causes(act) == ["the type of the flow body -> first is unknown"]


async def test_a_lambda_gives_what_is_asked_for_further_on():
    act = Activity("Act")
    act.input(int).flow(to=(node := act.action(lambda ctx: [Hot(), Alarm(), "dropped"])))
    node.flow(to=(fork := act.fork("Fork")))
    fork.flow(to=act.output(Reading))
    fork.flow(to=act.output(Alarm))
    assert flow_types(act)["<lambda> -> Fork"] == {Reading, Alarm}
    assert sorted(await output_of(act, [1], Reading, Alarm, str), key=repr) == [Alarm(), Hot()]


def test_of_a_class_and_its_subclass_a_flow_carries_the_subclass():
    act = Activity("Act")
    source(act, Reading, "base").flow(to=act.output(Hot))
    source(act, Cold | Alarm, "sub").flow(to=act.output(Reading))
    assert flow_types(act) == {"base -> Hot out": {Hot}, "sub -> Reading out": {Cold}}


def test_a_bool_is_no_int():
    act = Activity("Act")
    act.input(bool).flow(to=act.output(int))
    assert causes(act) == [
        "no token could take the flow bool in -> int out: bool in gives only bool, and int out takes only int"
    ]


async def test_a_transformation_gives_its_annotation_its_into_or_what_the_target_takes(define):
    act, body = define("async def body(ctx, reading: Reading) -> list[int]: return [reading.value] * 2")
    flow = act.input(Reading).flow(to=act.output(Alarm)).transform(body)
    flow.transform(lambda ctx, values: sum(values), into=int).transform(lambda ctx, total: Alarm(level=total))
    assert await output_of(act, [Reading(value=2)], Alarm) == [Alarm(level=4)]


def test_the_annotation_of_a_guard_types_a_flow_that_nothing_else_does(define):
    act, body = define("def body(ctx, reading: Hot) -> bool: ...")
    act.initial().then(node := step(act, "first"))
    node.flow(to=step(act, "second"), when=body)
    assert flow_types(act) == {"first -> second": {Hot}}


def test_a_transformation_whose_result_nothing_tells_is_a_mistake():
    act = Activity("Act")
    act.input(Reading).flow(to=step(act, "any")).transform(lambda ctx, reading: 1)
    assert causes(act) == ["the transformation <lambda> of the flow Reading in -> any gives an unknown type"]


def test_types_go_round_a_loop_in_whatever_order_it_is_defined():
    names = set()
    for order in permutations(range(5)):
        act = Activity("Act")
        merge, fork, work = act.merge("Merge"), act.fork("Fork"), step(act, "work", produces=[Alarm])
        ends = (act.input(int), merge), (merge, fork), (fork, work), (work, merge), (fork, act.output(Alarm))
        for index in order:
            ends[index][0].flow(to=ends[index][1])
        assert flow_types(act)["Fork -> work"] == {int, Alarm}
        names.add(frozenset(flow.name for flow in act._graph.flows()))
    assert len(names) == 1
