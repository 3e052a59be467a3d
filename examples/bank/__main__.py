"""Makes random transfers and audits the accounts meanwhile. Kill workers while it runs: the total stays the same."""

import argparse
import asyncio
import random
import sys
from collections.abc import Iterator
from uuid import uuid4

from stateflows_es import Client, Event, OutcomeUnknown, Result, StateflowsError, Status, Target

from .app import Audit, Balance, Deposit, Transfer, account, app, audit, transfer

OPENING_CENTS = 10_000
TELLERS = 8


async def insist(client: Client, target: Target, event: Event) -> Result:
    """Sends an event until there is an answer. With an id, it runs once however often it is sent."""
    event_id = str(uuid4())
    while True:
        try:
            result = await client[target].send(event, id=event_id)
        except OutcomeUnknown:
            print(f"no answer from {target.key} yet. Is a worker running?", file=sys.stderr)
            continue
        if (result.original_status or result.status) is not Status.CONSUMED:
            raise StateflowsError(f"{event!r} ended {result.status}: {'; '.join(map(str, result.errors))}")
        return result


async def run(client: Client, accounts: int, transfers: int) -> bool:
    """Gives whether every audit found all the money."""
    # Each run has accounts of its own, so it knows what their total must be.
    branch = uuid4().hex[:6]
    names = [f"{branch}-{number}" for number in range(accounts)]
    await asyncio.gather(*(insist(client, account[name], Deposit(cents=OPENING_CENTS)) for name in names))
    print(f"opened {accounts} accounts with {accounts * OPENING_CENTS} cents in all", flush=True)
    answered = 0

    async def serve(queue: Iterator[int]) -> None:
        nonlocal answered
        for number in queue:
            source, to = random.sample(names, 2)
            event = Transfer(source=source, to=to, cents=random.randint(1, OPENING_CENTS))
            await insist(client, transfer[f"{branch}-{number}"], event)
            answered += 1

    queue, totals = iter(range(transfers)), set()
    async with asyncio.TaskGroup() as group:
        tellers = {group.create_task(serve(queue)) for _ in range(TELLERS)}
        while tellers:
            _, tellers = await asyncio.wait(tellers, timeout=1)
            total: Balance = (await insist(client, audit[branch], Audit(accounts=names))).response
            print(f"audit after {answered} transfers: {total.cents} cents", flush=True)
            totals.add(total.cents)
    return totals == {accounts * OPENING_CENTS}


async def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m examples.bank", description=__doc__)
    parser.add_argument("--accounts", type=int, default=20)
    parser.add_argument("--transfers", type=int, default=500)
    options = parser.parse_args()
    if options.accounts < 2:
        parser.error("a transfer needs two accounts")
    async with Client(app) as client:
        is_sound = await run(client, options.accounts, options.transfers)
    print("every audit found all the money" if is_sound else "the total has changed")
    return 0 if is_sound else 1


if __name__ == "__main__":
    try:
        sys.exit(asyncio.run(main()))
    except StateflowsError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
