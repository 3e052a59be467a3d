"""Finds everything that is wrong with an activity's definition (AC-40 to AC-42), so that it can be reported at once."""

from datetime import timedelta
from typing import Any

from stateflows_es.behaviors.actions.annotations import is_event
from stateflows_es.behaviors.activities.graph import SCOPES, Graph
from stateflows_es.behaviors.activities.validation_flows import in_flows
from stateflows_es.behaviors.activities.validation_nodes import in_function, in_nodes
from stateflows_es.behaviors.activities.validation_types import in_types
from stateflows_es.behaviors.activities.wiring import Mistakes, wire
from stateflows_es.behaviors.checks import in_data_type, in_event_types
from stateflows_es.behaviors.functions import name_of
from stateflows_es.model.events import Initialize, wire_name
from stateflows_es.model.tokens import TokensInput

# The engine recurses into scopes, and a status is JSON with two levels for each.
MAX_NESTING = 32


def find_mistakes(graph: Graph) -> list[str]:
    """In the order of their lines."""
    mistakes = [*_in_options(graph), *_in_data(graph.root.site, graph.data_type), *graph.mistakes]
    mistakes += [*_in_initializers(graph), *_in_events(graph)]
    mistakes += [*_in_nesting(graph)] or [*wire(graph), *in_nodes(graph), *in_flows(graph), *in_types(graph)]
    mistakes.sort(key=lambda mistake: _place_of(mistake[0]))
    return list(dict.fromkeys(f"{site}: {message}" for site, message in mistakes))


def _place_of(site: str) -> tuple[str, int]:
    file, _, line = site.rpartition(":")
    return file, int(line)


def _in_nesting(graph: Graph) -> Mistakes:
    scopes = [graph.root]
    for _ in range(MAX_NESTING + 1):
        scopes = [node for scope in scopes for node in scope.nodes if node.kind in SCOPES]
    for scope in scopes:
        yield scope.site, f"{scope.title} is inside {MAX_NESTING} scopes, and they nest no deeper than that"


def _in_options(graph: Graph) -> Mistakes:
    site, limit = graph.root.site, graph.max_queued_stream_events
    if not graph.root.nodes:
        yield site, f"the activity {graph.root.name} has no nodes; start with initial(), input(T) or accept(E)"
    if not isinstance(graph.publish_info, bool):
        yield site, f"publish_info= takes True or False, not {graph.publish_info!r}"
    if type(limit) is not int or limit < 1:
        yield site, f"max_queued_stream_events= takes a whole number from 1 up, not {limit!r}"
    for option, span in (("checkpoint_every", graph.checkpoint_every), ("barrier_timeout", graph.barrier_timeout)):
        if not isinstance(span, timedelta) or span < timedelta(0):
            yield site, f"{option}= takes a timedelta that is not negative, not {span!r}"


def _in_data(site: str, data_type: Any) -> Mistakes:
    if mistakes := list(in_data_type(site, data_type, needs_defaults=False)):
        yield from mistakes
    elif data_type is not None:
        for name, field in data_type.model_fields.items():
            if field.is_required():
                yield site, f"{data_type.__name__}.{name} needs a default, which an initializer may then change"


def _in_initializers(graph: Graph) -> Mistakes:
    for index, (event, function) in enumerate(graph.initializers):
        if twin := next((other for other in graph.initializers[:index] if other.event is event), None):
            which = "a default initializer" if event is None else f"an initializer for {name_of(event)}"
            yield function.site, f"{graph.root.title} already has {which}, at {twin.function.site}"
        yield from in_function(
            function, f"an initializer of {graph.root.name}", "ctx", *([] if event is None else ["event"])
        )


def _in_events(graph: Graph) -> Mistakes:
    starts = [(each.function.site, each.event) for each in graph.initializers]
    uses = [(site, event) for site, event in starts if event not in (None, Initialize)]
    uses += [(node.site, event) for node in graph.root.walk() if node.kind == "accept" for event in node.types]
    yield from in_event_types(uses, "an activity cannot accept or start on")
    for site, event in uses:
        if event is TokensInput:
            yield site, "TokensInput goes to the input pins, so no node or initializer can take it; use input(T)"
        elif is_event(event) and wire_name(event) == wire_name(TokensInput):
            yield site, "TokensInput is a built-in event; give yours another wire name with name="
