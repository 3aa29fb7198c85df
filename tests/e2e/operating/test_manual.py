"""The links in the README, the changelog and the pages under docs/."""

import re
from collections import Counter

import pytest

from local_worker import ROOT

pytestmark = pytest.mark.unsanitized

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    """GitHub drops a heading's punctuation, and numbers the headings that repeat an earlier one."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)
    return {*counts, *(f"{name}-{n}" for name, count in counts.items() for n in range(1, count))}


def relative_links_of(page):
    without_code = re.sub(r"`[^`\n]*`", "", prose_of(page))
    return re.findall(r"\]\((?!\w+:)([^)]*)\)", without_code)


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    assert [link for link in relative_links_of(page) if not resolves(link, page)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in relative_links_of(PAGES[0])}

    assert set(PAGES[1:]) - linked == set()
