"""Where the console's page and JSON lie."""

from functools import cache, partial

from fastapi import Response

from stateflows_es.http.console import access, classes, instances, lag, letters, listing, relay, sending, timeline
from stateflows_es.http.console.access import DASHBOARD
from stateflows_es.http.console.files import add_files
from stateflows_es.http.routes import Route
from stateflows_es.http.site import Handler, Site
from stateflows_es.http.visits import Visit

_API: dict[tuple[str, str], Handler] = {
    ("GET", "app"): classes.describe_app,
    ("GET", "counts"): classes.count_instances,
    ("GET", "diagram"): classes.draw_class,
    ("GET", "instances"): listing.list_instances,
    ("GET", "about"): sending.describe_routes,
    ("GET", "instance"): instances.show_instance,
    ("GET", "history"): timeline.list_turns,
    ("GET", "letters"): letters.list_letters,
    ("POST", "redrive"): letters.redrive,
    ("POST", "discard"): letters.discard,
    ("GET", "lag"): lag.measure_lag,
    ("GET", "relay"): relay.relay,
    ("POST", "relay"): relay.relay,
}
_NAMED = ("history", "letters", "redrive", "discard", "lag")
"""A rule can name these one by one."""


def add_console(site: Site) -> None:
    site.pathless += map(access.listing, site.offerings.values())
    page = Route.of("GET", DASHBOARD)
    home = site.paths.tail(page, f"/{DASHBOARD}")
    add_files(site, page, home)
    fingerprint = cache(partial(classes.fingerprint_of, site))

    async def stamped(handler: Handler, visit: Visit) -> Response:
        """So that an open page can tell when the gateway has other code."""
        response = await handler(visit)
        response.headers["Stateflows-Definitions"] = fingerprint()
        return response

    for (method, name), handler in _API.items():
        site.add(
            Route.of(method, DASHBOARD, *[name] * (name in _NAMED)), f"{home}/api/{name}", partial(stamped, handler)
        )
