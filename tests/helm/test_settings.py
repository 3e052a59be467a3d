"""The chart keeps step with the product's settings. These tests need no Helm."""

import json
import re

import jsonschema
import pytest
import yaml

from stateflows_es.http.settings import GatewaySettings
from stateflows_es.settings import Settings
from tests.helm.control_plane import CHART

SCHEMA = json.loads((CHART / "values.schema.json").read_text())
TUNABLE = SCHEMA["definitions"]["settings"]["properties"]
RENDERED = {
    name.lower() for name in re.findall(r"STATEFLOWS_(\w+)", (CHART / "templates/_environment.tpl").read_text())
}


def test_every_variable_is_a_setting_and_every_setting_can_be_given_in_one_way():
    read_by_commands, given_as_flags = {"app", "gateway"}, {"processes", "metrics_port"}
    assert RENDERED | TUNABLE.keys() == (GatewaySettings.model_fields.keys() | read_by_commands) - given_as_flags
    assert not RENDERED & TUNABLE.keys()


@pytest.mark.parametrize("name", sorted(TUNABLE.keys() - {"prefixes"}))
def test_a_setting_has_the_products_type_and_range(name):
    field = Settings.model_json_schema()["properties"][name]
    own = field.get("anyOf", [field])[0]
    assert TUNABLE[name] == {key: own[key] for key in own.keys() - {"title", "default", "format"}}


def test_the_defaults_fit_the_schema_and_are_the_products():
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    jsonschema.validate(defaults, SCHEMA)
    product = Settings.read()
    assert {name for name, value in defaults["settings"].items() if getattr(product, name) != value} == {"log_format"}
