"""What `compare` gives: a row for each technique, as text, HTML and a plot."""

import dataclasses
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from keras_hidden._core import checks, plots
from keras_hidden._core.notebooks import table_row, tag
from keras_hidden.search._comparing import _names, _statistics
from keras_hidden.search._comparing._runs import BASELINE, Run

_COLOURS = {"better": "C2", "worse": "C3", "unclear": "0.35"}


@dataclasses.dataclass(frozen=True)
class Outcome:
    """How one technique did.

    Attributes:
        mean: Its score, over the seeds; NaN if it has none.
        difference: Its score minus the baseline's with the same seed, on average.
        interval: The range of that difference. With 95% confidence, all ranges of
            the comparison hold.
        verdict: `"better"` or `"worse"` if the interval excludes 0, else `"unclear"`.
            A technique with an `error` is never better. One without is, if the
            baseline diverged and scored less with every seed.
        seconds: The mean time of a run.
        error: Why a run failed or diverged; else `None`.
        scores: By seed.
        runs: By seed, each with `.scores`, `.history`, `.measures` and `.error`.

    Example:
        >>> outcome = kh.search.Outcome(0.9, 0.02, (0.01, 0.03), "better", 4.0)
        >>> outcome.error is None
        True
    """

    mean: float
    difference: float
    interval: tuple[float, float]
    verdict: str
    seconds: float
    error: str | None = None
    scores: tuple[float, ...] = dataclasses.field(default=(), repr=False)
    runs: tuple[Run, ...] = dataclasses.field(default=(), repr=False)


def _scores(runs: Sequence[Run], metric: str) -> np.ndarray:
    return np.array([(r.measures | r.scores).get(metric, np.nan) for r in runs], float)


def _mean(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(finite.mean()) if finite.size else math.nan


def _differences(
    runs: Sequence[Run], baseline: Sequence[Run], metric: str
) -> _statistics.Differences:
    """For the seeds with which both have a score."""
    whole = _scores(runs, metric) - _scores(baseline, metric)
    seeds = np.flatnonzero(np.isfinite(whole)).tolist()
    pairs = [
        [one[i].left_out.get(metric, []) for one in (runs, baseline)] for i in seeds
    ]
    if len({len(parts) for pair in pairs for parts in pair}) != 1:
        return _statistics.Differences(whole[seeds], np.empty((len(seeds), 0)))
    return _statistics.Differences(
        whole[seeds], np.array([np.subtract(own, plain) for own, plain in pairs])
    )


def _error(runs: Sequence[Run]) -> str | None:
    bad = [run for run in runs if run.error]
    if not bad:
        return None
    kind = "failed" if bad[0].has_failed else "diverged"
    return f"{len(bad)} of {len(runs)} runs {kind}. {bad[0].error}"


class Comparison(Mapping[str, Outcome]):
    """An `Outcome` by the name of each technique, and one for `"baseline"`. Print it.

    Attributes:
        metric: The name of the score.
        mode: Whether its `"max"` or its `"min"` is better.
        baseline: The name of what the others are measured against.

    Example:
        >>> def build_model():
        ...     model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        ...     model.compile("sgd", "mse")
        ...     return model
        >>> x = np.linspace(0, 1, 40)[:, None]
        >>> result = kh.compare(build_model, (x, x), {"same": []}, epochs=1, verbose=0)
        >>> list(result), result.metric, result["same"].difference
        (['baseline', 'same'], 'loss', 0.0)
    """

    def __init__(
        self,
        runs: Mapping[str, Sequence[Run]],
        metric: str,
        modes: Mapping[str, str],
        baseline: str = BASELINE,
    ) -> None:
        self._runs, self._modes = dict(runs), dict(modes)
        self.metric, self.mode, self.baseline = metric, modes[metric], baseline
        others = [name for name in runs if name != baseline]
        gaps = {name: _differences(runs[name], runs[baseline], metric) for name in runs}
        widths = _statistics.half_widths([gaps[name] for name in others])
        by_name = {baseline: 0.0, **dict(zip(others, widths, strict=True))}
        self._outcomes = {
            name: self._outcome(runs[name], _mean(gaps[name].whole), by_name[name])
            for name in runs
        }

    def _outcome(self, runs: Sequence[Run], gap: float, width: float) -> Outcome:
        scores, error = _scores(runs, self.metric), _error(runs)
        plain = self._runs[self.baseline]
        sign, verdict = _names.sign(self.mode), "unclear"
        gain, gains = sign * gap, sign * (scores - _scores(plain, self.metric))
        # The spread of a baseline that always diverges would hide any gain.
        has_no_rival = all(run.error and not run.has_failed for run in plain)
        has_no_rival = has_no_rival and not (gains <= 0).any()
        if error is None and (gain > width or (has_no_rival and len(runs) > 1)):
            verdict = "better"
        elif gain < -width:
            verdict = "worse"
        return Outcome(
            _mean(scores),
            gap,
            (gap - width, gap + width),
            verdict,
            float(np.mean([run.seconds for run in runs])),
            error,
            tuple(scores.tolist()),
            tuple(runs),
        )

    def __getitem__(self, name: str) -> Outcome:
        if name not in self._outcomes:
            raise KeyError(f"{name!r} is none of {list(self._outcomes)}.")
        return self._outcomes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._outcomes)

    def __len__(self) -> int:
        return len(self._outcomes)

    def by(self, metric: str, mode: str = "auto") -> "Comparison":
        """The same runs, compared by another score or by a number from `measure`.

        Args:
            metric: Its name.
            mode: `"max"` or `"min"`, where the score does not say which is better.
        """
        runs = [run for own in self._runs.values() for run in own]
        found = {k: v for run in runs for k, v in (run.measures | run.scores).items()}
        checks.choice(
            "metric", metric, [k for k, v in found.items() if np.ndim(v) == 0]
        )
        if checks.choice("mode", mode, ("auto", "min", "max")) == "auto":
            if metric not in self._modes:
                rule = f'"max" or "min": {metric!r} does not say which is better'
                raise checks.invalid("mode", rule, mode)
            mode = self._modes[metric]
        return Comparison(
            self._runs, metric, {**self._modes, metric: mode}, self.baseline
        )

    def against(
        self, baseline: str, names: Sequence[str] | None = None
    ) -> "Comparison":
        """The same runs, measured against one of the techniques.

        Args:
            baseline: Its name.
            names: Those to measure; by default all. Choose them before you see results.
        """
        names = [names] if isinstance(names, str) else names or list(self)
        chosen = [checks.choice("baseline", baseline, self)]
        chosen += [checks.choice("names", name, self) for name in names]
        runs = {name: self._runs[name] for name in chosen}
        return Comparison(runs, self.metric, self._modes, baseline)

    def _rows(self) -> list[tuple[str, ...]]:
        """The header, and the cells of each technique."""
        size = abs(self[self.baseline].mean) or 1
        digits = (
            min(8, max(0, 3 - math.floor(math.log10(size)))) if size < math.inf else 4
        )

        def number(value: float, sign: str = "") -> str:
            return "" if math.isnan(value) else f"{value:{sign}.{digits}f}"

        rows: list[tuple[str, ...]] = [
            ("Technique", self.metric, "Difference", "95% interval", "Verdict", "Time")
        ]
        for name, one in self.items():
            low, high = (number(end, "+") for end in one.interval)
            is_known = np.isfinite(one.interval).all()
            judged = number(one.difference, "+"), f"{low} to {high}" * int(is_known)
            verdict = one.verdict
            if name == self.baseline:
                judged, verdict = ("", ""), ""
            if bad := [run for run in one.runs if run.error]:
                verdict = "failed" if bad[0].has_failed else "diverged"
            rows.append(
                (name, number(one.mean), *judged, verdict, f"{one.seconds:.1f} s")
            )
        return rows

    def _notes(self) -> list[str]:
        plain = self[self.baseline]
        seeds, way = len(plain.runs), "Higher" if self.mode == "max" else "Lower"
        notes = [
            f"{way} is better. Means of {seeds} seeds; the time is that of one run."
        ]
        if seeds == 1:
            notes = [f"{way} is better. One seed gives no interval and no verdict."]
        for name, one in self.items():
            is_same = [r.scores for r in one.runs] == [r.scores for r in plain.runs]
            if one.error:
                notes.append(f"{name}: {one.error}")
            elif is_same and name != self.baseline:
                notes.append(
                    f"{name}: it changed nothing; all scores are the baseline's."
                )
        return notes

    def __repr__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        form = "  ".join(
            f"{{:{side}{n}}}" for side, n in zip("<>>><>", widths, strict=True)
        )
        notes = (textwrap.shorten(note, 600) for note in self._notes())
        notes = (textwrap.fill(note, 88, subsequent_indent="  ") for note in notes)
        return "\n".join([*(form.format(*row) for row in rows), "", *notes])

    def to_html(self) -> str:
        """The table, as a notebook shows it."""
        header, *rows = self._rows()
        table = table_row("th", header) + "".join(table_row("td", row) for row in rows)
        notes = "".join(tag("p", note) for note in self._notes())
        return f"<table>{table}</table>{notes}"

    _repr_html_ = to_html

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        """Draws each technique's difference with its interval, and a dot per seed.

        Returns:
            Matplotlib's axes. `.figure.savefig(path)` saves them.
        """
        way = "higher" if self.mode == "max" else "lower"
        label = f"Difference in {_plain_text(self.metric)} ({way} is better)"
        title = f"Against {_plain_text(self.baseline)}"
        ax = plots.axes(ax, title=title, xlabel=label, ylabel="")
        ax.axvline(0, **plots.REFERENCE)
        names = [name for name in self if name != self.baseline]
        for row, one in enumerate(map(self.get, names)):
            assert one is not None
            colour = _COLOURS[one.verdict]
            gaps = np.subtract(one.scores, self[self.baseline].scores)
            ax.plot(gaps, [row] * len(gaps), ".", color=colour, alpha=0.4)
            ax.plot(one.interval, [row, row], color=colour)
            ax.plot(one.difference, row, "o", color=colour)
        labels = [_plain_text(n) + " (failed)" * bool(self[n].error) for n in names]
        ax.set_yticks(range(len(names)), labels)
        ax.set_ylim(len(names) - 0.4, -0.6)
        return ax


def _plain_text(name: str) -> str:
    """Matplotlib reads what stands between dollar signs as a formula."""
    return name.replace("$", r"\$")
