import json
from collections.abc import Iterator
from pathlib import Path

import pytest
from typer.testing import CliRunner

from stateflows_es.cli.local import commands
from stateflows_es.local.broker import default_broker
from stateflows_es.local.postgres import default_postgres
from stateflows_es.model.errors import StateflowsError
from tests.local.support import ask, commit_to_new_topic, listener, topics


def run(*arguments: str) -> str:
    result = CliRunner().invoke(commands, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def local_services(private_cache: Path) -> Iterator[None]:
    yield
    run("down", "--wipe")


@pytest.mark.acceptance
@pytest.mark.usefixtures("local_services")
async def test_up_env_and_down() -> None:
    with listener() as free, listener() as another:
        port, database_port = (str(each.getsockname()[1]) for each in (free, another))
    address, ports = f"127.0.0.1:{port}", ("--port", port, "--database-port", database_port)

    assert json.loads(run("up", *ports, "--kafka-only", "--json")) == {
        "bootstrap_servers": address,
        "database_url": None,
    }
    assert run("env") == f"export STATEFLOWS_BOOTSTRAP_SERVERS={address}\n"

    both = json.loads(run("up", *ports, "--json"))
    url = both["database_url"]
    assert f"at {address}. PostgreSQL is up at 127.0.0.1:{database_port}." in run("up")
    assert run("env") == f"export STATEFLOWS_BOOTSTRAP_SERVERS={address}\nexport STATEFLOWS_DATABASE_URL={url}\n"
    assert json.loads(run("env", "--json")) == both == {"bootstrap_servers": address, "database_url": url}
    await commit_to_new_topic(address, "orders", b"first")
    await ask(url, "CREATE TABLE orders ()")

    assert run("down") == "Local Kafka is stopped. Its data is kept.\nLocal PostgreSQL is stopped. Its data is kept.\n"
    assert default_broker().address() is default_postgres().url() is None
    assert run("down", "--wipe").count("was not running. Its data is deleted.\n") == 2
    both = json.loads(run("up", *ports, "--json"))
    assert "orders" not in await topics(both["bootstrap_servers"])
    assert await ask(both["database_url"], "SELECT to_regclass('orders')") is None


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
