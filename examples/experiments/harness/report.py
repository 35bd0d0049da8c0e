"""Tables and plots of mean and spread over the seeds."""

import pathlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats

from harness.study import Outcome, Setting

Outcomes = Mapping[str, Outcome]
ACCURACIES = {"train": "Training, %", "test": "Test, %"}


def deviation(values: np.ndarray) -> np.ndarray:
    """The sample standard deviation over the first axis, or 0 for one seed."""
    return values.std(0, ddof=int(len(values) > 1))


def spread(values: np.ndarray, form: str = ".1f") -> str:
    if not np.isfinite(values).all():
        return f"not finite in {np.sum(~np.isfinite(values))} of {len(values)}"
    text = f"{values.mean():{form}}"
    return f"{text} ± {deviation(values):{form}}" if len(values) > 1 else text


def table(header: Sequence[str], rows: Iterable[Sequence[str]], words: int = 1) -> str:
    """Markdown, with figures after the first `words` columns."""
    head, *body = ("| " + " | ".join(row) + " |" for row in (header, *rows))
    rule = "|" + "---|" * words + "--:|" * (len(header) - words)
    return "\n".join([head, rule, *body])


def _words(setting: Setting) -> str:
    return ", ".join(f"{value:g}" for value in setting.values())


def _setting_names(outcomes: Outcomes) -> str:
    names = max((outcome.setting for outcome in outcomes.values()), key=len)
    return ", ".join(names).replace("_", " ").capitalize()


def summary(
    outcomes: Outcomes, columns: Mapping[str, str] = ACCURACIES, **forms: str
) -> str:
    """A row per method, and a column per measure. `forms` has their number formats."""
    rows = [
        [method, _words(outcome.setting)]
        + [spread(outcome[name], forms.get(name, ".1f")) for name in columns]
        for method, outcome in outcomes.items()
    ]
    return table(["Method", _setting_names(outcomes), *columns.values()], rows, 2)


def tuning(outcomes: Outcomes) -> str:
    rows = [
        [method, _words(setting), f"{run['validation']:.1f}"]
        for method, outcome in outcomes.items()
        for setting, run in outcome.tried
    ]
    return table(["Tried", _setting_names(outcomes), "Validation, %"], rows, 2)


def interval(first: np.ndarray, second: np.ndarray) -> float:
    """Half of Welch's 95% interval for the difference of the means."""
    if min(len(first), len(second)) < 2:
        return np.inf
    errors = np.array([one.var(ddof=1) / len(one) for one in (first, second)])
    if not errors.sum():
        return 0.0
    freedom = errors.sum() ** 2 / np.sum(errors**2 / [len(first) - 1, len(second) - 1])
    return float(stats.t.ppf(0.975, freedom) * np.sqrt(errors.sum()))


def differences(
    outcomes: Outcomes,
    pairs: Iterable[tuple[str, str]],
    measure: str = "test",
    title: str = "Test, points",
    form: str = ".1f",
) -> str:
    """How far the first of each pair is above the second, if both were run."""
    rows = []
    for first, second in dict.fromkeys(pairs):
        if first != second and first in outcomes and second in outcomes:
            a, b = outcomes[first][measure], outcomes[second][measure]
            gap, half = a.mean() - b.mean(), interval(a, b)
            verdict = "higher" if gap > 0 else "lower"
            verdict = verdict if abs(gap) > half else "within noise"
            limits = f"{gap - half:+{form}} to {gap + half:+{form}}"
            rows.append(
                [f"{first} against {second}", verdict, f"{gap:+{form}}", limits]
            )
    return table(["Pair", "Verdict", title, "95% interval"], rows, 2) if rows else ""


def panels(columns: int, rows: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure((4.6 * columns, 3.2 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).ravel())
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color="0.92")
        ax.set_axisbelow(True)
    return figure, axes


def curves(ax: Axes, outcomes: Outcomes, epochs: int, title: str = "") -> None:
    """The validation error during training, in a band of one deviation."""
    for method, outcome in outcomes.items():
        errors = 100 - outcome["curve"]
        mean, band = errors.mean(0), deviation(errors)
        when = np.linspace(0, epochs, len(mean) + 1)[1:]
        ax.plot(when, mean, label=method)
        ax.fill_between(when, mean - band, mean + band, alpha=0.15, linewidth=0)
    ax.set(xlabel="Epoch", ylabel="Validation error, %", title=title)
    ax.legend(fontsize="small", edgecolor="none")


def dots(
    ax: Axes, outcomes: Outcomes, measure: str = "test", label: str = "Test accuracy, %"
) -> None:
    """A dot per seed, and a stroke at their mean."""
    for row, outcome in enumerate(outcomes.values()):
        values = outcome[measure]
        ax.plot(values, [row] * len(values), "o", color=f"C{row}", alpha=0.6)
        ax.plot(values.mean(), row, "|", color="black", markersize=14)
    ax.set_yticks(range(len(outcomes)), list(outcomes))
    ax.set(xlabel=label, ylim=(len(outcomes) - 0.5, -0.5))


def publish(directory: pathlib.Path, figure: Figure, *tables: str) -> None:
    text = "\n\n".join(filter(None, tables))
    (directory / "results.md").write_text(text + "\n", "utf-8")
    path = directory / "plot.png"
    figure.savefig(path, dpi=90)
    with Image.open(path) as image:
        small = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    small.save(path, optimize=True)
    print(text)
