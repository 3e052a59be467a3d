"""The public names, signatures, flags, settings, routes and metrics are those in `surface.txt`."""

from difflib import unified_diff
from importlib import import_module
from inspect import ismodule
from typing import Annotated

import pytest
import typer

from stateflows_es.cli import worker
from stateflows_es.http import queries
from stateflows_es.http.settings import GatewaySettings
from tests.surface.listing import RECORDED, REGENERATE, listing, names_in
from tests.surface.python import MODULES
from tests.surface.source import Source, text_of


def changes(old, new):
    lines = unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=0)
    return [line[0] + line[1:].strip() for line in list(lines)[2:] if line[0] in "+-"]


@pytest.fixture(scope="module")
def present():
    return listing()


def test_the_public_surface_is_the_recorded_one(present):
    if found := changes(RECORDED.read_text(), present):
        advice = f"The public surface has changed. If that is meant, and breaks no one, run: {REGENERATE}"
        pytest.fail("\n".join([advice, *found]), pytrace=False)


@pytest.mark.parametrize("name", [name for name in MODULES if not name.endswith("faust")])
def test_a_public_module_has_at_run_time_what_its_text_says(name):
    module = import_module(name)
    public = {key for key, value in vars(module).items() if not key.startswith("_") and not ismodule(value)}
    assert public == set(module.__all__)


EDITS = {
    "a removed name": (".scxml", '["Signal", "load"]', '["Signal"]', "-load(path)"),
    "an accidental export": ("", "\n__all__", "import os\n__all__", "+os is public, but not in __all__"),
    "an accidental attribute": (".client.client", "self._interceptors =", "self.hooks =", "+Client.hooks"),
    "a renamed argument": (".scxml.loader", "def load(path", "def load(file", "+load(file)"),
    "an argument of another kind": (".scxml.loader", "def load(path", "def load(*, path", "+load(*, path)"),
    "a changed default": (".behaviors.policy", "attempts: int = 3", "attempts: int = 4", "+Retry.attempts=4"),
    "a changed default of an option": (
        ".behaviors.machines.blueprint",
        "max_default_rounds: int = 1000",
        "max_default_rounds: int = 9",
        "+StateMachine.__init__(**max_default_rounds=9)",
    ),
    "a renamed enum member": (".model.statuses", "  OVERLOADED =", "  BUSY =", "-Status.OVERLOADED='Overloaded'"),
    "a method of what is handed out": (".client.client", "def checkpoint(", "def save(", "+Handle.save()  # async"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_it_notices_in_the_code(edit):
    module, old, new, expected = EDITS[edit]

    def edited(name):
        return text_of(name).replace(old, new) if name == f"stateflows_es{module}" else text_of(name)

    assert expected in changes(names_in(Source()), names_in(Source(edited)))


def test_it_notices_a_changed_flag(present, monkeypatch):
    monkeypatch.setitem(worker.worker.__annotations__, "until_idle", Annotated[bool, typer.Option("--drain")])
    assert changes(present, listing()) == ["+stateflows worker --drain: bool", "-stateflows worker --until-idle: bool"]


def test_it_notices_a_changed_setting_and_query_parameter(present, monkeypatch):
    monkeypatch.setattr(GatewaySettings.model_fields["jwt_roles_claim"], "default", "groups")
    monkeypatch.setattr(queries.ListQuery.model_fields["limit"], "default", 10)
    added = [line for line in changes(present, listing()) if line.startswith("+")]
    assert added == ["+STATEFLOWS_JWT_ROLES_CLAIM: str, default groups", "+?limit: int, >=1, <=1000, default 10"]
