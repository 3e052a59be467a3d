"""One connection to a broker, with guards against what aiokafka's gets wrong.

- It never authenticates again, so a broker that limits sessions hangs up on it in the middle of its work.
- It takes a refused OAuth token for an accepted one.
- Closing TLS waits for the broker's goodbye, which does not come while a fetch is waiting there.
- At the level DEBUG it logs passwords and tokens.
- It writes to a socket that has just been reset, at which uvloop raises a `RuntimeError`.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from typing import Any

from aiokafka import errors
from aiokafka.abc import AbstractTokenProvider
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.protocol.admin import SaslAuthenticateRequest, SaslHandShakeRequest

from stateflows_es.kafka.refusals import ConnectFailure, Refusal, suspect_sasl
from stateflows_es.kafka.tokens import current_token, endpoint_of
from stateflows_es.kafka_security import KafkaSecurity
from stateflows_es.model.errors import excerpt

# Later than a token is renewed, so that the next session has the next token.
_SHARE_OF_SESSION = 0.8
_FIRST_REQUEST = 2  # after the one for the broker's versions


def _has_no_secret(record: logging.LogRecord) -> bool:
    return all(getattr(each, "API_KEY", None) != SaslAuthenticateRequest.API_KEY for each in record.args or ())


logging.getLogger("aiokafka.conn").addFilter(_has_no_secret)


class _Bearer(AbstractTokenProvider):  # type: ignore[misc]
    """The client's side of RFC 7628."""

    def __init__(self, security: KafkaSecurity) -> None:
        self._security = security

    async def token(self) -> str:
        return await current_token(self._security)

    async def step(self, answer: bytes | None) -> tuple[bytes, bool] | None:
        if answer is None:
            return f"n,,\x01auth=Bearer {await self.token()}\x01\x01".encode(), True
        if answer:
            if endpoint := endpoint_of(self._security):
                endpoint.distrust()
            raise errors.SaslAuthenticationFailed(excerpt(answer.decode(errors="replace")))
        return None


class Session(AIOKafkaConnection):  # type: ignore[misc]
    def __init__(
        self, host: str, port: int, security: KafkaSecurity, on_failure: Callable[[ConnectFailure], None], **timing: Any
    ) -> None:
        self._bearer = _Bearer(security)
        super().__init__(
            host,
            port,
            security_protocol=security.security_protocol,
            ssl_context=security.tls_context() if security.uses_tls else None,
            sasl_mechanism=security.sasl_mechanism,
            sasl_plain_username=security.sasl_username,
            sasl_plain_password=security.sasl_password and security.sasl_password.get_secret_value(),
            sasl_oauth_token_provider=self._bearer,
            **timing,
        )
        self._security = security
        self._on_failure = on_failure
        self._renew_at = math.inf
        self._lifetime = math.inf
        self._renewing = asyncio.Lock()

    def send(self, request: Any, expect_response: bool = True) -> Any:
        if isinstance(request, SaslHandShakeRequest | SaslAuthenticateRequest):
            return self._negotiate(request)
        if time.monotonic() >= self._renew_at or self._renewing.locked():
            return self._send_in_new_session(request, expect_response)
        return self._write(request, expect_response)

    def close(self, reason: CloseReason | None = None, exc: BaseException | None = None) -> Any:
        is_first = self._correlation_id == _FIRST_REQUEST and self._requests and not self._security.uses_sasl
        if is_first and reason is CloseReason.CONNECTION_BROKEN:
            self._on_failure(suspect_sasl(f"{self.host}:{self.port}", self._security))
        writer, closed = self._writer, super().close(reason, exc)
        if writer and self._security.uses_tls:
            writer.transport.abort()
        return closed

    def authenticator_oauth(self) -> _Bearer:
        return self._bearer

    def _write(self, request: Any, expect_response: bool) -> Any:
        if self._writer and self._writer.is_closing():
            self.close(CloseReason.CONNECTION_BROKEN)
        return super().send(request, expect_response)

    async def _negotiate(self, request: Any) -> Any:
        response = await self._write(request, True)
        if response.error_code == errors.UnsupportedSaslMechanismError.errno:
            raise Refusal(
                f"{self.host}:{self.port} does not offer {self._security.sasl_mechanism}. Set "
                f"STATEFLOWS_SASL_MECHANISM to one of {', '.join(sorted(response.enabled_mechanisms))}"
            )
        self._lifetime = getattr(response, "session_lifetime_ms", 0) / 1000 or math.inf
        return response

    async def _do_sasl_handshake(self) -> None:
        began = time.monotonic()
        try:
            await super()._do_sasl_handshake()
        except errors.KafkaError:
            raise
        except (KeyError, AssertionError, ValueError) as error:
            raise self._blame(error) from None
        self._renew_at = began + _SHARE_OF_SESSION * self._lifetime

    def _blame(self, error: Exception) -> Refusal:
        """SCRAM has the broker prove that it knows the password too, and a token's file may have gone bad."""
        return Refusal(f"{self._security.sasl_mechanism} with {self.host}:{self.port} failed: {error}")

    async def _send_in_new_session(self, request: Any, expect_response: bool) -> Any:
        async with self._renewing:
            if time.monotonic() >= self._renew_at:
                await self._renew()
            answer = self._write(request, expect_response)
        return await answer

    async def _renew(self) -> None:
        """KIP-368. If it fails, a new connection does better, or finds out why not."""
        try:
            await self._do_sasl_handshake()
        except BaseException as error:
            self.close(CloseReason.AUTH_FAILURE)
            if isinstance(error, errors.KafkaError | TimeoutError):
                raise errors.KafkaConnectionError(f"the session with {self.host}:{self.port} has ended") from None
            raise
