"""Makes the connections of one aiokafka client, and keeps the causes of their failures, which aiokafka only logs."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import aiokafka.client
from aiokafka import errors
from aiokafka.conn import collect_hosts, create_conn

from stateflows_es.kafka.refusals import ConnectFailure, Refusal, diagnose
from stateflows_es.kafka.session import Session
from stateflows_es.kafka_security import BadSetting, KafkaSecurity

GRACE = 1.0
"""How long a call goes on after a refusal, since another broker may still serve it."""

# A producer's own limit is longer than its start may take, so it would never come to the next bootstrap server.
_CONNECT_TIMEOUT = 5.0
_PAUSE_AFTER_REFUSAL = 0.2
_PASSED_ON = ("client_id", "request_timeout_ms", "max_idle_ms", "on_close")

_silent: set[tuple[str, int]] = set()
"""Where this process's last attempt to connect has timed out."""


class Watch:
    """The most telling failure during one call."""

    def __init__(self, limit: asyncio.Timeout | None) -> None:
        self.failure: ConnectFailure | None = None
        self._limit = limit

    def note(self, failure: ConnectFailure) -> None:
        if isinstance(self.failure, Refusal):
            return
        self.failure = failure
        if isinstance(failure, Refusal) and self._limit and not self._limit.expired():
            soon = asyncio.get_running_loop().time() + GRACE
            self._limit.reschedule(min(self._limit.when() or soon, soon))


class Dialer:
    def __init__(self, security: KafkaSecurity) -> None:
        self._security = security
        self._watches: set[Watch] = set()
        self._refused_by: set[str] = set()

    @property
    def options(self) -> dict[str, Any]:
        """It travels as the TLS context, with which aiokafka by itself could make no connection, secure or not."""
        return {"security_protocol": "SSL", "ssl_context": self}

    @contextmanager
    def watched(self, limit: asyncio.Timeout | None = None) -> Iterator[Watch]:
        """A refusal brings `limit` forward."""
        self._watches.add(watch := Watch(limit))
        try:
            yield watch
        finally:
            self._watches.remove(watch)

    async def dial(self, host: str, port: int, **timing: Any) -> Session:
        if (address := f"{host}:{port}") in self._refused_by:
            await asyncio.sleep(_PAUSE_AFTER_REFUSAL)  # aiokafka would knock without a pause
            self._refused_by.discard(address)
        try:
            session = Session(host, port, self._security, self._report, **timing)
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                await session.connect()
        except TimeoutError:
            _silent.add((host, port))
            raise
        except (errors.KafkaError, OSError, BadSetting) as error:
            if (failure := self._failure_in(error, address)) is None:
                raise
            if isinstance(failure, Refusal):
                self._refused_by.add(address)
            self._report(failure)
            raise failure from None
        _silent.discard((host, port))
        return session

    def _failure_in(self, error: Exception, address: str) -> ConnectFailure | None:
        if isinstance(error, BadSetting):
            return Refusal(str(error))
        return error if isinstance(error, ConnectFailure) else diagnose(error, address, self._security)

    def _report(self, failure: ConnectFailure) -> None:
        for watch in self._watches:
            watch.note(failure)


def _create_conn(host: str, port: int, **options: Any) -> Any:
    dialer = options.get("ssl_context")
    if isinstance(dialer, Dialer):
        return dialer.dial(host, port, **{name: options[name] for name in _PASSED_ON if name in options})
    return create_conn(host, port, **options)


def _silent_last(servers: Any) -> list[Any]:
    """Each reader and producer bootstraps by itself, and one command may start dozens."""
    return sorted(collect_hosts(servers), key=lambda server: server[:2] in _silent)


# Producers and consumers make their own client, so there is no other way in. Other clients connect as before.
aiokafka.client.create_conn = _create_conn
aiokafka.client.collect_hosts = _silent_last
