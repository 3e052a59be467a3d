"""Runs of the peers that keep workflows on a server of their own. Each run has a new server."""

import json
import subprocess
from pathlib import Path

from comparison.arena import Arena, family_cpu_seconds, until
from comparison.figures import Run
from comparison.stream_peers import HEAVY_PEERS, PROGRAMS
from comparison.workload import Workload
from stateflows_es.local.ports import LOOPBACK, choose_port
from stateflows_es.local.postgres import Postgres

_TEMPORAL = HEAVY_PEERS / "temporal" / "bin" / "temporal"


async def run_dbos(arena: Arena, directory: Path, workload: Workload) -> Run:
    postgres = Postgres(directory / "postgres")
    try:
        return await _run(arena, directory, workload, "with_dbos.py", postgres.start(), postgres.pid())
    finally:
        postgres.stop(wipe=True)


async def run_temporal(arena: Arena, directory: Path, workload: Workload) -> Run:
    port, log = choose_port([]), directory / "temporal.log"
    command = [str(_TEMPORAL), "server", "start-dev", "--headless", "--ip", LOOPBACK, "--port", str(port)]
    with log.open("w") as sink, subprocess.Popen(command, stdout=sink, stderr=sink) as server:
        try:
            await until(lambda: f":{port}" in log.read_text() or server.poll() is not None)
            return await _run(arena, directory, workload, "with_temporal.py", f"{LOOPBACK}:{port}", server.pid)
        finally:
            server.kill()


async def _run(arena: Arena, directory: Path, workload: Workload, program: str, address: str, pid: int | None) -> Run:
    stories, results = directory / "stories.json", directory / "results.json"
    stories.write_text(json.dumps(workload.stories()))
    command = [HEAVY_PEERS / "bin" / "python", PROGRAMS / program, address, stories, results]
    await arena.calm()
    before = family_cpu_seconds(pid)
    cost = arena.bench.execute(list(map(str, command)))
    server_cpu_seconds, result = family_cpu_seconds(pid) - before, json.loads(results.read_text())
    workload.require_cases(result["cases"])
    return Run(len(workload), result["seconds"], *cost, server_cpu_seconds)
