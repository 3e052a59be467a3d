import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from stateflows_es.cli.local import commands
from stateflows_es.local.broker import default_broker
from stateflows_es.model.errors import StateflowsError
from tests.local.support import commit_to_new_topic, listener, topics


def run(*arguments: str) -> str:
    result = CliRunner().invoke(commands, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.acceptance
@pytest.mark.usefixtures("private_cache")
async def test_up_env_and_down() -> None:
    with listener() as free:
        port = str(free.getsockname()[1])
    address = f"127.0.0.1:{port}"

    assert json.loads(run("up", "--port", port, "--json")) == {"bootstrap_servers": address}
    assert address in run("up")
    assert run("env") == f"export STATEFLOWS_BOOTSTRAP_SERVERS={address}\n"
    assert json.loads(run("env", "--json")) == {"bootstrap_servers": address}
    await commit_to_new_topic(address, "orders", b"first")

    assert run("down") == "Local Kafka is stopped. Its data is kept.\n"
    assert default_broker().address() is None
    assert run("down", "--wipe") == "Local Kafka was not running. Its data is deleted.\n"
    address = json.loads(run("up", "--port", port, "--json"))["bootstrap_servers"]
    assert "orders" not in await topics(address)


@pytest.mark.usefixtures("empty_cache")
def test_env_without_a_broker_fails_and_leaves_nothing_to_eval() -> None:
    result = CliRunner().invoke(commands, ["env"])
    assert isinstance(result.exception, StateflowsError)
    assert "stateflows local up" in str(result.exception)
    assert result.stdout == ""


def test_down_without_a_broker_succeeds_and_creates_nothing(empty_cache: Path) -> None:
    assert "was not running" in run("down")
    assert not empty_cache.exists()


def test_the_default_broker_is_in_the_cache_and_prefers_the_usual_port(empty_cache: Path) -> None:
    broker = default_broker()
    assert (broker.directory.parent, broker.preferred_port) == (empty_cache.resolve(), 9092)
