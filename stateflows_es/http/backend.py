"""A gateway's connections. They are opened at their first use, since a server may give it no lifespan."""

import asyncio
from contextlib import AsyncExitStack

from stateflows_es.app import App
from stateflows_es.client.channel import Channel
from stateflows_es.client.client import Client
from stateflows_es.client.tails import Tails
from stateflows_es.readmodel.queries import ReadModel, open_read_model
from stateflows_es.settings import Settings


class Backend:
    def __init__(self, app: App, settings: Settings, client: Client | None) -> None:
        self._app = app
        self._settings = settings
        self._given = client
        self._exit_stack = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._open: tuple[Client, Tails, ReadModel] | None = None

    async def client(self) -> Client:
        return (self._open or await self._connect())[0]

    async def channel(self) -> Channel:
        return (await self.client())._open_channel()

    async def tails(self) -> Tails:
        return (self._open or await self._connect())[1]

    async def read_model(self) -> ReadModel:
        return (self._open or await self._connect())[2]

    async def close(self) -> None:
        self._open, self._opening = None, asyncio.Lock()
        await self._exit_stack.aclose()

    async def _connect(self) -> tuple[Client, Tails, ReadModel]:
        async with self._opening, AsyncExitStack() as stack:
            if self._open is None:
                servers, prefix = self._settings.bootstrap_servers, self._settings.prefix
                client = self._given or Client(self._app, bootstrap_servers=servers, prefix=prefix)
                if client._channel is None:
                    await stack.enter_async_context(client)
                channel = client._open_channel()
                tails = Tails(channel.log)
                stack.push_async_callback(tails.close)
                model = await stack.enter_async_context(open_read_model(self._settings, channel.log, channel.layout))
                self._open, self._exit_stack = (client, tails, model), stack.pop_all()
            return self._open
