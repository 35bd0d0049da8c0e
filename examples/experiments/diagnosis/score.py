"""Scores `kh.diagnose` on a set of mistakes and of healthy models.

    python examples/experiments/diagnosis/score.py --data FOLDER

The folder holds three files. Cases on scikit-learn's or generated data need none.
- `cifar10_subset.npz`: `x_train`, `y_train`, `x_test` and `y_test` of CIFAR-10, as from
  `keras.datasets`.
- `trec_train.tsv`: a coarse class, a tab and a question on each line, from
  https://cogcomp.seas.upenn.edu/Data/QA/QC/.
- `mammography.csv`: data set 310 at https://www.openml.org, with labels of 0 and 1.

docs/evidence.md has the method and the results.
"""

import argparse
import importlib
import math
import pathlib
import traceback
from collections.abc import Callable
from typing import Any

import cases
import keras
import numpy as np
from case import Case

import keras_hidden as kh

# Their lines are run after training, and not before more of it.
AFTER_TRAINING = ("stale_batch_statistics", "overconfident")


def train(case: Case, names: dict[str, Any]) -> Any:
    data, options = names["data"], {**case.fit, "verbose": 0}
    if names["validation_data"] is not None:
        options["validation_data"] = names["validation_data"]
    if isinstance(data, tuple):
        options |= dict(zip(("y", "sample_weight"), data[1:], strict=False))
        data = data[0]
    return names["model"].fit(data, **options)


def start(make: Callable[[], Case]) -> tuple[Case, dict[str, Any], Any]:
    """The case at the moment when its author asks, and the names that a line uses."""
    keras.utils.set_random_seed(0)
    case = make()
    names = {"model": case.model, "data": case.data, "kh": kh, "keras": keras, "np": np}
    names["validation_data"] = case.validation_data
    return case, names, None if case.is_diagnosed_untrained else train(case, names)


def outcome(case: Case, names: dict[str, Any], line: str, trains: bool) -> float:
    """The case's score after the line; minus infinity if anything fails."""
    try:
        exec(line, names)
        if trains:
            train(case, names)
        score = float(case.score(names["model"], names["validation_data"]))
    except Exception as error:
        print(f"    {type(error).__name__}: {' '.join(str(error).split())[:200]}")
        return -math.inf
    return -math.inf if math.isnan(score) else score


def judge(make: Callable[[], Case], runs_lines: bool) -> dict[str, int]:
    case, names, history = start(make)
    options = {key: case.fit.get(key) for key in ("class_weight", "batch_size")}
    try:
        findings = kh.diagnose(
            case.model,
            case.data,
            history,
            validation_data=case.validation_data,
            verbose=0,
            **options,
        ).findings
    except Exception:
        traceback.print_exc()
        return {"crashes": 1}
    problems = [finding.problem for finding in findings]
    counts = {
        "named": int(any(problem in case.expected for problem in problems)),
        "false alarms": int(bool(problems) and not case.expected),
    }
    is_right = counts["named"] or not (problems or case.expected)
    print(f"    {'right' if is_right else 'WRONG'}: {problems}, for {case.expected}")
    print(*(f"    {finding}" for finding in findings), sep="\n")
    if not (case.expected and runs_lines):
        return counts
    lines = {f.fix: f.problem not in AFTER_TRAINING for f in findings}
    counts |= {"comments": sum(line.startswith("#") for line in lines)}
    lines = {line: trains for line, trains in lines.items() if line[0] != "#"}
    without = {one: outcome(case, names, "", one) for one in sorted({*lines.values()})}
    counts |= {"lines": len(lines), "helping": 0}
    for line, trains in lines.items():
        after = outcome(*start(make)[:2], line, trains)
        helps = after > without[trains] + case.margin
        counts["helping"] += helps
        verdict = "helps" if helps else "NO HELP"
        print(
            f"    {verdict}: {without[trains]:.3g} without, {after:.3g} with "
            f"{line[:50]}"
        )
    return counts


def main(arguments: list[str] | None = None) -> dict[str, int]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=pathlib.Path)
    parser.add_argument("--set", help="Another module with such cases.")
    parser.add_argument("--only", nargs="+", help="The names of some cases.")
    parser.add_argument("--no-lines", action="store_true", help="Run no printed line.")
    options = parser.parse_args(arguments)
    module = importlib.import_module(options.set) if options.set else cases
    totals: dict[str, int] = {}
    for function in (*module.MISTAKES, *module.HEALTHY):
        if options.only is None or function.__name__ in options.only:
            print(function.__name__, flush=True)
            counts = judge(lambda f=function: f(options.data), not options.no_lines)
            totals |= {key: totals.get(key, 0) + n for key, n in counts.items()}
    print(totals)
    return totals


if __name__ == "__main__":
    main()
