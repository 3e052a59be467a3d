"""Checks what a caller sends against its model, so that a mistake leaves no turn and no dead letter."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from stateflows_es.http.casing import casing_of
from stateflows_es.model.outcome import Problem, problem
from stateflows_es.model.values import Codec, codec_of, problems_of


class Invalid(Exception):
    """Its arguments are the problems."""


def read_value(data: bytes, annotation: Any, codec: Codec[Any], place: str = "") -> tuple[bytes, object]:
    """Its form on the wire, and itself. `place` leads the names of the members at fault."""
    written = casing_of(annotation, "validation")(data)
    try:
        return written, codec.from_wire(written)
    except ValidationError as error:
        raise Invalid(*(recased(each, annotation, place) for each in problems_of(error))) from None
    except Exception:  # A validator that breaks is the worker's to report, with a dead letter.
        return written, None


def read_event(data: bytes, models: Sequence[type]) -> tuple[bytes, object]:
    """As the first model that it fits. Only the worker knows which version the instance is on, and checks it again."""
    refusals = []
    for model in models:
        try:
            return read_value(data, model, codec_of(model))
        except Invalid as invalid:
            refusals.append(invalid)
    raise refusals[0]


def recased(found: Problem, annotation: Any, place: str = "") -> Problem:
    members = [casing_of(annotation, "validation").path(member) for member in found.members]
    if place:
        members = [f"{place}.{member}" for member in members] or [place]
    return problem(found.message, *members)
