"""Who is calling, and what is required of them."""

import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from inspect import isawaitable
from typing import Any, TypeAlias

from fastapi import HTTPException, Request

from stateflows_es.behaviors.functions import name_of
from stateflows_es.model.errors import UsageError
from stateflows_es.model.keys import DEFAULT_TENANT

logger = logging.getLogger("stateflows")

MAX_NAME_LENGTH = 256


@dataclass(frozen=True, slots=True)
class Caller:
    """Someone whom a request has been shown to come from. They reach the instances of their `tenant` alone."""

    name: str
    roles: Collection[str] = ()
    tenant: str = DEFAULT_TENANT
    claims: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for what, text in ("name", self.name), ("tenant", self.tenant):
            if not (isinstance(text, str) and 0 < len(text) <= MAX_NAME_LENGTH and text.isprintable()):
                raise UsageError(f"a caller's {what} is printable text of 1 to {MAX_NAME_LENGTH} characters")
        if not (isinstance(self.roles, list | tuple | set | frozenset) and all(type(r) is str for r in self.roles)):
            raise UsageError("a caller's roles are a list of names")


Scheme: TypeAlias = Callable[[Request], Caller | Awaitable[Caller | None] | None]
"""Gives None if the request has no credentials of its kind, and raises `HTTPException` for wrong ones."""
Policy: TypeAlias = Callable[[Caller, str | None], bool | Awaitable[bool]]
"""Gets the instance's name, or None for a route that is about no single instance."""


@dataclass(frozen=True, slots=True)
class Requirement:
    """Any of the roles, the scheme and the policy. Each needs a caller."""

    roles: frozenset[str] = frozenset()
    scheme: str | None = None
    policy: Policy | None = None

    async def objection(self, caller: Caller, scheme: str | None, instance: str | None) -> str | None:
        if self.roles and self.roles.isdisjoint(caller.roles):
            return f"this needs the role {' or '.join(sorted(self.roles))}"
        if self.scheme not in (None, scheme):
            return f"this needs credentials of the scheme {self.scheme}"
        if self.policy is None:
            return None
        try:
            verdict = self.policy(caller, instance)
            if (await verdict if isawaitable(verdict) else verdict) is True:
                return None
        except Exception:
            logger.exception("the policy %s failed, so %s is denied", name_of(self.policy), caller.name)
        name = name_of(self.policy)
        return f"{f'the policy {name}' if name.isidentifier() else 'a policy'} does not allow this"


async def identify(request: Request, schemes: Mapping[str, Scheme]) -> tuple[Caller | None, str | None]:
    """The caller, and the first scheme that knows them. A token that one scheme refuses may be another's."""
    refusal = None
    for name, scheme in schemes.items():
        try:
            found = scheme(request)
            caller = await found if isawaitable(found) else found
        except HTTPException as error:
            refusal = refusal or error
            continue
        except Exception:
            logger.exception("the authentication scheme %s failed", name)
            refusal = refusal or unauthorized("the credentials could not be checked; the gateway's log says why")
            continue
        if isinstance(caller, Caller):
            return caller, name
    if refusal is not None:
        raise refusal
    return None, None


def unauthorized(reason: str) -> HTTPException:
    return HTTPException(401, reason, {"WWW-Authenticate": "Bearer"})
