"""The Fine chart in sismic, with a live interpreter for each fine."""

from pathlib import Path
from typing import Any

from harness import measure
from sismic.code import PythonEvaluator
from sismic.interpreter import Interpreter
from sismic.io import import_from_yaml
from sismic.model import Event

CHART = import_from_yaml(filepath=Path(__file__).with_name("fine.yaml"))
GUARDS: dict[str, Any] = {}
ACTIONS: dict[str, Any] = {}


class CompilesOnce(PythonEvaluator):
    """Left alone, each interpreter compiles every guard and action anew, which would be timed as part of its events."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._evaluable_code, self._executable_code = GUARDS, ACTIONS


class Case:
    def __init__(self, name: str) -> None:
        context = {"amount": 0, "expenses": 0, "paid": 0, "receipts": []}
        self.fine = Interpreter(CHART, evaluator_klass=CompilesOnce, initial_context=context, ignore_contract=True)
        self.fine.execute_once()

    def prepare(self, activity: str, cents: int, dismissal: str) -> Event:
        return Event(activity, cents=cents, dismissal=dismissal)

    def send(self, event: Event) -> None:
        # One step is enough for this chart; execute() would take a second one to find that out.
        self.fine.queue(event).execute_once()

    def result(self) -> dict[str, Any]:
        data = dict(self.fine.context)
        return {"states": self.fine.configuration, "receipts": data.pop("receipts"), "data": data}


measure(Case)
