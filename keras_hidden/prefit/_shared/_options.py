"""The rules for options. A name means the same in every pre-fitting function."""

from collections.abc import Callable
from typing import Any

from keras_hidden._core import checks, extras
from keras_hidden._core.model import walk


def clustering() -> Any:
    return extras.require("sklearn.cluster", "kmeans", 'method="kmeans"')


def _fraction(name: str, value: Any) -> None:
    if not (checks.is_number(value) and 0 < value <= 1):
        raise checks.invalid(name, "a share of outputs, above 0 and at most 1", value)


def _method(name: str, value: Any) -> None:
    if checks.choice(name, value, ("random", "pca", "kmeans")) == "kmeans":
        clustering()


def _output_fit(name: str, value: Any) -> None:
    if value is not None and value not in ("auto", "classes", "values"):
        raise checks.invalid(name, '"auto", "classes", "values" or None', value)


def _count(name: str, value: Any) -> int:
    return checks.integer(name, value, 1)


_RULES: dict[str, Callable[[str, Any], object]] = {
    "batch_size": lambda name, value: checks.integer(name, value, 2),
    "between_layers": checks.flag,
    "fraction": _fraction,
    "layers": lambda name, value: walk.check_selection(value),
    "max_iterations": _count,
    "mean": checks.number,
    "method": _method,
    "output_fit": _output_fit,
    "samples": lambda name, value: value is None or _count(name, value),
    "seed": lambda name, value: checks.seed(value),
    "stddev": checks.positive,
    "tolerance": checks.positive,
}


def check(**options: Any) -> None:
    for name, value in options.items():
        if name in _RULES:
            _RULES[name](name, value)
