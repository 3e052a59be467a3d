"""What a seed decides before its run begins. Most take only some kinds of fault, which then go deeper."""

from dataclasses import dataclass
from pathlib import Path

from stateflows_es.settings import Settings

# The runtime's sizes, with smaller values that let a short run reach what only a large deployment would.
_SHRINKABLE = {
    "runtime.ledger.PART_BYTES runtime.snapshots.PART_BYTES runtime.superseded.PART_BYTES": (100, 400),
    "runtime.ledger._FULL_RECORDS": (1, 3),
    "runtime.snapshots._SLICE_BYTES": (1, 300),
    "runtime.sequencer._SLICE_TURNS": (1, 2),
    "runtime.restore._LONGEST_CHEAP_TAIL": (0, 10),
    "runtime.restore._PATCHED_BYTES runtime.restore._HELD_IMAGE_BYTES": (1,),
    "runtime.schedule._WINDOW": (1, 3),
    "runtime.notifications.outboxes._STEP_DELIVERIES": (1,),
    "runtime.streams.barrier._INPUTS": (1, 2),
    "runtime.streams.barrier._OUTPUTS": (1, 3),
    "runtime.streams.lap._WINDOW_BYTES runtime.streams.lap._BUSY_WINDOW_BYTES": (1,),
}


@dataclass
class Plan:
    workers: int
    partitions: int
    operations: int
    kinds_of_fault: list[str]
    faults: int
    steps_between_faults: int
    upgrade_at: int | None
    """The operation at which release 2 is rolled out. At 0 the workers begin with it."""
    latency: float
    clock_seconds: float
    fetch_offsets: int
    settings: Settings
    sizes: dict[str, int]

    def __str__(self):
        settings = {
            name: getattr(self.settings, name) for name in sorted(self.settings.model_fields_set - {"state_dir"})
        }
        sizes = {name.removeprefix("stateflows_es.runtime."): size for name, size in self.sizes.items()}
        return ", ".join(
            f"{name}={value}" for name, value in (vars(self) | {"settings": settings, "sizes": sizes}).items()
        )


def draw_plan(random, kinds_of_fault):
    pick = random.choice
    operations = pick([15, 25, 25, 40, 60])
    settings = Settings.model_construct(
        state_dir=Path("unused"),
        session_timeout=pick([1, 2, 10]),
        transaction_timeout=pick([1, 2, 10]),
        send_timeout=pick([2, 5, 30]),
        shutdown_timeout=pick([0, 0.01, 10]),
        snapshot_turns=pick([3, 10, 40, 20_000]),
        snapshot_period=pick([0.3, 5, 30]),
        mailbox_events=pick([1, 3, 1000]),
        mailbox_wait=pick([0.01, 60]),
        memory_cache_mb=pick([0.0001, 64]),
    )
    shrunk = {names: pick(values) for names, values in _SHRINKABLE.items() if random.random() < 0.3}
    return Plan(
        workers=pick([2, 2, 3]),
        partitions=pick([1, 2, 2, 3, 3, 4]),
        operations=operations,
        kinds_of_fault=random.sample(kinds_of_fault, pick([2, 4, 8, len(kinds_of_fault)])),
        faults=pick([4, 8, 16]),
        steps_between_faults=pick([20, 60, 200]),
        upgrade_at=pick([None, 0, 0, random.randrange(1, operations // 2)]),
        latency=pick([0.0005, 0.003, 0.02]),
        clock_seconds=pick([0, 0, 0.0001, 0.001]),
        fetch_offsets=pick([1, 3, 2000, 2000]),
        settings=settings,
        sizes={f"stateflows_es.{name}": size for names, size in shrunk.items() for name in names.split()},
    )
