"""The Fine chart on Temporal: a workflow for each fine, which receives its events as signals."""

import asyncio
import json
import sys
import time
from pathlib import Path
from typing import Any

import uvloop
from rules import Case, consume, new_case
from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

address, stories_file, results_file = sys.argv[1:]
AT_ONCE = 128


@workflow.defn
class Fine:
    def __init__(self) -> None:
        self.case, self.received = new_case(), 0

    @workflow.run
    async def run(self, events: int) -> tuple[int, Case]:
        await workflow.wait_condition(lambda: self.received >= events)
        return self.received, self.case

    @workflow.signal
    def receive(self, event: dict[str, Any]) -> None:
        consume(self.case, event)
        self.received += 1


async def main() -> None:
    stories = json.loads(Path(stories_file).read_text())
    client, room = await Client.connect(address), asyncio.Semaphore(AT_ONCE)

    async def tell(name: str, story: list[dict[str, Any]]) -> tuple[int, Case]:
        async with room:
            first = {"start_signal": "receive", "start_signal_args": story[:1]}
            handle = await client.start_workflow(Fine.run, len(story), id=name, task_queue="fines", **first)
            for event in story[1:]:
                await handle.signal(Fine.receive, event)
            return await handle.result()

    async with Worker(client, task_queue="fines", workflows=[Fine], workflow_runner=UnsandboxedWorkflowRunner()):
        began = time.perf_counter()
        cases = dict(zip(stories, await asyncio.gather(*map(tell, stories, stories.values())), strict=True))
        Path(results_file).write_text(json.dumps({"seconds": time.perf_counter() - began, "cases": cases}))


uvloop.run(main())
