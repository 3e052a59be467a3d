"""Serves the page and its static files. They hold no data, so they need no caller."""

import hashlib
from functools import partial
from pathlib import Path

from fastapi import Response

from stateflows_es.http.routes import Route
from stateflows_es.http.site import Site
from stateflows_es.http.visits import Visit

_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def add_files(site: Site, route: Route, home: str) -> None:
    """Each file is a route, so no part of a request ever becomes a file's name."""
    # The page's links are relative, so they follow its path however the gateway is mounted.
    page, last = (_STATIC / "index.html").read_bytes(), home.rpartition("/")[2]
    files = {
        home: (page.replace(b'"static/', f'"{last}/static/'.encode()), "text/html"),
        f"{home}/": (page, "text/html"),
    }
    for file in sorted(_STATIC.rglob("*")):
        if file.suffix in _MEDIA_TYPES and file.suffix != ".html":
            files[f"{home}/static/{file.relative_to(_STATIC).as_posix()}"] = (
                file.read_bytes(),
                _MEDIA_TYPES[file.suffix],
            )
    for path, (content, media_type) in files.items():
        headers = _HEADERS | {"ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"'}
        site.add(route, path, partial(_serve, content, media_type, headers), is_open=True)


async def _serve(content: bytes, media_type: str, headers: dict[str, str], visit: Visit) -> Response:
    if visit.request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=media_type)
