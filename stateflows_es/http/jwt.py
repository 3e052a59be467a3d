"""Bearer tokens, checked by PyJWT."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from fastapi import HTTPException, Request

from stateflows_es.http.callers import Caller, unauthorized
from stateflows_es.model.errors import UsageError
from stateflows_es.model.keys import DEFAULT_TENANT

logger = logging.getLogger("stateflows")

_SHORTEST_SECRET = 32
_CLOCK_SKEW = 30
_FETCH_TIMEOUT = 5
_ALGORITHMS = (
    (rsa.RSAPublicKey, ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")),
    (ec.EllipticCurvePublicKey, ("ES256", "ES384", "ES512")),
    ((ed25519.Ed25519PublicKey, ed448.Ed448PublicKey), ("EdDSA",)),
)


class Jwt:
    """A scheme for `Gateway(authentication=)`. Give `key`, a shared secret or a public key in PEM, or `jwks_url`.

    A token needs `sub` and `exp`. Its claim `tenant` names the caller's tenant, and without one that is `host`;
    a `tenant_claim` that you name is required. A claim's name may be a path, such as `realm_access.roles`.
    """

    def __init__(
        self,
        *,
        key: str | None = None,
        jwks_url: str | None = None,
        audience: str | None = None,
        issuer: str | None = None,
        roles_claim: str = "roles",
        tenant_claim: str | None = None,
    ) -> None:
        if (key is None) == (jwks_url is None):
            raise UsageError("tokens are checked with either a key or the URL of a key set; give one of them")
        if jwks_url is not None and not jwks_url.startswith(("https://", "http://")):
            raise UsageError("the URL of a key set begins with https:// or http://")
        if jwks_url is not None and audience is None:
            raise UsageError("a key set needs an audience, or its provider's tokens for any other service would pass")
        self._key = None if key is None else _read_key(key)
        self._key_set = None if jwks_url is None else jwt.PyJWKClient(jwks_url, timeout=_FETCH_TIMEOUT)
        self._audience, self._issuer = audience, issuer
        self._roles_claim, self._tenant_claim = roles_claim, tenant_claim

    async def __call__(self, request: Request) -> Caller | None:
        kind, _, token = request.headers.get("authorization", "").partition(" ")
        if kind.lower() != "bearer":
            return None
        try:
            key, algorithms = self._key or await asyncio.to_thread(self._fetch_key, token.strip())
            return self._caller_of(
                jwt.decode(
                    token.strip(),
                    key,
                    algorithms,
                    options={"require": ["exp", "sub"]},
                    audience=self._audience,
                    issuer=self._issuer,
                    leeway=_CLOCK_SKEW,
                )
            )
        except jwt.PyJWKClientConnectionError as error:
            logger.warning("the key set cannot be fetched: %s", error)
            raise HTTPException(503, "the token cannot be checked now: the key set cannot be fetched") from None
        except (jwt.PyJWTError, UsageError) as error:
            raise unauthorized(f"the token is refused: {error}") from None

    def _fetch_key(self, token: str) -> tuple[Any, Sequence[str]]:
        assert self._key_set is not None
        key = self._key_set.get_signing_key_from_jwt(token).key
        return key, _algorithms_for(key)

    def _caller_of(self, claims: Mapping[str, Any]) -> Caller:
        tenant = _claim(claims, self._tenant_claim or "tenant")
        if tenant is None and self._tenant_claim is not None:
            raise UsageError(f"it has no claim {self._tenant_claim}, which names the tenant")
        roles = _claim(claims, self._roles_claim) or ()
        roles = roles.split() if isinstance(roles, str) else roles
        return Caller(claims["sub"], roles, DEFAULT_TENANT if tenant is None else tenant, claims)


def _read_key(key: str) -> tuple[Any, Sequence[str]]:
    if "-----BEGIN" not in key:
        if len(key.encode()) < _SHORTEST_SECRET:
            raise UsageError(f"a secret for tokens needs at least {_SHORTEST_SECRET} bytes")
        return key, ("HS256", "HS384", "HS512")
    try:
        public = load_pem_public_key(key.encode())
    except (ValueError, UnsupportedAlgorithm):
        raise UsageError("the key for tokens is in PEM, but is not a public key") from None
    return public, _algorithms_for(public)


def _algorithms_for(key: object) -> Sequence[str]:
    """The key decides, never the token."""
    for kind, algorithms in _ALGORITHMS:
        if isinstance(key, kind):
            return algorithms
    raise UsageError("the key for tokens is not a public key of RSA, ECDSA or EdDSA")


def _claim(claims: Mapping[str, Any], name: str) -> Any:
    if name in claims:  # Some providers name their claims by URLs.
        return claims[name]
    outer, _, inner = name.partition(".")
    return _claim(claims[outer], inner) if isinstance(claims.get(outer), dict) else None
