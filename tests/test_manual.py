"""The manual's links and paths. tools/run_examples.py runs its examples."""

import functools
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@functools.cache
def blocks(page):
    return MarkdownIt().parse(page.read_text(encoding="utf-8"))


def spans(page):
    return [span for block in blocks(page) for span in block.children or []]


def links(page):
    targets = [span.attrs.get("href") or span.attrs.get("src") for span in spans(page)]
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    titles = [title.content for start, title in zip(blocks(page), blocks(page)[1:]) if start.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = (page.parent / path).resolve() if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_links_lead_to_a_file_and_its_heading(page):
    assert [link for link in links(page) if not leads_somewhere(link, page)] == []


@each_page
def test_the_paths_that_a_page_names_are_in_the_repository(page):
    code = " ".join(span.content for span in spans(page) if span.type == "code_inline")
    paths = re.findall(r"(?<![\w/])(?:netconf|protos|tests|tools)/[\w./-]+", code)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    assert {ROOT / link for link in links(ROOT / "README.md")} >= set(PAGES[1:])
