"""Adapts the package's docstrings to the Google style that mkdocstrings reads."""

import re

import griffe

# One entry for several arguments, with its continuation lines.
SHARED = re.compile(r"^    ([*\w]+(?:, [*\w]+)+):(.*(?:\n {8}.*)*)", re.M)


def one_entry_each(match):
    return "\n".join(f"    {name}:{match[2]}" for name in match[1].split(", "))


class KerasStyle(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            # Under any other title a doctest would be rendered as a quotation.
            text = re.sub(r"^Example:$", "Examples:", obj.docstring.value, flags=re.M)
            obj.docstring.value = SHARED.sub(one_entry_each, text)
