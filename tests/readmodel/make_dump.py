"""Writes the dump of the read model's present format, if there is none: `python -m tests.readmodel.make_dump`."""

import asyncio
import logging
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import msgspec
import pytest

from stateflows_es.local.account import unprivileged_account
from stateflows_es.local.broker import Broker
from stateflows_es.local.postgres import Postgres
from stateflows_es.local.postgres_programs import postgres_programs
from stateflows_es.readmodel.schema import MIGRATIONS
from tests.formats.app import PREFIX, app
from tests.formats.make import PARTITIONS, live
from tests.readmodel.support import all_letters, all_turns, listed, plain, project, read_model
from tests.support.stage import Stage


def dump_of(format):
    return Path(__file__).with_name(f"format-{format}.sql")


async def live_every_kind(stage, meanwhile=nullcontext):
    stage.prefix = PREFIX
    stage.set(prefix=PREFIX)
    stage.use(app, "tests.formats.app:app")
    await stage.create(PARTITIONS)
    await stage.create_topic("takings")
    async with meanwhile(stage):
        await live(stage)


async def answers_of(model):
    keys = [each.key for each in await listed(model)]
    return plain(
        {
            "instances": [await model.instance(key) for key in keys],
            "histories": [await all_turns(model, key) for key in keys],
            "letters": await all_letters(model),
            "counts": await model.counts("host"),
        }
    )


async def make(servers, url, directory):
    with pytest.MonkeyPatch.context() as environment:
        async with Stage(servers, directory, environment) as stage:
            stage.set(database_url=url)
            await live_every_kind(stage)
            await project(stage)
            async with read_model(stage) as model:
                return await answers_of(model)


def main():
    if (path := dump_of(len(MIGRATIONS))).exists():
        sys.exit(f"{path.name} exists. A dump is never made again once it is released: a new format gets its own.")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="stateflows-") as directory:
        broker, postgres = Broker(Path(directory, "kafka")), Postgres(Path(directory, "postgres"))
        try:
            answers = asyncio.run(make(broker.start(), postgres.start(), Path(directory)))
            command = postgres_programs(unprivileged_account(), None) / "pg_dump", "--inserts", "--no-owner"
            lines = subprocess.check_output([*command, postgres.url()], text=True).splitlines()
        finally:
            broker.stop(wipe=True)
            postgres.stop(wipe=True)
    path.write_text("".join(f"{line}\n" for line in lines if line and not line.startswith(("--", "\\", "SET "))))
    path.with_suffix(".json").write_bytes(
        msgspec.json.encode(answers).replace(b'{"revision"', b'\n{"revision"') + b"\n"
    )


if __name__ == "__main__":
    main()
