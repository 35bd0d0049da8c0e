"""The manual's links, names, index, cards and built site."""

import functools
import re

import keras
import pytest

import keras_hidden as kh
from tests.contract.test_exports import EXPORTS
from tests.docs.pages import DOCS, PAGES, each_page, links, sections
from tests.support import python

LABELS = ["Use it", "Start from", "Cost.", "It hurts", "Departures.", "Reference."]
LABEL = re.compile(r"^- \*\*(.*?)\*\* \S", re.M)
# What it does and its code, then the labels as one list.
CARD = re.compile(
    r"\s*[^<\s].*?^<python>\n\n(- \*\*[^*]+\*\* (?:[^\n]|\n  )+\n)+(\n|\Z)", re.S | re.M
)
INDEX = (DOCS / "techniques.md").read_text()
TAXONOMY = INDEX[INDEX.index("## Optimization") : INDEX.index("## Around the")]
ROWS = re.findall(r"^\| (?!Technique \|)(.*) \| (.*) \|$", TAXONOMY, re.M)
INDEXED = sorted(set(links(TAXONOMY)))


def names(text):
    return re.findall(r"`((?:kh|keras)(?:\.\w+)+)", text)


def exists(name):
    root, *parts = name.split(".")
    try:
        functools.reduce(getattr, parts, {"kh": kh, "keras": keras}[root])
    except AttributeError:
        return False
    return True


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in links(page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in sections(target), f"{name}#{anchor}"


@each_page
def test_names_resolve(page):
    assert [name for name in names(page.read_text()) if not exists(name)] == []


def test_the_home_page_starts_as_the_readme_does():
    start = PAGES[0].read_text().partition("\n## ")[0].replace("](docs/", "](")
    assert (DOCS / "index.md").read_text().startswith(start)


def test_each_row_of_the_index_has_a_name_and_a_link_to_a_heading():
    assert len(ROWS) >= len(INDEXED) > 0
    for technique, cell in ROWS:
        ((_, anchor),) = links(technique)
        assert anchor and names(cell), technique


@pytest.mark.parametrize(("name", "anchor"), INDEXED)
def test_the_index_leads_to_a_card_with_its_parts_in_order(name, anchor):
    card = sections(DOCS / name)[anchor]
    found = [label for label in LABEL.findall(card) if label in LABELS]
    assert found == [label for label in LABELS if label in found] != []
    assert CARD.match(card)


def test_every_card_is_in_the_index():
    cards = {
        (page.name, anchor)
        for page in PAGES
        for anchor, text in sections(page).items()
        if set(LABEL.findall(text)) & set(LABELS)
    }
    assert cards == set(INDEXED)


def test_the_guideline_has_the_problems_of_recommend_and_leads_to_cards():
    text = (DOCS / "guideline.md").read_text()
    rows = re.findall(r'^\| `"(\w+)"`.*? \| (.*?) \| (.*) \|$', text, re.M)
    assert len(rows) == 5
    for problem, remedy, cells in rows:
        assert kh.recommend(problem, "dense").solution == remedy
        assert all(links(cell) for cell in cells.split(" | "))
        assert set(links(cells)) <= set(INDEXED)


@pytest.mark.slow
def test_the_site_builds_strictly_with_every_export_in_its_reference(tmp_path):
    python("-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path)
    reference = (tmp_path / "api/index.html").read_text()
    entries = set(re.findall(r'<h\d id="keras_hidden\.([\w.]+)"', reference))
    assert set(EXPORTS) - entries == set()
    # A doctest that was not recognized comes out as a nested quotation.
    assert "<blockquote>" not in reference
