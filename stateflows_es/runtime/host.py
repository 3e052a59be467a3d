"""What the partitions of one worker share."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.behaviors.services import Services
from stateflows_es.behaviors.sources import Source
from stateflows_es.behaviors.spans import Tracer
from stateflows_es.runtime.meter import Meter
from stateflows_es.runtime.pace import Pace
from stateflows_es.runtime.payloads import Payloads
from stateflows_es.runtime.ports import Clock, Log
from stateflows_es.runtime.versions import Versions
from stateflows_es.settings import Settings


@dataclass(frozen=True)
class Host:
    pipelines: Mapping[str, Pipeline]
    settings: Settings
    log: Log
    clock: Clock
    pace: Pace
    services: Services = field(default_factory=Services)
    app: str = ""
    sources: Mapping[str, Source] = field(default_factory=dict)
    versions: Versions = field(default_factory=Versions)
    payloads: Payloads = field(default_factory=Payloads)
    meter: Meter | None = None
    tracer: Tracer | None = None
