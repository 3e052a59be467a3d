"""Finds everything that is wrong with an activity's definition (AC-40 to AC-42)."""

from stateflows_es.behaviors.activities.graph import Graph
from stateflows_es.behaviors.activities.wiring import wire


def find_mistakes(graph: Graph) -> list[str]:
    return [f"{site}: {message}" for site, message in (*graph.mistakes, *wire(graph))]
