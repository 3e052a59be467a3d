import signal
import sys
from types import ModuleType

import pytest

from stateflows_es.cli.main import main
from tests.support.stage import Finished


@pytest.fixture
def schemas(monkeypatch, capsys):
    """Runs `stateflows schemas` for an app, in this process."""

    def run(app, *arguments, code=0):
        module = ModuleType("given")
        module.app = app
        monkeypatch.setitem(sys.modules, "given", module)
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.setattr(sys, "argv", ["stateflows", "schemas", *map(str, arguments), "-A", "given:app"])
        monkeypatch.setattr(signal, "signal", lambda *handler: None)  # so that any thread may run it
        with pytest.raises(SystemExit) as end:
            main()
        finished = Finished(end.value.code, *capsys.readouterr())
        assert finished.code == code, finished.out + finished.err
        return finished

    return run
