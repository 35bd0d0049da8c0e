"""Finds the rows of each class in a table, whose labels may be names."""

from typing import Any

import numpy as np

from keras_hidden._core.data.labels import are_ids


def unpack(x: Any, y: Any) -> tuple[Any, Any]:
    """Rows and labels, given as two arguments or as one tuple."""
    if y is not None:
        return x, y
    if not isinstance(x, tuple) or len(x) != 2:
        raise TypeError("`y` is missing. Pass `x, y`, or one tuple `(x, y)`.")
    return x


def take(values: Any, rows: np.ndarray) -> Any:
    """Rows of an array, or of a pandas object, which gets a new index."""
    if hasattr(values, "iloc"):
        taken = values.take(rows)
        taken.index = range(len(rows))
        return taken
    return np.asarray(values).take(rows, axis=0)


def as_array(values: Any) -> np.ndarray:
    """In a list that has any text, NumPy would turn numbers and NaN into text too."""
    array = np.asarray(values)
    is_converted = array.dtype.kind in "SU" and not isinstance(values, np.ndarray)
    return np.array(values, object) if is_converted else array


def missing(values: Any) -> np.ndarray:
    """Where a column holds NaN, `None` or pandas's marks for the same."""
    if hasattr(values, "isna"):
        return np.asarray(values.isna())
    if values.dtype.kind == "O":
        return np.array([_is_missing(value) for value in values.flat], bool)
    return values != values


def _is_missing(value: Any) -> bool:
    # Compared with anything, pandas's NA gives itself.
    differs = value != value
    if isinstance(differs, bool | np.bool_):
        return value is None or bool(differs)
    return differs is value


class Classes:
    """The classes of `y`: ids, names or one-hot rows.

    Attributes:
        names: How an error calls each class.
        ids: Each row's class, as an index into `names`.
        sizes: Each class's number of rows.
    """

    def __init__(self, y: Any, rows: int) -> None:
        labels = np.asarray(y)
        if labels.ndim not in (1, 2) or len(labels) != rows or not labels.size:
            raise ValueError(
                f"`y` must have a label or a one-hot row for each of the {rows} rows "
                f"of `x`. Received: shape={labels.shape}"
            )
        cells = missing(y if hasattr(y, "isna") else as_array(y))
        gaps = cells.reshape(rows, -1).any(1)
        if gaps.any():
            raise ValueError(
                f"`y` has no label in row {gaps.argmax()}. Leave such rows out."
            )
        if not are_ids(labels.shape[1:]):
            self.ids = _from_one_hot(labels)
            self.names = list(getattr(y, "columns", range(labels.shape[1])))
        else:
            _check_whole(labels.ravel())
            self.names, self.ids = encode(labels.ravel())
        self.sizes = np.bincount(self.ids, minlength=len(self.names))

    def rows(self, index: int) -> np.ndarray:
        return np.flatnonzero(self.ids == index)

    def require_neighbours(self, index: int, k: int) -> None:
        size = self.sizes[index]
        if size <= k:
            rows = "rows" if size > 1 else "row"
            lower = f"Pass `k={size - 1}`, or leave" if size > 1 else "Leave"
            raise ValueError(
                f"The class {self.names[index]!r} has {size} {rows}, "
                f"but with {k=} it needs {k + 1}. {lower} the class out."
            )


def _from_one_hot(labels: np.ndarray) -> np.ndarray:
    ones = labels == 1
    wrong = (ones.sum(1) != 1) | ~(ones | (labels == 0)).all(1)
    if wrong.any():
        raise ValueError(
            "Rows of `y` must be one-hot: soft and multiple labels give a row no "
            f"single class. Received in row {wrong.argmax()}: {labels[wrong.argmax()]}"
        )
    return ones.argmax(1)


def _check_whole(labels: np.ndarray) -> None:
    if labels.dtype.kind == "f" and (fractional := labels != np.round(labels)).any():
        raise ValueError(
            "`y` must hold classes, not the targets of a regression. Received in row "
            f"{fractional.argmax()}: {labels[fractional.argmax()]}"
        )


def encode(values: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The distinct values, and each value's index among them."""
    if values.dtype.kind != "O":
        names = np.unique(values)
        return names.tolist(), np.searchsorted(names, values)
    # Objects are slow to sort, and those of several types cannot be.
    seen: dict[Any, int] = {}
    ids = np.array([seen.setdefault(value, len(seen)) for value in values], int)
    return list(seen), ids
