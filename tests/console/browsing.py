"""Real Chromium, and the processes of a deployment for it to visit."""

import re
import shutil
from contextlib import asynccontextmanager
from urllib.parse import urlencode, urlsplit

from playwright.async_api import async_playwright, expect

from tests.diagrams.renderers import OFFLINE
from tests.support.waiting import until

WIDE, NARROW = {"width": 1440, "height": 900}, {"width": 390, "height": 844}

expect.set_options(timeout=30_000)


async def deploy(stage, services=("worker", "projector")):
    """Gives the gateway's URL."""
    for service in services:
        stage.spawn(service)
    gateway = stage.spawn("gateway", "--port", 0)
    return (await until(lambda: re.search(r"console at (\S+)/dashboard", gateway.log)))[1]


@asynccontextmanager
async def chromium(**options):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE.split())
        yield await browser.new_page(**{"viewport": WIDE, "timezone_id": "Asia/Kolkata", **options})


class Tab:
    def __init__(self, page, gateway):
        self.page = page
        self._gateway = gateway

    async def open(self, place="", class_key=None, **parameters):
        query = urlencode(({"class": class_key} if class_key else {}) | parameters)
        await self.page.goto(f"{self._gateway}/dashboard#/{place}?{query}")

    def card(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    async def shows_active(self, *names):
        await expect(self.page.locator(".diagram .active > title")).to_have_text(list(names))

    async def says(self, text):
        await expect(self.page.locator("main")).to_contain_text(text)


@asynccontextmanager
async def tab_on(gateway, *, refusals=(), **options):
    """Fails on any error in the page, and any request to another origin. Chromium logs each of `refusals` as one."""
    errors, origins = [], set()
    async with chromium(**options) as page:
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("request", lambda request: origins.add(urlsplit(request.url).netloc))
        try:
            yield Tab(page, gateway)
        except Exception:
            print(*errors, await page.locator("body").inner_text(), sep="\n")
            raise
    expected = [rf"^Failed to load resource: .*\b{refusal}\b" for refusal in refusals]
    assert [error for error in errors if not any(re.search(pattern, error) for pattern in expected)] == []
    assert origins == {urlsplit(gateway).netloc}
