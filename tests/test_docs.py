"""The manual's links lead somewhere, and the README leads to every page."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def local_links(page):
    """Each link as a file and an anchor, which may be empty."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path if path else page), anchor


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *MANUAL], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for file, anchor in local_links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file), f"{file.name} has no heading for #{anchor}"


def test_the_readme_links_to_every_page():
    assert set(MANUAL) - {file for file, _ in local_links(README)} == set()


def test_the_architecture_names_only_modules_that_exist():
    places = [ROOT, ROOT / "src/rocmpin", ROOT / "src/rocmpin/resolve"]
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", prose(ROOT / "docs/architecture.md"))
    assert len(paths) > 40
    assert [path for path in paths if not any((place / path).exists() for place in places)] == []
