"""Asks a broker whether it is ready.

The two requests are written by hand so that they need no event loop, and can be made from inside one.
"""

import socket
import struct
from io import BytesIO

from stateflows_es.local.ports import LOOPBACK

_METADATA, _METADATA_VERSION = 3, 4
_FIND_COORDINATOR, _FIND_COORDINATOR_VERSION = 10, 1
_GROUP, _TRANSACTION = 0, 1
_CLIENT_ID = "stateflows-local"
_TIMEOUT_SECONDS = 2.0
_LARGEST_REPLY = 65_536


def is_ready(port: int, cluster_id: str) -> bool:
    """Whether this cluster, and not another that took the port, serves metadata, groups and transactions."""
    try:
        with socket.create_connection((LOOPBACK, port), _TIMEOUT_SECONDS) as connection:
            if not _is_live_broker_of(connection, cluster_id):
                return False
            # Asking creates a coordinator's topic, so ask for both before judging either.
            found = [_has_coordinator(connection, kind) for kind in (_GROUP, _TRANSACTION)]
            return all(found)
    except (OSError, struct.error):
        return False


def _is_live_broker_of(connection: socket.socket, cluster_id: str) -> bool:
    no_topics = struct.pack(">i?", 0, False)
    reply = _ask(connection, _METADATA, _METADATA_VERSION, no_topics)
    _throttle_time, live_brokers = struct.unpack(">ii", reply.read(8))
    return bool(live_brokers > 0 and _string(cluster_id) in reply.read())


def _has_coordinator(connection: socket.socket, kind: int) -> bool:
    request = _string(_CLIENT_ID) + struct.pack(">b", kind)
    reply = _ask(connection, _FIND_COORDINATOR, _FIND_COORDINATOR_VERSION, request)
    _throttle_time, error_code = struct.unpack(">ih", reply.read(6))
    return bool(error_code == 0)


def _ask(connection: socket.socket, api_key: int, version: int, body: bytes) -> BytesIO:
    request = struct.pack(">hhi", api_key, version, 0) + _string(_CLIENT_ID) + body
    connection.sendall(struct.pack(">i", len(request)) + request)
    with connection.makefile("rb") as stream:
        size, _correlation_id = struct.unpack(">ii", stream.read(8))
        # Any other size is the talk of some other kind of server.
        return BytesIO(stream.read(size - 4) if 4 <= size <= _LARGEST_REPLY else b"")


def _string(value: str) -> bytes:
    return struct.pack(">h", len(value)) + value.encode("ascii")
