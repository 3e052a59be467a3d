"""Bearer tokens."""

import base64
import hmac
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from fastapi import FastAPI, HTTPException, Request

from stateflows_es import StateflowsError
from stateflows_es.http import Jwt
from tests.http.support import SECRET, hosted, serving, token

RSA = rsa.generate_private_key(65537, 2048)


def pem(private):
    return private.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


async def caller_of(scheme, text):
    return await scheme(Request({"type": "http", "headers": [(b"authorization", f"bearer {text}".encode())]}))


async def refusal_of(scheme, text, code=401):
    with pytest.raises(HTTPException) as raised:
        await caller_of(scheme, text)
    assert raised.value.status_code == code
    return raised.value.detail


@pytest.mark.parametrize(
    ("private", "algorithm"),
    [
        (RSA, "RS256"),
        (ec.generate_private_key(ec.SECP256R1()), "ES256"),
        (ed25519.Ed25519PrivateKey.generate(), "EdDSA"),
    ],
)
async def test_a_public_key_checks_its_own_algorithms(private, algorithm):
    caller = await caller_of(Jwt(key=pem(private)), token(key=private, algorithm=algorithm, roles=["a"], tenant="t"))
    assert (caller.name, caller.roles, caller.tenant, caller.claims["sub"]) == ("ann", ["a"], "t", "ann")


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"exp": 1_000_000}, "expired"),
        ({"exp": None}, "exp"),
        ({"sub": None}, "sub"),
        ({"sub": ""}, "name"),
        ({"nbf": time.time() + 86400}, "not yet valid"),
        ({"aud": "other"}, "Audience"),
        ({"aud": None}, "aud"),
        ({"iss": "other"}, "issuer"),
        ({"key": SECRET[::-1]}, "Signature"),
        ({"key": None, "algorithm": "none"}, "alg"),
        ({"tenant": ""}, "tenant"),
        ({"tenant": ["a", "b"]}, "tenant"),
        ({"tenant": "a\0"}, "tenant"),
        ({"roles": {"admin": False}}, "roles"),
    ],
)
async def test_a_wrong_token_is_refused_with_its_cause(claims, cause):
    scheme, right = Jwt(key=SECRET, audience="shop", issuer="us"), {"aud": "shop", "iss": "us"}
    assert (await caller_of(scheme, token(**right))).tenant == "host"
    assert cause in await refusal_of(scheme, token(**right | claims))


async def test_a_token_signed_with_the_public_key_as_a_secret_is_refused():
    signed = token().rpartition(".")[0]
    signature = base64.urlsafe_b64encode(hmac.digest(pem(RSA).encode(), signed.encode(), "sha256")).rstrip(b"=")
    assert "alg" in await refusal_of(Jwt(key=pem(RSA)), f"{signed}.{signature.decode()}")
    for garbage in "", "a.b.c", "é":
        await refusal_of(Jwt(key=pem(RSA)), garbage)


async def test_claims_are_found_by_path_and_a_named_tenant_claim_is_required():
    scheme = Jwt(key=SECRET, roles_claim="realm.roles", tenant_claim="urn:shop.org")
    caller = await caller_of(scheme, token(realm={"roles": ["a"]}, **{"urn:shop.org": "acme"}))
    assert (caller.roles, caller.tenant) == (["a"], "acme")
    assert "urn:shop.org" in await refusal_of(scheme, token(tenant="acme"))


async def test_a_key_set_is_fetched_once_and_its_outage_is_a_503():
    provider, fetches = FastAPI(), []

    @provider.get("/keys")
    def keys():
        fetches.append(1)
        return {"keys": [jwt.algorithms.RSAAlgorithm.to_jwk(RSA.public_key(), as_dict=True) | {"kid": "1"}]}

    def signed(kid):
        return token(key=RSA, algorithm="RS256", headers={"kid": kid}, aud="shop")

    async with serving(provider) as http:
        url = str(http.base_url.join("/keys"))
        scheme = Jwt(jwks_url=url, audience="shop")
        assert [(await caller_of(scheme, signed("1"))).name for _ in range(3)] == ["ann"] * 3
        assert len(fetches) == 1
        for number in range(2, 7):
            await refusal_of(scheme, signed(str(number)))
        assert len(fetches) <= 2
        await refusal_of(Jwt(jwks_url=f"{url}/missing", audience="shop"), signed("1"), 503)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "either a key"),
        ({"key": "short"}, "32 bytes"),
        ({"key": "-----BEGIN PRIVATE KEY-----"}, "not a public key"),
        ({"jwks_url": "http://localhost/keys"}, "audience"),
        ({"jwks_url": "keys.json", "audience": "a"}, "begins with"),
    ],
)
def test_an_unsafe_setup_is_refused(options, cause):
    with pytest.raises(StateflowsError, match=cause):
        Jwt(**options)


async def test_the_settings_set_up_tokens(monkeypatch):
    monkeypatch.setenv("STATEFLOWS_JWT_KEY", SECRET)
    monkeypatch.setenv("STATEFLOWS_JWT_TENANT_CLAIM", "org")
    async with hosted() as http:
        await http.read("/classes", 401)
        reply = await http.read("/stateMachines/Lamp/status", headers={"Authorization": f"Bearer {token(org='a/b')}"})
        assert reply["response"]["key"] == "a%2Fb/StateMachine/Lamp/"
