"""What `improve` gives."""

import dataclasses
import textwrap
from collections.abc import Mapping
from typing import Any

import keras

from keras_hidden._core.notebooks import table_row, tag
from keras_hidden.advice._report import Finding
from keras_hidden.search import Comparison

RECIPE = "recipe"


@dataclasses.dataclass(frozen=True, repr=False)
class Improvement:
    """The outcome of `improve`. Print it.

    Attributes:
        model: Trained with the recipe if that was shown to help, else without.
        code: Python that trains such a `model`, from `build_model` and `data`.
        comparison: The best `"recipe"` against the `"baseline"`, on fresh seeds.
        summary: A few sentences on what was found.
        technique: What `model` was trained with, as a technique for `compare`.
        trials: The validation score of each recipe that was tried, with one seed; or
            why it has none.
        findings: What `diagnose` found, and no line of `code` mends.

    Example:
        >>> found = kh.advice.Improvement(None, "", None, "Nothing was shown to help.")
        >>> found.findings
        ()
    """

    model: keras.Model
    code: str
    comparison: Comparison
    summary: str
    technique: Any = None
    trials: Mapping[str, float | str] = dataclasses.field(default_factory=dict)
    findings: tuple[Finding, ...] = ()

    def __repr__(self) -> str:
        findings = [f"Not mended: {finding}" for finding in self.findings]
        summary = textwrap.fill(self.summary, 88)
        return "\n\n".join([summary, repr(self.comparison), *findings, self.code])

    def _repr_html_(self) -> str:
        rows = "".join(table_row("td", trial) for trial in self.trials.items())
        trials = tag("summary", f"{len(self.trials)} trials") + f"<table>{rows}</table>"
        findings = (tag("pre", f"Not mended: {finding}") for finding in self.findings)
        parts = [tag("p", self.summary), self.comparison.to_html(), *findings]
        return "".join([*parts, tag("pre", self.code), f"<details>{trials}</details>"])
