"""The figures as Markdown, in the form that docs/benchmark.md has."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import median

from comparison import sizing, targets
from comparison.figures import DEFAULT, OURS, PAIR, PLAIN, TITLES, Figures, Run


def markdown(figures: Figures) -> str:
    parts = [f"On {figures.machine}. Each figure is the median of its rounds."]
    for section in _targets, _throughput, _storage, _latency, _others, _sizing:
        parts += section(figures)
    return "\n\n".join(parts) + "\n"


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]], align: str = "--:") -> Iterator[str]:
    if lines := [f"| {' | '.join(row)} |" for row in rows]:
        yield "\n".join([f"| {' | '.join(heads)} |", "|---|" + f"{align}|" * (len(heads) - 1), *lines])


def _ratio(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _targets(figures: Figures) -> Iterator[str]:
    def row(target: targets.Target) -> list[str]:
        verdict = "met" if target.is_met else "**MISSED**"
        return [
            target.title,
            _ratio(target.value) + target.unit,
            f"{_ratio(min(target.rounds))} to {_ratio(max(target.rounds))}" if len(target.rounds) > 1 else "",
            f"{target.bound} {target.limit:g}{target.unit}",
            f"{target.aim:g}{target.unit}" if target.aim else "",
            "met, with the aim" if target.aim and target.reaches(target.aim) else verdict,
        ]

    return _table(
        ["Stateflows ES", "Measured", "Range", "Target", "Aim", "Result"], map(row, targets.measured(figures))
    )


def _in_order(figures: Figures) -> dict[str, list[Run]]:
    return {name: figures.runs[name] for name in TITLES if name in figures.runs}


def _throughput(figures: Figures) -> Iterator[str]:
    def row(name: str, runs: list[Run]) -> list[str]:
        rates = [run.rate for run in runs]
        return [
            TITLES[name],
            f"{runs[0].events:,}",
            str(len(runs)),
            f"{median(rates):,.0f}",
            f"{min(rates):,.0f} to {max(rates):,.0f}" if len(runs) > 1 else "",
            f"{median(run.cpu_seconds / run.events for run in runs) * 1e6:,.0f}",
            f"{median(run.server_cpu_seconds / run.events for run in runs) * 1e6:,.1f}",
            f"{median(run.megabytes for run in runs):,.0f}",
        ]

    heads = ["Contender", "Events", "Rounds", "Events/s", "Range", "CPU µs per event", "Its server's", "Peak MB"]
    return _table(heads, (row(name, runs) for name, runs in _in_order(figures).items()))


def _storage(figures: Figures) -> Iterator[str]:
    def row(name: str, runs: list[Run]) -> list[str]:
        sizes = {topic: median(run.stored_bytes[topic] / run.events for run in runs) for topic in runs[0].stored_bytes}
        parts = ", ".join(f"{topic} {size:,.0f}" for topic, size in sorted(sizes.items()) if size >= 0.5)
        return [TITLES[name], f"{sum(sizes.values()):,.0f}", parts]

    stored = {name: runs for name, runs in _in_order(figures).items() if runs[0].stored_bytes}
    shown = (row(name, runs) for name, runs in stored.items() if name in (PLAIN, DEFAULT) or name not in OURS)
    return _table(["Bytes stored per event", "In all", "By topic"], shown, "---")


def _latency(figures: Figures) -> Iterator[str]:
    fields = "p50_ms", "p99_ms", "sender_p99_late_ms", "cpu_us_per_event", "server_cpu_us_per_event"
    rows = (
        [TITLES[name], f"{median(run.rate for run in runs):,.0f}"]
        + [f"{median(getattr(run, field) for run in runs):,.1f}" for field in fields]
        for name, runs in figures.paced.items()
    )
    heads = [
        "At half load",
        "Events/s",
        "p50 ms",
        "p99 ms",
        "Sender late, p99 ms",
        "CPU µs per event",
        "The broker's",
    ]
    return _table(heads, rows)


def _others(figures: Figures) -> Iterator[str]:
    rows = []
    if idle := figures.idle:
        rows.append(["Send to reply when idle, p50", f"{median(run.p50_ms for run in idle):.2f} ms"])
        rows.append(["A bare transactional round trip, p50", f"{median(run.bare_p50_ms for run in idle):.2f} ms"])
    for change in figures.changes:
        rows.append(["Journal record for one field of a 100 B instance", f"{change.small_bytes:,.0f} B"])
        rows.append(["The same, of a 100 KB instance", f"{change.large_bytes:,.0f} B"])
    if colds := figures.recoveries:
        rows.append([f"Cold recovery of {colds[0].instances:,} instances", f"{median(c.seconds for c in colds):.2f} s"])
        rows.append(["The same, with the worker's start-up", f"{median(c.with_start_up for c in colds):.2f} s"])
    return _table(["Behind the other ratios", "Measured"], rows)


def _sizing(figures: Figures) -> Iterator[str]:
    if PAIR in figures.runs and PLAIN in figures.paced:
        yield from _table(["A million events a second, on paper", "Needs"], sizing.rows(figures), "---")
