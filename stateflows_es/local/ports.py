"""Chooses the ports of the local services."""

import socket
from collections.abc import Iterable
from dataclasses import dataclass

from stateflows_es.model.errors import UsageError

LOOPBACK = "127.0.0.1"
ATTEMPTS_TO_BIND = 5


@dataclass(frozen=True, slots=True)
class Ports:
    client: int
    controller: int


def check_port(port: int | None) -> None:
    if port is not None and not 0 < port < 65_536:
        raise UsageError(f"A port is a number from 1 to 65535, not {port}.")


def choose_port(preferred: Iterable[int]) -> int:
    return choose_ports(preferred).client


def choose_ports(preferred: Iterable[int]) -> Ports:
    """Ports that are free now, the first free one of `preferred` for clients. Others may yet take them."""
    # Both stay bound until both are known, so that they differ.
    with socket.socket() as one, socket.socket() as other:
        one.bind((LOOPBACK, 0))
        other.bind((LOOPBACK, 0))
        spare, controller = one.getsockname()[1], other.getsockname()[1]
        return Ports(next(filter(is_free, preferred), spare), controller)


def is_free(port: int) -> bool:
    # macOS lets a loopback socket shadow another program's on all addresses, so try both. Neither listens.
    for host in (LOOPBACK, ""):
        with socket.socket() as trial:
            # As servers do; or else the closed connections of a last run would make the port look busy.
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                trial.bind((host, port))
            except OSError:
                return False
    return True
