"""What `App` says about an activity's definition, and parts to build such activities from."""

import re

from pydantic import BaseModel

from stateflows_es import App, DefinitionError, Event


class Reading(BaseModel):
    value: int = 0


class Hot(Reading): ...


class Cold(Reading): ...


class Alarm(BaseModel):
    level: int = 0


class Go(Event): ...


def report(*activities):
    """Each line, with its file and line."""
    try:
        App("test", activities)
    except DefinitionError as error:
        return [line.strip() for line in str(error).splitlines()[1:]]
    return []


def causes(activity):
    """Without the site before each and the advice after it. Every site is in a test's own file."""
    found = [re.fullmatch(r".*?/test_\w+\.py:\d+: (.*)", line) for line in report(activity)]
    assert all(found), report(activity)
    return [re.sub(r"\S+/test_\w+\.py:\d+", "SITE", each[1]).split("; ")[0] for each in found]


def nothing(ctx): ...


def step(scope, name, **options):
    """An action that says nothing about its types."""
    return scope.action(nothing, name=name, **options)


def started(node, scope):
    scope.initial().then(node)
    return node


def source(scope, kind=Reading, name="source"):
    """An action that runs at the start, and gives one type."""
    return started(step(scope, name, produces=[kind]), scope)
