"""The soak's app, in a worker that keeps some of everything at each reading."""

import asyncio
import gc
import socket
import threading
from pathlib import Path

from benchmarks.stateflows_soak import app

kept = []


def leak(collect=gc.collect):
    kept.extend((b"x" * 8_000_000, [str(number) for number in range(10_000)]))
    for _ in range(15):
        kept.extend((*socket.socketpair(), Path(__file__).open()))  # noqa: SIM115
        kept.append(asyncio.create_task(asyncio.sleep(3600)))
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    collect()


gc.collect = leak
__all__ = ["app"]
