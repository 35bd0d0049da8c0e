"""Argument checks. Each returns the value in its plain Python form."""

import difflib
import math
import numbers
import os
from collections.abc import Collection, Sequence
from typing import Any

import keras
import numpy as np

from keras_hidden._core.typing import Shape

# The limit of any size or count that has no lower one. docs/arguments.md lists them.
MOST = 2**31 - 1
MOST_EXAMPLES = 10**9


def invalid(name: str, rule: str, value: Any, fix: str = "") -> ValueError:
    """Builds the error for an argument that breaks a rule."""
    shown = repr(value)
    if len(shown) > 200:
        shown = shown[:200] + "..."
    message = f"`{name}` must be {rule}. Received: {name}={shown}"
    return ValueError(f"{message}. {fix}" if fix else message)


def plain(value: Any) -> Any:
    """Python's own value for a NumPy scalar, whose narrow dtype would overflow."""
    is_scalar = isinstance(value, np.generic | np.ndarray) and value.ndim == 0
    return value.item() if is_scalar else value


def is_number(value: Any) -> bool:
    value = plain(value)
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def number(
    name: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    fix: str = "",
) -> float:
    """A finite number from `low` to `high`, both included."""
    value = plain(value)
    if is_number(value) and low <= value <= high and abs(value) < 1e300:
        return float(value)
    if high < math.inf:
        rule = f"a number from {low:g} to {high:g}"
    elif low > -math.inf:
        rule = f"a finite number of at least {low:g}"
    else:
        rule = "a finite number"
    raise invalid(name, rule, value, fix)


def positive(name: str, value: Any) -> float:
    value = plain(value)
    if is_number(value) and 0 < value < 1e300:
        return float(value)
    raise invalid(name, "a positive, finite number", value)


def rate(name: str, value: Any) -> float:
    """A share of units to drop. 1 is refused: nothing would be left to rescale."""
    value = plain(value)
    if is_number(value) and 0 <= value < 1 and np.float32(value) < 1:
        return float(value)
    raise invalid(name, "a share to drop, at least 0 and below 1", value)


def integer(
    name: str, value: Any, low: int, high: float = MOST, *, fix: str = ""
) -> int:
    value = plain(value)
    is_whole = is_number(value) and isinstance(value, int)
    if is_whole and low <= value <= high:
        return int(value)
    limit_matters = high < MOST or (is_whole and value > high)
    span = f"from {low} to {high}" if limit_matters else f"of at least {low}"
    raise invalid(name, f"an integer {span}", value, fix)


def batch_size(value: Any) -> int:
    return integer("batch_size", value, 1, 2**63 - 1)


def pair(name: str, value: Any, low: int, high: int = MOST) -> tuple[int, int]:
    """A height and a width in pixels, given as one integer or two."""
    both = value if isinstance(value, tuple | list) else (value, value)
    try:
        height, width = (integer(name, side, low, high) for side in both)
    except ValueError:
        span = f"at least {low} and at most {high}"
        rule = f"a number of pixels, {span}, or a (height, width) pair of them"
        raise invalid(name, rule, value) from None
    return height, width


def _are_ends(ends: Sequence[Any], low: float, high: float) -> bool:
    is_pair = len(ends) == 2 and all(map(is_number, ends))
    return is_pair and low <= plain(ends[0]) <= plain(ends[1]) <= high


def span(
    name: str, value: Any, centre: float, low: float, high: float
) -> tuple[float, float]:
    """A range, given as `(low, high)` or as its half-width about `centre`."""
    ends = value = plain(value)
    if is_number(value) and value >= 0:
        ends = (max(centre - value, low), centre + value)
    if isinstance(ends, tuple | list) and _are_ends(ends, low, high):
        return float(ends[0]), float(ends[1])
    rule = (
        f"a (low, high) pair from {low:g} to {high:g}, or one number for the "
        f"half-width of a range around {centre:g}"
    )
    raise invalid(name, rule, value)


def interval(name: str, value: Any, low: float, high: float) -> tuple[float, float]:
    """A range to draw from, given as `(low, high)` or as its only value."""
    ends = value if isinstance(value, tuple | list) else (value, value)
    if _are_ends(ends, low, high):
        return float(ends[0]), float(ends[1])
    rule = f"a number or a (low, high) pair, from {low:g} to {high:g}"
    raise invalid(name, rule, value)


def flag(name: str, value: Any) -> bool:
    if isinstance(plain(value), bool):
        return bool(value)
    raise invalid(name, "True or False", value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if isinstance(value, str) and value in options:
        return str(value)
    lowered = {option.lower(): option for option in options}
    close = difflib.get_close_matches(str(value).lower(), lowered, n=1)
    fix = f"Did you mean {lowered[close[0]]!r}?" if close else ""
    shown = [*map(repr, list(options)[:30]), *["..."] * (len(options) > 30)]
    raise invalid(name, "one of " + ", ".join(shown), value, fix)


def seed(value: Any) -> int | None:
    return None if value is None else integer("seed", value, 0, math.inf)


def data_format(value: Any) -> str:
    if value is None:
        return keras.config.image_data_format()
    return choice("data_format", value, ("channels_last", "channels_first"))


def verbose(value: Any) -> int:
    """As in `fit`: 0 is silent, and "auto" is 1."""
    if isinstance(value, str) and value == "auto":
        return 1
    level = int(value) if isinstance(plain(value), bool) else value
    return integer("verbose", level, 0, fix='It may also be "auto".')


def model_builder(value: Any) -> None:
    if isinstance(value, keras.Layer) or not callable(value):
        rule = "a function that returns a new, compiled model"
        raise invalid("build_model", rule, value)


def directory(value: Any) -> None:
    if not isinstance(value, str | os.PathLike | None):
        raise invalid("directory", "a folder", value)


def shapes_agree(first: Shape, second: Shape) -> bool:
    """Whether they can be equal, given that `None` is any size."""
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(None in (a, b) or a == b for a, b in pairs)
