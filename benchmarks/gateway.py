"""Measures a POST to the gateway against `Client.send` of the same event, on one worker.

The HTTP client is a bare socket, so that the figure is the gateway's. It counts only if no event is missed or doubled.
"""

import argparse
import asyncio
import itertools
import json
import math
import os
import re
import secrets
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import jwt
from calls import HERE, run_on_a_broker, running
from stateflows_calls import Add, Tally, app, counter

from stateflows_es import Client, Status

SEND, POST = "`Client.send`", "POST, with a token"
MOST_TIMES_SEND = 2
BLOCK, COUNTERS = 20, 200

Sender = Callable[[str], Awaitable[None]]


async def send(client: Client, name: str) -> None:
    if (result := await client[counter[name]].send(Add())).status is not Status.CONSUMED:
        sys.exit(f"A send ended {result.status}.")


async def post(streams: tuple[asyncio.StreamReader, asyncio.StreamWriter], token: str, name: str) -> None:
    reader, writer = streams
    headers = (
        f"Host: localhost\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json\r\nContent-Length: 12"
    )
    writer.write(f'POST /stateflows/entities/Counter/{name}/add HTTP/1.1\r\n{headers}\r\n\r\n{{"event":{{}}}}'.encode())
    head = await reader.readuntil(b"\r\n\r\n")
    reply = json.loads(await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0])))
    if reply.get("statusText") != "Consumed" or reply["metadata"].get("behaviorStatusText") != "Initialized":
        sys.exit(f"A POST was answered {reply}.")


async def port_in(log: Path) -> int:
    async with asyncio.timeout(30):
        while not (found := re.search(r"gateway of .*:(\d+)/", log.read_text())):
            await asyncio.sleep(0.1)
    return int(found[1])


async def time_events(senders: dict[str, list[Sender]], count: int, added: Counter[str]) -> dict[str, list[float]]:
    """In blocks that take turns, so that a drift in speed falls on both alike. The first third warms up."""
    names = itertools.cycle(map(str, range(COUNTERS)))
    seconds: dict[str, list[float]] = {way: [] for way in senders}

    async def block(sender: Sender, samples: list[float]) -> None:
        for name in itertools.islice(names, BLOCK):
            began = time.perf_counter()
            await sender(name)
            samples.append(time.perf_counter() - began)
            added[name] += 1

    while len(seconds[SEND]) < count * 3 // 2:
        for way, samples in seconds.items():
            await asyncio.gather(*(block(sender, samples) for sender in senders[way]))
    return {way: samples[-count:] for way, samples in seconds.items()}


def report(seconds: dict[str, list[float]], at_once: int) -> float:
    print(f"\n{len(seconds[SEND]):,} of each, {at_once} at a time, in ms\n")
    print("| | p50 | To send | p99 | To send |")
    print("|---|--:|--:|--:|--:|")
    ms = {
        way: [1000 * statistics.median(samples), 1000 * sorted(samples)[math.ceil(0.99 * len(samples)) - 1]]
        for way, samples in seconds.items()
    }
    for way, row in ms.items():
        print(f"| {way} |", *(f"{ours:.1f} | {ours / base:.2f} |" for ours, base in zip(row, ms[SEND], strict=True)))
    return ms[POST][0] / ms[SEND][0]


async def measure(servers: str, directory: Path, events: int, at_once: int) -> bool:
    command = [sys.executable, "-m", "stateflows_es", "-A", f"{HERE / 'stateflows_calls.py'}:app", "-b", servers]
    subprocess.run([*command, "topics", "create"], check=True, stdout=sys.stderr)
    secret = os.environ["STATEFLOWS_JWT_KEY"] = secrets.token_hex()
    token = jwt.encode({"sub": "bench", "exp": time.time() + 3600}, secret)
    added: Counter[str] = Counter()
    with ExitStack() as stack:
        stack.enter_context(running(directory / "worker.log", *command, "worker", "--state-dir", str(directory)))
        stack.enter_context(running(directory / "gateway.log", *command, "gateway", "--port", "0"))
        port, ratios = await port_in(directory / "gateway.log"), []
        async with Client(app, bootstrap_servers=servers) as client:
            for width in 1, at_once:
                connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(width)]
                senders: dict[str, list[Sender]] = {SEND: [partial(send, client)] * width}
                senders[POST] = [partial(post, streams, token) for streams in connections]
                ratios.append(report(await time_events(senders, events, added), width))
            if {name: (await client[counter[name]].projection(Tally)).count for name in added} != added:
                sys.exit("A run gave the wrong result: a counter has missed or doubled an event.")
    is_met = ratios[0] <= MOST_TIMES_SEND
    print(f"\nThe target of at most {MOST_TIMES_SEND} times a send, one at a time, is {'met' if is_met else 'MISSED'}.")
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=4000, help="of each kind")
    parser.add_argument("--at-once", type=int, default=16, help="in the second part")
    arguments = parser.parse_args()
    if min(vars(arguments).values()) < 1:
        parser.error("both start at 1")
    run_on_a_broker(partial(measure, **vars(arguments)))


if __name__ == "__main__":
    main()
