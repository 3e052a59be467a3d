"""Everything that a user has declared about a state machine, as validation and the engine read it."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from stateflows_es.behaviors.machines.handlers import Action
from stateflows_es.behaviors.machines.vertices import Region
from stateflows_es.model.events import Event


@dataclass
class Initializer:
    event: type[Event] | None
    function: Any
    site: str


@dataclass
class Blueprint:
    version: int
    data_type: type[BaseModel] | None
    root: Region[Any]
    publish_info: bool
    max_default_rounds: int
    initializers: list[Initializer] = field(default_factory=list)
    finalizers: list[Action[Any]] = field(default_factory=list)
