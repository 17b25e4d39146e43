"""The manual keeps up with the settings, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from densecue.config.settings import flatten
from densecue.config.space import Space
from densecue.families import NAMES, load_recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("family", NAMES)
def test_every_setting_is_documented(family):
    pages = (
        family,
        family.replace("spanwise", "framewise"),
        "data",
        "settings",
        "search",
        "decoding",
    )
    text = "".join((ROOT / "docs" / f"{page}.md").read_text() for page in pages)
    words = {word for code in re.findall(r"`([^`\n]+)`", text) for word in re.findall(r"\w+", code)}
    settings = [*flatten(load_recipe(f"{family}-demo").to_json()), *Space.model_fields]
    own = [name for name in settings if not name.startswith(("dataset.splits.", "init_settings."))]
    assert [name for name in own if name.rpartition(".")[2] not in words] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives a page's headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)$", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_headings(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text())
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links
        if anchor not in anchors(page.parent / (target or page.name))
    ]
    assert broken == []
