"""Stands before the real broker, and turns answers about offsets into those of a leader that is not ready."""

import asyncio
import struct
from contextlib import suppress

from aiokafka.errors import NotLeaderForPartitionError

_LIST_OFFSETS = 2
_FIRST_COMPACT_VERSION = 6


class Relay:
    def __init__(self, servers, topic, refusals):
        host, port = servers.split(":")
        self._broker = host, int(port)
        self._topic = topic.encode()
        self._links = set()
        self.refusals_left = refusals

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._link, self._broker[0], 0)
        self._own = self._server.sockets[0].getsockname()
        self.servers = "{}:{}".format(*self._own)
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        for link in self._links:
            link.cancel()
        await asyncio.gather(*self._links, return_exceptions=True)

    async def _link(self, requests, to_client):
        self._links.add(asyncio.current_task())
        responses, to_broker = await asyncio.open_connection(*self._broker)
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
                while True:
                    to_broker.write(request := await _frame(requests))
                    to_client.write(self._amend(request, await _frame(responses)))
        finally:
            to_broker.close()
            to_client.close()

    def _amend(self, request, response):
        kind, version = struct.unpack_from(">hh", request, 4)
        if kind == _LIST_OFFSETS and self.refusals_left and self._topic in response:
            self.refusals_left -= 1
            # The topic's name is followed by the count of its partitions, the first one's number, and its error.
            at = response.index(self._topic) + len(self._topic) + (1 if version >= _FIRST_COMPACT_VERSION else 4) + 4
            return response[:at] + struct.pack(">h", NotLeaderForPartitionError.errno) + response[at + 2 :]
        # Clients connect to the address that the broker names.
        return response.replace(_packed(*self._broker), _packed(*self._own))


async def _frame(stream):
    size = await stream.readexactly(4)
    return size + await stream.readexactly(int.from_bytes(size))


def _packed(host, port):
    return host.encode() + port.to_bytes(4)
