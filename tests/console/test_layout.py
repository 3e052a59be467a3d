"""The diagrams as Chromium draws them."""

from pathlib import Path

import pytest
from playwright.async_api import expect

from examples.fines.app import fine
from examples.orders.order import order
from examples.sepsis.app import screening
from stateflows_es import App
from stateflows_es.diagrams.definitions import definitions_of
from stateflows_es.diagrams.picture import picture_of
from stateflows_es.model.keys import class_key
from stateflows_es.scxml import load
from tests.console.browsing import tab_on
from tests.diagrams import charts, graphs
from tests.http.support import hosted

pytestmark = pytest.mark.acceptance

FLAWS = Path(__file__).with_name("flaws.js").read_text()


async def test_every_box_and_arrow_is_drawn_and_none_hides_another():
    odd_name = '<b>bold</b> "two\nlines" \0'
    hard = [charts.every_feature(), charts.awkward(odd_name), graphs.every_node(), graphs.loops(), load(charts.PLAYER)]
    app = App("drawings", [fine, order, screening, *hard])
    async with hosted(app=app) as http, tab_on(str(http.base_url).rstrip("/"), refusals=[503]) as tab:
        for name, versions in definitions_of(app).items():
            picture = picture_of(name.name, versions[1])
            boxes = list(picture.root.walk())
            starts = [start for box in (picture.root, *boxes) for start in box.starts]
            await tab.open("class", class_key(*name))
            await tab.page.reload()
            await expect(tab.page.locator(".diagram .edge")).to_have_count(len(picture.arrows) + len(starts))
            drawn = await tab.page.locator(".diagram .node").evaluate_all("nodes => nodes.map((it) => it.dataset.name)")
            assert [each for each in drawn if each is not None] == [box.subject for box in boxes if box.subject]
            assert await tab.page.evaluate(FLAWS) == [], name
        await tab.says("STATEFLOWS_DATABASE_URL")
