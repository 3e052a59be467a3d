"""OAuth access tokens, by the client credentials grant. All of a process's connections share one."""

import asyncio
import logging
import re
import ssl
import threading
import time
from base64 import b64encode
from contextlib import suppress
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote_plus, urlencode
from urllib.request import HTTPRedirectHandler, HTTPSHandler, Request, build_opener

import msgspec
from pydantic import SecretStr

from stateflows_es.kafka.refusals import Refusal
from stateflows_es.kafka_security import KafkaSecurity, is_token

logger = logging.getLogger("stateflows")

_TIMEOUT = 4.0
_SHARE_OF_LIFE = 0.7
_RETRY_PERIOD = 1.0
_MAX_ANSWER_BYTES = 1 << 20


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any) -> None:
        """The secret goes to the address that was given, and to no other."""


class TokenEndpoint:
    """Serves every thread."""

    def __init__(self, url: str, client: str, secret: SecretStr, scope: str | None, authorities: Path | None) -> None:
        self._url = url
        self._authorities = authorities
        pair = f"{quote_plus(client)}:{quote_plus(secret.get_secret_value())}"
        self._headers = {"Authorization": f"Basic {b64encode(pair.encode()).decode()}", "Accept": "application/json"}
        self._form = urlencode({"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})).encode()
        self._lock = threading.Lock()
        self._token = self._failure = ""
        self._asked_at = self._ask_at = self._expires_at = 0.0

    def token(self) -> str:
        with self._lock:
            if time.time() >= self._ask_at:
                self._renew()
            if self._failure and time.time() >= self._expires_at:
                raise Refusal(self._failure)
            return self._token

    def distrust(self) -> None:
        """A broker has refused the token, perhaps because the keys that sign them have changed."""
        self._ask_at = min(self._ask_at, self._asked_at + _RETRY_PERIOD)

    def _renew(self) -> None:
        # The wall clock, since a token also ages while the machine sleeps.
        self._asked_at = time.time()
        try:
            grant = self._ask()
        except (OSError, HTTPException, ValueError) as error:
            self._failure = f"the token endpoint {self._url} (STATEFLOWS_OAUTH_TOKEN_URL) {_fault_in(error)}"
            left = self._expires_at - time.time()
            self._ask_at = time.time() + max(_RETRY_PERIOD, left / 4)
            if left > 0:
                logger.warning("%s. The last token is good for %d s more", self._failure, left)
        else:
            self._token, self._failure = grant.access_token, ""
            self._expires_at = self._asked_at + grant.expires_in
            self._ask_at = self._asked_at + _SHARE_OF_LIFE * grant.expires_in

    def _ask(self) -> _Grant:
        trust = ssl.create_default_context()
        if self._authorities:
            trust.load_verify_locations(self._authorities)
        opener = build_opener(_NoRedirects, HTTPSHandler(context=trust))
        with opener.open(Request(self._url, self._form, self._headers), timeout=_TIMEOUT) as answer:
            # Some servers give the lifetime as text.
            grant = msgspec.json.decode(answer.read(_MAX_ANSWER_BYTES), type=_Grant, strict=False)
        if not is_token(grant.access_token):
            raise ValueError
        return grant


def _fault_in(error: Exception) -> str:
    """Quotes only an error's code, since the rest of an answer may repeat the secret."""
    if isinstance(error, HTTPError):
        code = None
        with error, suppress(OSError, HTTPException):
            code = re.search(rb'"error"\s*:\s*"([a-z_]{1,40})"', error.read(_MAX_ANSWER_BYTES))
        advice = "; check STATEFLOWS_OAUTH_CLIENT_ID, _CLIENT_SECRET and _SCOPE" * (error.code in (400, 401, 403))
        return f"answers HTTP {error.code}{f' ({code[1].decode()})' if code else ''}{advice}"
    if isinstance(error, OSError):
        return f"cannot be reached: {error.reason if isinstance(error, URLError) else error}"
    return "answers with no access_token"


_endpoint = cache(TokenEndpoint)


def endpoint_of(security: KafkaSecurity) -> TokenEndpoint | None:
    if security.oauth_token_url is None:
        return None
    client = security.oauth_client_id, security.oauth_client_secret
    return _endpoint(security.oauth_token_url, *client, security.oauth_scope, security.ssl_ca_file)


async def current_token(security: KafkaSecurity) -> str:
    endpoint = endpoint_of(security)
    return await asyncio.to_thread(endpoint.token) if endpoint else security.token_in_file()
