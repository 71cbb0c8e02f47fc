"""Every relative link leads to a file, and to a heading that it has."""

import re

import pytest

from tests.docs import pages

PAGES = [*pages.MANUAL, *sorted((pages.ROOT / "experiments").rglob("README.md"))]


def broken(page):
    found = []
    for link in pages.links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in pages.anchors(target.read_text())):
            found.append(link)
    return found


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(pages.ROOT)))
def test_a_pages_links_resolve(page):
    assert broken(page) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# `rlx`, again\n```sh\n# Note\n```\n[a](#rlx-again) [b](a.md#note) [c](b.md)")
    assert broken(page) == ["a.md#note", "b.md"]


def test_the_pages_that_the_code_names_exist():
    folders = ("rlx", "configs", "experiments", "benchmarks", "tests", "tpu_scripts")
    files = [
        f for name in folders for f in (pages.ROOT / name).rglob("*") if f.suffix in (".py", ".sh")
    ]
    named = {(f, page) for f in files for page in re.findall(r"\bdocs/[\w-]+\.md", f.read_text())}
    assert named
    assert [(f.name, page) for f, page in named if not (pages.ROOT / page).exists()] == []
