"""Fits any key, text or JSON into what PostgreSQL takes. The exact values are kept beside these, as bytes."""

import json
import re
from hashlib import sha256
from itertools import accumulate
from urllib.parse import quote

import msgspec

# Two of these fit in a btree's entry, which holds about 2,700 bytes.
LONGEST_KEY = 1000
_DIGEST_DIGITS = 32
SHARED_START = LONGEST_KEY - _DIGEST_DIGITS - 1
"""This much of a key is always in its short form."""

NUMBER = r"-?[0-9]{1,1000}(\.[0-9]{1,1000})?([eE][+-]?[0-9]{1,3})?"
"""Well within what `numeric` holds."""

_NUMBER = re.compile(NUMBER)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_MAY_NOT_FIT = re.compile(r"\\u(?:0000|[dD][89a-fA-F])|[0-9][eE][+-]?[0-9]{4}|(?<![0-9])[0-9]{1001}")
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|-?[0-9][0-9.eE+-]*+|-?Infinity|NaN', re.DOTALL)
_NO_BRACKET = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"|[^"\[\]{}]++)++')
_DEEPEST = 500
_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode


def short_key(key: str) -> str:
    """For ASCII, as keys are. No key has a `#`."""
    if len(key) <= LONGEST_KEY:
        return key
    return f"{key[:SHARED_START]}#{sha256(key.encode()).hexdigest()[:_DIGEST_DIGITS]}"


def key_columns(key: str) -> tuple[str, str | None]:
    return (key, None) if len(key) <= LONGEST_KEY else (short_key(key), key)


def key_part(name: str) -> str:
    """As it stands in a key. One that is not UTF-8 is in none."""
    return quote(name, safe="", errors="surrogatepass")


def as_text(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text)


def as_jsonb(data: bytes) -> str:
    """What is no JSON, or is nested too deeply, becomes one string."""
    try:
        text = data.decode()
        if _MAY_NOT_FIT.search(text) or "NaN" in text or "Infinity" in text:
            text = _TOKEN.sub(_fit, text)
        _check_syntax(text)
        if len(text) <= 2 * _DEEPEST or _depth_of(text) <= _DEEPEST:
            return text
    except (ValueError, RecursionError):
        pass
    return json.dumps(as_text(data.decode(errors="backslashreplace")))


def _depth_of(text: str) -> int:
    """Or any number that is above it and within the limit."""
    if (opened := text.count("[") + text.count("{")) <= _DEEPEST:
        return opened
    return max(accumulate(1 if bracket in "[{" else -1 for bracket in _NO_BRACKET.sub("", text)), default=0)


def _fit(match: re.Match[str]) -> str:
    token = match[0]
    if token[0] == '"':
        return json.dumps(as_text(json.loads(token))) if "\\u" in token else token
    return token if _NUMBER.fullmatch(token) else f'"{token}"'
