"""Every page can be reached from the index, and every link leads somewhere."""

import re

import pytest

from tests.support.stage import REPOSITORY

INDEX = REPOSITORY / "docs" / "README.md"
PAGES = sorted(INDEX.parent.glob("*.md"))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    """The target and the anchor of each relative link."""
    for link in re.findall(r"\]\((?!\w+://)(.+?)\)", re.sub(r"`.*?`", "", prose(page), flags=re.DOTALL)):
        path, _, anchor = link.partition("#")
        yield page.parent / path if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_index_has_every_page():
    assert set(PAGES) - {target for target, _ in links(INDEX)} == {INDEX}


@pytest.mark.parametrize("page", [REPOSITORY / "README.md", *PAGES], ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name}#{anchor}"
