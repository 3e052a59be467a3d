"""Tokens from an endpoint."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from stateflows_es.kafka import tokens
from stateflows_es.kafka.refusals import Refusal
from stateflows_es.local.ports import choose_port
from stateflows_es.settings import Settings
from tests.security.issuer import SECRET


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=time.time(), time=lambda: clock.now)
    monkeypatch.setattr(tokens, "time", clock)
    return clock


@pytest.fixture
def token(issuer, authority):
    def token(**others):
        given = {"security_protocol": "SASL_SSL", "ssl_ca_file": authority.file} | issuer.settings | others
        return tokens.current_token(Settings.read(**given))

    return token


async def test_one_is_shared_renewed_early_and_kept_while_the_endpoint_fails(issuer, token, clock, caplog):
    [first] = set(await asyncio.gather(token(), token(), token()))
    clock.now += 0.6 * issuer.seconds
    assert await token() == first and len(issuer.forms) == 1

    clock.now += 0.2 * issuer.seconds
    assert (second := await token()) != first

    issuer.answer = 503, {}
    clock.now += 0.9 * issuer.seconds
    assert [await token(), await token()] == [second, second] and len(issuer.forms) == 3
    assert "answers HTTP 503. The last token is good for" in caplog.text
    clock.now += 0.2 * issuer.seconds
    with pytest.raises(Refusal, match="HTTP 503"):
        await token()

    issuer.answer = 200, {"access_token": "third", "expires_in": "3599"}
    clock.now += 1
    assert await token() == "third"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((400, {"error": "invalid_scope", "error_description": SECRET}), "HTTP 400 (invalid_scope); check"),
        ((302, {}), "answers HTTP 302"),
        ((200, SECRET), "answers with no access_token"),
        ((200, {"access_token": "two\x01parts"}), "answers with no access_token"),
    ],
)
async def test_an_answer_that_is_of_no_use(issuer, token, answer, cause):
    issuer.answer = answer
    with pytest.raises(Refusal, match="STATEFLOWS_OAUTH_TOKEN_URL") as refused:
        await token()
    assert cause in str(refused.value) and SECRET not in str(refused.value)


async def test_an_endpoint_that_is_not_trusted_or_not_there(issuer, token, stranger):
    with pytest.raises(Refusal, match="certificate verify failed"):
        await token(ssl_ca_file=stranger.file)
    with pytest.raises(Refusal, match=r"cannot be reached: .*refused"):
        await token(oauth_token_url=f"http://127.0.0.1:{choose_port([])}")
    assert issuer.forms == []
