"""Behavior keys: `tenant/Kind/Name/instance`, each part percent-encoded."""

import re
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Self
from urllib.parse import quote, unquote_to_bytes

from typing_extensions import TypeVar

from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.model.topics import PREFIX_RULE, is_prefix

D_co = TypeVar("D_co", covariant=True, default=Any)
"""The type of an instance's data."""

DEFAULT_TENANT = "host"
MAX_KEY_BYTES = 4096

# The limit is on the canonical spelling. Another may write each byte as an escape.
_LONGEST_SPELLING = 3 * MAX_KEY_BYTES
_NEEDS_NO_ENCODING = re.compile(r"[\w.~-]++/[\w.~-]++/[\w.~-]++/[\w.~-]*+", re.ASCII)
is_plain_key = _NEEDS_NO_ENCODING.fullmatch
_STRAY_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")


class Key(NamedTuple):
    """The decoded parts of a key. `str()` gives its one canonical spelling."""

    tenant: str
    kind: str
    name: str
    instance: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if len(text) > _LONGEST_SPELLING:
            raise _too_long(text)
        parts = text.split("/")
        if len(parts) != 4 or not all(parts[:3]):
            raise UsageError(
                f"{excerpt(text)} is not a behavior key: expected tenant/Kind/Name/instance, such as "
                "host/StateMachine/Order/42, with any / inside a part written %2F"
            )
        if _STRAY_PERCENT.search(text):
            raise UsageError(f"the key {excerpt(text)} has a % that starts no escape; write it %25")
        try:
            return cls(*(unquote_to_bytes(part).decode() for part in parts))
        except UnicodeError:
            raise UsageError(f"the key {excerpt(text)} is not UTF-8") from None

    def __str__(self) -> str:
        return _check_length("/".join(map(_encode, self)))


def canonical(text: str) -> str:
    """The one spelling shared by all equivalent percent-encodings of a key."""
    return text if len(text) <= MAX_KEY_BYTES and _NEEDS_NO_ENCODING.fullmatch(text) else str(Key.parse(text))


def class_key(kind: str, name: str) -> str:
    return f"{kind}/{_encode(name)}"


def instance_key(class_key: str, instance: str) -> str:
    """The canonical key of an instance in the default tenant."""
    is_plain = instance.isascii() and instance.isalnum()
    return _check_length(f"{DEFAULT_TENANT}/{class_key}/{instance if is_plain else _encode(instance)}")


def class_of(key: str) -> str:
    """The `Kind/Name` of a canonical key."""
    return key[key.index("/") + 1 : key.rindex("/")]


def relative_of(key: str, class_key: str) -> str:
    """The instance of another class that has this one's tenant and name."""
    return _check_length(f"{key[: key.index('/')]}/{class_key}{key[key.rindex('/') :]}")


def _encode(part: str) -> str:
    try:
        return quote(part, safe="")
    except UnicodeEncodeError:
        raise UsageError(f"{excerpt(part)} cannot be part of a key: it is not UTF-8") from None


def _check_length(text: str) -> str:
    if len(text) > MAX_KEY_BYTES:
        raise _too_long(text)
    return text


def _too_long(text: str) -> UsageError:
    return UsageError(f"the key {excerpt(text)} is longer than the limit of {MAX_KEY_BYTES} bytes")


@dataclass(frozen=True, slots=True)
class Target(Generic[D_co]):
    """An instance to send to: `behavior["42"]`, or `Target(key)` without the behavior's code.

    One in another app is `other_app[behavior["42"]]`, or `Target(key, app="billing")`.
    """

    key: str
    app: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", canonical(self.key))
        if self.app is not None and not is_prefix(self.app):
            raise UsageError(f"app= takes an app's name, which is {PREFIX_RULE}; not {self.app!r}")

    def __str__(self) -> str:
        return self.key

    def in_tenant(self, tenant: str) -> "Target[D_co]":
        """The instance of the same name in another tenant, which shares nothing with this one."""
        if not isinstance(tenant, str) or not tenant:
            raise UsageError(f"a tenant is named by text that is not empty, not by {tenant!r}")
        return Target(_encode(tenant) + self.key[self.key.index("/") :], self.app)
