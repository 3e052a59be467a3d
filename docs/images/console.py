"""Takes console.png from the orders example, on a broker and a database of its own: python -m docs.images.console"""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from playwright.sync_api import sync_playwright

from examples.orders.app import app
from examples.orders.order import Approve, Pay, Picked, Place, Release, Suspend, order
from examples.orders.stock import Restock, stock
from stateflows_es import Client
from stateflows_es.local.broker import Broker
from stateflows_es.local.ports import choose_port
from stateflows_es.local.postgres import Postgres

COMMAND = (sys.executable, "-m", "stateflows_es")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def deployment(port: int) -> Iterator[None]:
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker, postgres = Broker(home / "kafka"), Postgres(home / "postgres")
        for server in broker, postgres:
            stack.callback(server.stop, wipe=True)
            server.start()
        os.environ["STATEFLOWS_APP"] = "examples.orders.app:app"
        os.environ["STATEFLOWS_BOOTSTRAP_SERVERS"] = broker.address()
        os.environ["STATEFLOWS_DATABASE_URL"] = postgres.url()
        os.environ["STATEFLOWS_STATE_DIR"] = str(home / "state")
        subprocess.run([*COMMAND, "topics", "create", "--partitions", "2", "--source", "payments"], check=True)
        for arguments in ["worker"], ["projector"], ["gateway", "--port", str(port)]:
            stack.callback(stack.enter_context(subprocess.Popen([*COMMAND, *arguments])).terminate)
        yield


async def place_an_order() -> None:
    lines, deliver_by = {"desk": 1, "lamp": 2}, datetime.now(UTC).replace(microsecond=0) + timedelta(days=7)
    place = Place(lines=lines, cents=129_000, email="shop@example.com", address="1 Main Street", deliver_by=deliver_by)
    async with Client(app) as client:
        for product in lines:
            await client[stock[product]].send(Restock(count=10))
        for event in place, Pay(cents=29_000), Pay(cents=100_000), Approve(), Suspend(), Release(), Picked():
            await client[order["A-1042"]].send(event)


def photograph(port: int) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 1440, "height": 1100})
        page.goto(f"http://127.0.0.1:{port}/stateflows/dashboard#/instance?class=StateMachine/Order&instance=A-1042")
        page.locator(".turn", has_text="Picked").wait_for()
        page.locator(".turn", has_text="Pay").first.click()
        page.locator(".diagram .active", has_text="InReview").wait_for()
        page.get_by_text("Paid", exact=True).click()
        page.get_by_label("Show the whole diagram").click()
        page.mouse.move(0, 0)
        page.screenshot(path=Path(__file__).with_suffix(".png"), animations="disabled")


if __name__ == "__main__":
    with deployment(port := choose_port([])):
        asyncio.run(place_an_order())
        photograph(port)
