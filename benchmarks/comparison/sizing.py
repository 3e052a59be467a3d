"""On paper, what a million events a second needs. docs/benchmark.md gives the reasons."""

import math
from collections.abc import Iterator
from statistics import median

from fines import PARTITIONS

from comparison.figures import PAIR, PLAIN, Figures

RATE, LOAD, REPLICAS = 1_000_000, 0.5, 3
BROKER_CORES, BROKER_DISK_MB_S, BROKER_NETWORK_MB_S, BROKER_REPLICAS, BROKER_TB = 16, 500, 1250, 4000, 16


def rows(figures: Figures) -> Iterator[tuple[str, str]]:
    runs, paced = figures.runs[PLAIN], figures.paced[PLAIN]
    core_seconds = median(run.cpu_seconds / run.events for run in figures.runs[PAIR])
    workers = math.ceil(RATE * max(core_seconds, median(1 / run.rate for run in runs)) / LOAD)
    partitions, topics = workers * PARTITIONS, len(runs[0].stored_bytes)
    written = RATE * median(sum(run.stored_bytes.values()) / run.events for run in runs) / 1e6
    journaled = RATE * median(run.stored_bytes["journal"] / run.events for run in runs) / 1e6
    cores = RATE * median(run.server_cpu_us_per_event for run in paced) / 1e6
    needs = {
        "CPU": (f"{cores * REPLICAS:,.0f} cores", cores * REPLICAS / BROKER_CORES),
        "disk writes": (f"{written * REPLICAS:,.0f} MB/s", written * REPLICAS / BROKER_DISK_MB_S),
        "network": (f"{written * REPLICAS:,.0f} MB/s", written * REPLICAS / BROKER_NETWORK_MB_S),
        "replicas": (f"{partitions * topics * REPLICAS:,}", partitions * topics * REPLICAS / BROKER_REPLICAS),
    }
    first = max(needs, key=lambda name: needs[name][1])
    brokers = max(REPLICAS, math.ceil(needs[first][1] / LOAD))
    terabytes_a_day = journaled * REPLICAS * 86_400 / 1e6

    yield "Workers, one core each", f"{workers:,}"
    yield "Partitions", f"{partitions:,}"
    for name, (amount, full) in needs.items():
        yield f"Brokers' {name}", f"{amount}, all that {full:.1f} brokers have"
    yield "Brokers", f"{brokers}, limited first by {first}"
    days = brokers * BROKER_TB / terabytes_a_day
    yield "Journal's growth", f"{terabytes_a_day:,.0f} TB a day, which fills their disks in {days:.1f} days"
