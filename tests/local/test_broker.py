import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from aiokafka.errors import MessageSizeTooLargeError

from stateflows_es.local.broker import Broker
from stateflows_es.local.ports import Ports, choose_ports
from stateflows_es.local.readiness import is_ready
from stateflows_es.model.errors import StateflowsError, UsageError
from tests.local.support import (
    commit_to_new_topic,
    listener,
    listening_hosts,
    port_of,
    read_first_in_group,
    topics,
)
from tests.support.waiting import wait_until

START = """
import pathlib, sys
from stateflows_es.local.broker import Broker
directory, port = pathlib.Path(sys.argv[1]), int(sys.argv[2])
print(Broker(directory, port=port, properties={"message.max.bytes": "10000"}).start())
"""


@dataclass(frozen=True)
class Race:
    broker: Broker
    busy: socket.socket
    addresses: list[str]


@pytest.fixture(scope="module")
def race(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Race]:
    """Two processes have started one broker at once, on a busy port, in an awkward directory, and ended."""
    broker = Broker(tmp_path_factory.mktemp("race") / "spaces, commas & żółć")
    debugger = "-agentlib:jdwp=transport=dt_socket,server=y,suspend=n,quiet=y,address=127.0.0.1:0"
    with listener() as busy, ThreadPoolExecutor() as threads:
        command = [sys.executable, "-c", START, str(broker.directory), str(busy.getsockname()[1])]

        def start(_: int) -> str:
            # Reading both pipes to their end would hang if the broker had inherited either.
            env = {**os.environ, "JAVA_TOOL_OPTIONS": debugger}
            starter = subprocess.run(command, env=env, capture_output=True, text=True)
            assert starter.returncode == 0, starter.stderr
            return starter.stdout.strip()

        try:
            yield Race(broker, busy, list(threads.map(start, range(2))))
        finally:
            broker.stop(wipe=True)


def test_concurrent_starts_share_one_broker_that_outlives_them(race: Race) -> None:
    assert race.addresses == [race.broker.address()] * 2


def test_a_busy_port_is_left_alone(race: Race) -> None:
    assert port_of(race.addresses[0]) != race.busy.getsockname()[1]
    race.busy.setblocking(False)
    with pytest.raises(BlockingIOError):
        race.busy.accept()


def test_a_second_start_keeps_the_process(race: Race) -> None:
    pid = race.broker.pid()
    assert pid is not None
    assert race.broker.start() == race.addresses[0]
    assert race.broker.pid() == pid


def test_only_two_loopback_ports_listen_whatever_the_ambient_java_options(race: Race) -> None:
    pid = race.broker.pid()
    assert pid is not None
    assert listening_hosts(pid) == ["127.0.0.1", "127.0.0.1"]


async def test_the_coordinators_exist_before_any_client_asks(race: Race) -> None:
    assert await topics(race.addresses[0]) >= {"__consumer_offsets", "__transaction_state"}


async def test_extra_properties_reach_the_broker(race: Race) -> None:
    with pytest.raises(MessageSizeTooLargeError):
        await commit_to_new_topic(race.addresses[0], "large", bytes(20_000))


def test_another_cluster_on_the_port_does_not_pass_for_ready(race: Race) -> None:
    assert not is_ready(port_of(race.addresses[0]), "A" * 22)


@pytest.mark.acceptance
async def test_a_restart_keeps_the_data_and_the_port(own_broker: Broker) -> None:
    address = own_broker.start()
    await commit_to_new_topic(address, "kept", b"before")
    own_broker.stop()
    assert own_broker.address() is None
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port_of(address)))

    assert Broker(own_broker.directory, fast=True).start() == address
    assert await read_first_in_group(address, "kept") == b"before"
    assert "-XX:+UseG1GC" in subprocess.check_output(_command_line(own_broker), text=True)


def _command_line(broker: Broker) -> list[str]:
    if sys.platform == "linux":
        return ["cat", f"/proc/{broker.pid()}/cmdline"]
    return ["ps", "-ww", "-o", "command=", "-p", str(broker.pid())]


@pytest.mark.acceptance
@pytest.mark.parametrize("which", ["client", "controller"])
async def test_a_port_taken_after_it_was_chosen_is_replaced(
    own_broker: Broker, monkeypatch: pytest.MonkeyPatch, which: str
) -> None:
    chosen: list[Ports] = []
    with ExitStack() as thieves:

        def choose_and_lose_the_first(preferred: Iterable[int]) -> Ports:
            chosen.append(choose_ports(preferred))
            if len(chosen) == 1:
                thieves.enter_context(listener(getattr(chosen[0], which)))
            return chosen[-1]

        monkeypatch.setattr("stateflows_es.local.broker.choose_ports", choose_and_lose_the_first)
        address = own_broker.start()

    assert len(chosen) >= 2
    assert port_of(address) == chosen[-1].client
    assert "__transaction_state" in await topics(address)


@pytest.mark.acceptance
async def test_a_commit_made_just_before_a_crash_is_readable_after_it(own_broker: Broker) -> None:
    address, pid = own_broker.start(), own_broker.pid()
    assert pid is not None
    # A commit is acknowledged before its markers are written, and a cold broker is slow to write them.
    await commit_to_new_topic(address, "kept", b"before")
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: own_broker.address() is None)

    assert await read_first_in_group(own_broker.start(), "kept") == b"before"


@pytest.mark.acceptance
@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
async def test_a_start_can_follow_an_interrupted_one(own_broker: Broker, interruption: signal.Signals) -> None:
    with listener() as busy:
        command = [sys.executable, "-c", START, str(own_broker.directory), str(busy.getsockname()[1])]
        with subprocess.Popen(command) as starter:
            wait_until(own_broker.pid)
            starter.send_signal(interruption)
    # Only a starter that had no chance to clean up leaves its broker behind.
    assert (own_broker.address() is not None) == (interruption is signal.SIGKILL)

    assert "__transaction_state" in await topics(own_broker.start())


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("properties", "message"),
    [
        (
            {"num.partitions": "many"},
            r"Could not format.*Invalid value many for configuration num\.partitions",
        ),
        ({"metric.reporters": "no.such.Reporter"}, r"stopped while starting.*no\.such\.Reporter"),
    ],
)
def test_a_failed_start_gives_the_cause_in_one_line(
    own_broker: Broker, properties: dict[str, str], message: str
) -> None:
    with pytest.raises(StateflowsError, match=message) as raised:
        Broker(own_broker.directory, properties=properties).start()
    assert "\n" not in str(raised.value)
    assert str(own_broker.log) in str(raised.value)
    assert own_broker.address() is None


def test_listeners_cannot_be_overridden(tmp_path: Path) -> None:
    with pytest.raises(UsageError, match="listeners"):
        Broker(tmp_path, properties={"listeners": "PLAINTEXT://127.0.0.1:0"})


def test_a_port_out_of_range_is_refused(tmp_path: Path) -> None:
    with pytest.raises(UsageError, match="70000"):
        Broker(tmp_path, port=70_000)


def test_a_directory_that_cannot_be_made_is_explained(tmp_path: Path) -> None:
    (tmp_path / "file").touch()
    with pytest.raises(StateflowsError, match=r"Could not start Kafka.*Not a directory"):
        Broker(tmp_path / "file" / "broker").start()
