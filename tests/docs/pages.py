"""Reads the README and the manual."""

import dataclasses
import functools
import re

import pytest

from tests.support import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)
HEADING = re.compile(r"^#+ (.*)$", re.M)


@dataclasses.dataclass
class Block:
    language: str
    code: str
    lines_before: int


def blocks(text, language):
    found = (
        Block(match[1], match[2], text.count("\n", 0, match.start(2)))
        for match in FENCE.finditer(text)
    )
    return [block for block in found if block.language == language]


def prose(text):
    """The text with each fenced block reduced to a line such as `<python>`."""
    return FENCE.sub(r"<\1>", text)


@functools.cache
def sections(page):
    """The prose from each heading to the next, by the heading's anchor."""
    _, *parts = HEADING.split(prose(page.read_text()))
    anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in parts[::2]]
    assert len(set(anchors)) == len(anchors), f"{page.name} repeats a heading"
    return dict(zip(anchors, parts[1::2], strict=True))


def links(text):
    """The file and the anchor of each link within the repository."""
    return re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", prose(text))
