"""Writes an experiment's results.md and plot.png."""

import pathlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from protocol import Results, words

import keras_hidden as kh

ACCURACIES = {"train": "Training", "accuracy": "Test"}


def spread(values: Sequence[float], form: str) -> str:
    """The mean and the sample standard deviation."""
    if missing := np.sum(~np.isfinite(values)):
        return f"not finite in {missing} of {len(values)}"
    text = f"{np.mean(values):{form}}"
    return f"{text} ± {np.std(values, ddof=1):{form}}" if len(values) > 1 else text


def table(header: Sequence[str], rows: Iterable[Sequence[str]], texts: int = 1) -> str:
    """Markdown, with figures after the first `texts` columns."""
    head, *body = ("| " + " | ".join(row) + " |" for row in (header, *rows))
    rule = "|" + "---|" * texts + "--:|" * (len(header) - texts)
    return "\n".join([head, rule, *body])


def summary(
    results: Results, columns: Mapping[str, str] = ACCURACIES, **forms: str
) -> str:
    """A row per method, and a column per measure. `forms` has their number formats."""
    by_name = {name: results.comparison.by(name, "max") for name in columns}
    rows = [
        [method, words(setting)]
        + [spread(by_name[n][method].scores, forms.get(n, ".1%")) for n in columns]
        for method, setting in results.chosen.items()
    ]
    return table(["Method", _setting_names(results), *columns.values()], rows, 2)


def tuning(results: Results) -> str:
    rows = [
        [method, words(setting), f"{accuracy:.1%}"]
        for method, tried in results.tried.items()
        for setting, accuracy in tried
    ]
    header = ["Tried", _setting_names(results), "Validation"]
    return table(header, rows, 2) if rows else ""


def _setting_names(results: Results) -> str:
    names = max(results.chosen.values(), key=len)
    return ", ".join(names).replace("_", " ").capitalize()


def differences(
    comparison: kh.search.Comparison, rivals: Mapping[str, Iterable[str]]
) -> str:
    """The table of each key of `rivals` against its values, as far as they were run."""
    tables = []
    for baseline, names in rivals.items():
        others = [name for name in names if name in comparison and name != baseline]
        if baseline in comparison and others:
            tables.append(f"```\n{comparison.against(baseline, others)}\n```")
    return "\n\n".join(tables)


def panels(columns: int, rows: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure((4.6 * columns, 3.2 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).ravel())
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color="0.92")
        ax.set_axisbelow(True)
    return figure, axes


def band(ax: Axes, x: Sequence[float], by_seed: Sequence, label: str) -> None:
    """The mean curve, in a band of one standard deviation."""
    mean = np.mean(by_seed, 0)
    deviation = np.std(by_seed, 0, ddof=int(len(by_seed) > 1))
    ax.plot(x, mean, label=label)
    ax.fill_between(x, mean - deviation, mean + deviation, alpha=0.15, linewidth=0)
    ax.legend(fontsize="small", edgecolor="none")


def curves(ax: Axes, comparison: kh.search.Comparison) -> None:
    """The test error during training, of the runs that reached the end."""
    for method, outcome in comparison.items():
        if runs := [run for run in outcome.runs if not run.error]:
            accuracies = np.array([run.history["val_accuracy"] for run in runs])
            band(ax, runs[0].validated, 100 * (1 - accuracies), method)
    ax.set(xlabel="Epoch", ylabel="Test error, %")


def publish(directory: pathlib.Path, figure: Figure, *tables: str) -> None:
    text = "\n\n".join(filter(None, tables))
    (directory / "results.md").write_text(text + "\n", "utf-8")
    path = directory / "plot.png"
    figure.savefig(path, dpi=90)
    with Image.open(path) as image:
        small = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    small.save(path, optimize=True)
    print(text)
