"""The wire between one broker and its clients, which can be watched and cut."""

import asyncio
import socket
import struct
from contextlib import contextmanager

from stateflows_es.local.ports import LOOPBACK

_SIZE = 4
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Relay:
    """`watch` sees each request before the broker does."""

    def __init__(self, broker_port, watch):
        self.broker_port = broker_port
        self.watch = watch
        self.links = set()
        self.loses_requests = self.loses_answers = self.refuses = False

    async def open(self):
        self._server = await asyncio.get_running_loop().create_server(lambda: _Link(self), LOOPBACK, 0)
        self.address = "{}:{}".format(*self._server.sockets[0].getsockname())

    def close(self):
        self._server.close()
        self.reset()

    def reset(self):
        for link in list(self.links):
            link.reset()

    def hang_up_on_clients(self):
        """What they have sent still reaches the broker."""
        for link in list(self.links):
            link.hang_up()

    @contextmanager
    def refusing(self):
        """New connections are reset."""
        self.refuses = True
        yield
        self.refuses = False

    @contextmanager
    def losing(self, *, requests):
        """Answers vanish, and requests too if so asked. Neither end is told, until it is over."""
        self.loses_requests, self.loses_answers = requests, True
        try:
            yield
        finally:
            self.loses_requests = self.loses_answers = False
            self.reset()

    @contextmanager
    def holding(self):
        """Requests on the present connections arrive late, even those that their senders have given up on.

        New connections pass, so a request may arrive after its retry, or in its sender's next transaction.
        """
        links = list(self.links)
        for link in links:
            link.holds += 1
        try:
            yield
        finally:
            for link in links:
                link.release()


class _Link(asyncio.Protocol):
    """The client's end of a connection."""

    def __init__(self, relay):
        self.holds = 1  # until the broker has accepted
        self._relay = relay
        self._broker = None
        self._incomplete = bytearray()
        self._waiting = []

    def connection_made(self, transport):
        self._client = transport
        self._relay.links.add(self)
        self._connecting = asyncio.create_task(self._connect())

    async def _connect(self):
        connect = asyncio.get_running_loop().create_connection
        try:
            if self._relay.refuses:
                raise ConnectionRefusedError
            self._broker, _ = await connect(lambda: _BrokerEnd(self), LOOPBACK, self._relay.broker_port)
        except OSError:
            self.reset()
        else:
            self.release()

    def data_received(self, data):
        self._incomplete += data
        while len(self._incomplete) >= (size := _SIZE + int.from_bytes(self._incomplete[:_SIZE])):
            request = bytes(self._incomplete[:size])
            del self._incomplete[:size]
            self._relay.watch(request[_SIZE:])
            if not self._relay.loses_requests:
                self._waiting.append(request)
        self._pass_on()

    def connection_lost(self, error):
        self._pass_on()

    def answer(self, data):
        if not (self._relay.loses_answers or self._client.is_closing()):
            self._client.write(data)

    def release(self):
        self.holds -= 1
        self._pass_on()

    def _pass_on(self):
        if self.holds or self._broker.is_closing():
            return
        self._broker.write(b"".join(self._waiting))
        self._waiting.clear()
        if self._client.is_closing():
            self._broker.write_eof()

    def hang_up(self):
        self._relay.links.discard(self)
        self._client.close()

    def reset(self):
        self._relay.links.discard(self)
        for end in self._client, self._broker:
            if end and not end.is_closing():
                end.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                end.abort()


class _BrokerEnd(asyncio.Protocol):
    def __init__(self, link):
        self._link = link

    def data_received(self, data):
        self._link.answer(data)

    def connection_lost(self, error):
        self._link.hang_up()
