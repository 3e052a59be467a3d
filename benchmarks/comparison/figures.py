"""What is measured, in the form in which it is saved. Each list has one entry for each round."""

from msgspec import Struct

PLAIN, DEFAULT, ASYNC, WIDE, PAIR = "plain", "default", "async", "64-partitions", "two-workers"
WITH_IDS = "ids"
BARE, KAFKA_STREAMS, QUIX, FAUST, DBOS, TEMPORAL = "aiokafka", "kafka-streams", "quix", "faust", "dbos", "temporal"
RECOVERY, HALF_LOAD, IDLE, JOURNAL = "recovery", "half-load", "idle", "journal"

OURS = {
    PLAIN: "Stateflows ES, `publish_info=False`",
    DEFAULT: "Stateflows ES, default settings",
    ASYNC: "Stateflows ES, `async def` handlers",
    WITH_IDS: "Stateflows ES, an id on each event",
    WIDE: "Stateflows ES, 64 partitions",
    PAIR: "Stateflows ES, two workers",
}
TITLES = OURS | {
    BARE: "Bare aiokafka",
    KAFKA_STREAMS: "Kafka Streams",
    QUIX: "Quix Streams",
    FAUST: "Faust",
    DBOS: "DBOS",
    TEMPORAL: "Temporal",
}


class Run(Struct):
    events: int
    seconds: float
    cpu_seconds: float
    megabytes: float
    server_cpu_seconds: float
    stored_bytes: dict[str, int] = {}
    """By topic."""

    @property
    def rate(self) -> float:
        return self.events / self.seconds


class Recovery(Struct):
    instances: int
    seconds: float
    with_start_up: float


class Paced(Struct):
    rate: float
    samples: int
    p50_ms: float
    p99_ms: float
    sender_p99_late_ms: float
    cpu_us_per_event: float
    server_cpu_us_per_event: float


class Idle(Struct):
    p50_ms: float
    bare_p50_ms: float
    cpu_percent: float


class Change(Struct):
    """Journal bytes for changing one field."""

    small_bytes: float
    large_bytes: float


class Figures(Struct):
    machine: str
    runs: dict[str, list[Run]] = {}
    paced: dict[str, list[Paced]] = {}
    recoveries: list[Recovery] = []
    idle: list[Idle] = []
    changes: list[Change] = []
