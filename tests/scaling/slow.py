"""The bank, with a start that can be held up or made to fail by files in the directory above the state directory."""

import asyncio
import os
import time
from contextlib import asynccontextmanager
from pathlib import Path

from stateflows_es import App
from tests.support import bank

DIRECTORY = Path(os.environ["STATEFLOWS_STATE_DIR"]).parent


def is_held(step):
    if is_so := (DIRECTORY / f"hold-{step}").exists():
        (DIRECTORY / f"held-{step}").touch()
    return is_so


while is_held("import"):
    time.sleep(0.01)
if (DIRECTORY / "crash").exists():
    os._exit(7)


@asynccontextmanager
async def lifespan():
    try:
        while is_held("lifespan"):
            await asyncio.sleep(0.01)
        yield {}
    finally:
        (DIRECTORY / "closed").touch()


app = App("bank", [bank.account, bank.door], lifespan=lifespan)
