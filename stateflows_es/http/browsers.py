"""Keeps other origins' pages, and other machines, from using a gateway that did not invite them."""

from collections.abc import Collection
from ipaddress import ip_address

from fastapi import HTTPException, Request

from stateflows_es.model.errors import excerpt

NO_POLICY = (
    "nobody has said who may call. Give Gateway(authentication=), or set STATEFLOWS_JWT_KEY or "
    "STATEFLOWS_JWT_JWKS_URL. To let everyone in, give public=True or --public"
)

_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")


def require_own_origin(request: Request, origins: Collection[str]) -> None:
    """Browsers name the origin of all that can change something or be read, and say when any request is foreign."""
    headers = request.headers
    origin, site = headers.get("origin", "").lower(), headers.get("sec-fetch-site")
    if site in ("same-origin", "none") or origin in origins:
        return
    if site is not None or (origin and origin.partition("://")[2] != headers.get("host", "").lower()):
        raise HTTPException(403, "pages of another origin may not call the gateway; see STATEFLOWS_GATEWAY_ORIGINS")


def require_known_host(request: Request, hosts: Collection[str]) -> None:
    """For callers without credentials. Whoever owns a domain can point it here, and their page is then no stranger."""
    given = request.headers.get("host", "").lower()
    name = given[1:].partition("]")[0] if given.startswith("[") else given.partition(":")[0]
    is_nobodys = "." not in name or name.endswith(".localhost") or _is_address(name)
    if not (is_nobodys or name in hosts or given in hosts or "*" in hosts):
        raise HTTPException(403, f"the gateway does not go by {excerpt(name)}; list it in STATEFLOWS_GATEWAY_HOSTS")


def require_this_machine(request: Request) -> None:
    """A mounted gateway cannot know at its start where its server listens."""
    ends = [end[0] for end in (request.scope.get("server"), request.scope.get("client")) if end]
    is_remote = any(_is_address(end) and not is_loopback(end) for end in ends)
    if is_remote or any(header in request.headers for header in _PROXY_HEADERS):
        raise HTTPException(403, f"the gateway serves only its own machine, since {NO_POLICY}")


def is_loopback(address: str) -> bool:
    parsed = ip_address(address)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


def _is_address(text: str) -> bool:
    try:
        ip_address(text)
    except ValueError:
        return False
    return True
