"""The probes and metrics of `worker --processes`: those of its processes, put together."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from prometheus_client import Metric

from stateflows_es.cli.supervisor_lines import Inquirer, Question
from stateflows_es.monitoring.families import counter
from stateflows_es.monitoring.subject import Verdict
from stateflows_es.settings import Settings

_SILENT = Verdict(False, {"status": "stuck", "cause": "the process does not answer"})


@dataclass
class Standing:
    """What the supervisor knows of one process."""

    inquirer: Inquirer | None = None
    app_name: str | None = None
    restarts: int = 0


class Ensemble:
    def __init__(self, settings: Settings, is_stopping: Callable[[], bool]) -> None:
        self.standings = [Standing() for _ in range(settings.processes)]
        self._prefix = settings.prefix
        self._is_stopping = is_stopping

    def health(self) -> Verdict:
        """A process that has died is the supervisor's to start again, and no reason to end the others."""
        return _joined(self._ask_all("health", Verdict(True, {"status": "starting"}), _SILENT), "alive")

    def readiness(self) -> Verdict:
        verdict = _joined(self._ask_all("readiness", Verdict(False, {"status": "starting"}), _SILENT), "ready")
        return Verdict(False, verdict.details | {"status": "stopping"}) if self._is_stopping() else verdict

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        for number, families in enumerate(self._ask_all("collect", [], [])):
            for family in families:
                samples = [each._replace(labels=each.labels | {"process": str(number)}) for each in family.samples]
                family.samples = []
                merged.setdefault(family.name, family).samples.extend(samples)
        restarts = {
            (app, number): standing.restarts
            for number, standing in enumerate(self.standings)
            if (app := self._prefix or standing.app_name)
        }
        meaning = "Times that a worker's process has died and been started again."
        return [*merged.values(), counter("process_restarts", meaning, ("app", "process"), restarts)]

    def _ask_all(self, question: Question, if_absent: object, if_silent: object) -> list[Any]:
        def ask(inquirer: Inquirer | None) -> object:
            try:
                return (inquirer and inquirer.ask(question)) or if_absent
            except TimeoutError:
                return if_silent

        with ThreadPoolExecutor(len(self.standings)) as threads:
            return list(threads.map(ask, [standing.inquirer for standing in self.standings]))


def _joined(verdicts: list[Verdict], best: str) -> Verdict:
    """The whole has the status of its worst process."""
    worst = min(verdicts, key=lambda verdict: (verdict.is_good, verdict.details["status"] == best))
    processes = [{"process": number, **verdict.details} for number, verdict in enumerate(verdicts)]
    return Verdict(worst.is_good, {"status": worst.details["status"], "processes": processes})
