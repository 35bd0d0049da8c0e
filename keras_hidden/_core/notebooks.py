"""Writes the HTML with which a result shows itself in a notebook."""

import html
from collections.abc import Iterable


def tag(name: str, text: object) -> str:
    return f"<{name}>{html.escape(str(text))}</{name}>"


def table_row(name: str, cells: Iterable[object]) -> str:
    """With each cell in the tag `name`."""
    return f"<tr>{''.join(tag(name, cell) for cell in cells)}</tr>"
