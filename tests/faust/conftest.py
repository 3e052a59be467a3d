import pytest

from tests.faust.support import FaustWorker


@pytest.fixture
def faust_worker(bare_stage, tmp_path):
    """Starts real workers of a Faust app, and kills those that are left."""
    workers = []

    def start(module="tests.faust.agents", **environment):
        workers.append(FaustWorker(module, tmp_path / f"faust-{len(workers)}", environment))
        return workers[-1]

    yield start
    for worker in workers:
        worker.kill()
        worker.wait()
        print(worker.output, worker.log, sep="\n")
