"""What `diagnose` gives: findings and a table of layers, as text, HTML and a plot."""

import dataclasses
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_hidden._core import checks, lazy, plots
from keras_hidden._core.model.signals import Signals
from keras_hidden._core.notebooks import table_row, tag

_COLUMNS = ("Layer", "Kind", "Mean", "Deviation", "Inactive", "Saturated", "Gradient")
_MOST_PRINTED, _MOST_PLOTTED = 20, 6


@dataclasses.dataclass(frozen=True)
class Finding:
    """One problem.

    Attributes:
        problem: A code that stays the same from release to release.
        message: What was seen, and what it does to training.
        fix: A line of Python to try, in terms of `model`, `data`, `keras`, `np`,
            `kh` and any `validation_data`; a comment where no line can.
        layers: The names of the layers at fault, if any are.
        numbers: The measurements that show it. Where the learning rate is at fault,
            `"better"` is the rate to use.

    Example:
        >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        >>> x = np.array([[3000.0], [5000.0]])
        >>> (finding,) = kh.diagnose(model, x, verbose=0).findings
        >>> finding.problem, finding.numbers["mean"]
        ('unscaled_input', 4000.0)
    """

    problem: str
    message: str
    fix: str
    layers: tuple[str, ...] = ()
    numbers: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        text = f"{self.problem}: {self.message}"
        return textwrap.fill(text, 88, subsequent_indent="  ") + f"\n    {self.fix}"


def _cells(row: Signals) -> list[str]:
    def shown(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    sizes = (shown(value, ".3g") for value in (row.output.mean, row.output.deviation))
    shares = (shown(value, ".0%") for value in (row.inactive, row.saturated))
    gradient = shown(row.gradient.size if row.gradient else None, ".3g")
    return [row.label, row.kind, *sizes, *shares, gradient]


def _spaced(rows: Sequence[Signals], count: int) -> list[Signals]:
    indices = np.linspace(0, len(rows) - 1, count).round().astype(int)
    return [rows[index] for index in np.unique(indices)] if rows else []


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """The outcome of `diagnose`.

    Attributes:
        findings: The problems, causes before their effects.
        layers: The measurements of every layer, in the order of their calls.
        skipped: What could not be checked, and why.

    Example:
        >>> dense = keras.layers.Dense(1, kernel_initializer="ones", name="only")
        >>> x = np.array([[-1.0], [1.0]])
        >>> report = kh.diagnose(keras.Sequential([dense]), x, verbose=0)
        >>> report.findings, [(row.name, row.output.deviation) for row in report.layers]
        ([], [('only', 1.0)])
    """

    findings: list[Finding]
    layers: list[Signals]
    skipped: list[str]

    def table(self, rows: Sequence[Signals] | None = None) -> str:
        """All layers, or these, in aligned columns."""
        lines = [_COLUMNS, *map(_cells, self.layers if rows is None else rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        fields = (f"{{:{'<' if i < 2 else '>'}{w}}}" for i, w in enumerate(widths))
        form = "  ".join(fields)
        return "\n".join(form.format(*line).rstrip() for line in lines)

    def __repr__(self) -> str:
        rows = _spaced(self.layers, _MOST_PRINTED)
        table = self.table(rows)
        if len(rows) < len(self.layers):
            table += f"\n({len(rows)} of {len(self.layers)} layers; `table()` has all)"
        findings = list(map(str, self.findings)) or ["No findings."]
        skipped = "\n".join(f"Not checked: {reason}" for reason in self.skipped)
        return "\n\n".join(filter(None, [table, *findings, skipped]))

    def _repr_html_(self) -> str:
        parts = [
            tag("h4", one.problem) + tag("p", one.message) + tag("pre", one.fix)
            for one in self.findings
        ] or [tag("p", "No findings.")]
        parts += [tag("p", f"Not checked: {reason}") for reason in self.skipped]
        rows = table_row("th", _COLUMNS)
        rows += "".join(table_row("td", _cells(row)) for row in self.layers)
        summary = tag("summary", f"{len(self.layers)} layers")
        return "".join(parts) + f"<details>{summary}<table>{rows}</table></details>"

    def plot(self, layers: Sequence[str] | None = None) -> Any:
        """Histograms of activations and gradients, and their size over the depth.

        Args:
            layers: The names of layers with kernels. By default, six from first to
                last.

        Returns:
            A Matplotlib figure.
        """
        pyplot = lazy.require("matplotlib.pyplot", "plots", "Plotting")
        rows = [row for row in self.layers if row.has_kernel]
        by_name = {key: row for row in rows for key in (row.name, row.label)}
        # The last layer's output is a prediction, on a scale of its own.
        chosen = _spaced(rows[:-1] or rows, _MOST_PLOTTED)
        if layers is not None:
            names = [layers] if isinstance(layers, str) else layers
            chosen = [by_name[checks.choice("layers", name, by_name)] for name in names]
        figure, grid = pyplot.subplots(2, 2, figsize=(10, 7), layout="constrained")
        colours = pyplot.get_cmap("viridis")(np.linspace(0, 0.85, len(chosen)))
        for (top, bottom), part in zip(grid.T, ("output", "gradient"), strict=True):
            title = "Activations" if part == "output" else "Gradients"
            plots.axes(top, title=title, xlabel="Value", ylabel="Share of values")
            samples = [getattr(row, part).sample for row in chosen]
            samples = [values[np.isfinite(values)] for values in samples]
            limits = [np.quantile(abs(v), 0.99) for v in samples if v.size]
            edges = np.linspace(-1, 1, 62) * (max(limits, default=0) or 1)
            for row, values, colour in zip(chosen, samples, colours, strict=True):
                shares = np.histogram(values, edges)[0] / max(values.size, 1)
                top.stairs(shares, edges, color=colour, label=row.label, linewidth=1.4)
            top.set_yscale("symlog", linthresh=0.01)
            plots.legend(top)
            xlabel = "Layer with a kernel"
            plots.axes(bottom, title="", xlabel=xlabel, ylabel="Deviation")
            sizes = [getattr(row, part).deviation or np.nan for row in rows]
            bottom.semilogy(range(1, len(rows) + 1), sizes, ".-")
            bottom.xaxis.get_major_locator().set_params(integer=True)
        return figure
