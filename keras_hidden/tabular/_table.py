"""An array or a data frame, checked: its neighbours, and rows between its rows."""

import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from keras_hidden._core import checks, lazy
from keras_hidden.tabular import _labels

Columns: TypeAlias = Sequence[int | str] | int | str | None

# Blocks of this many values stay in the processor's cache.
_BLOCK = 2**16
# With more categories than this, their one-hot columns stay sparse.
_MOST_DENSE = 256
# A smaller class is searched before threads have started.
_WORTH_THREADS = 5000


class Table:
    """Checks `x`, and tells its measured columns from its categories.

    Attributes:
        data: The data frame, or the array as a matrix.
        shape: The shape of one row as it was given.
        names: The names of all columns.
        measured: The positions of the columns to interpolate.
        copied: The positions of the others.
    """

    def __init__(self, x: Any, categorical: Columns = None) -> None:
        self.is_frame = hasattr(x, "iloc") and hasattr(x, "columns")
        self.data: Any = x if self.is_frame else _as_array(x)
        shape = self.data.shape
        if len(shape) < 2 or not all(shape):
            raise ValueError(
                "`x` must be an array or a data frame with rows and columns. Received: "
                f"{type(x).__name__} of {shape=}. One column is `x[:, None]`, and a "
                "sparse matrix needs `x.toarray()`."
            )
        self.shape = shape[1:]
        if not self.is_frame:
            self.data = self.data.reshape(shape[0], -1)
        self.names = list(x.columns if self.is_frame else range(self.data.shape[1]))
        self.is_plain = not self.is_frame and self.data.dtype.kind in "biuf"
        copied = {self._position(column) for column in _listed(categorical)}
        if self.is_frame:
            copied |= {i for i, dtype in enumerate(x.dtypes) if dtype == "category"}
        self.copied = sorted(copied)
        self.measured = [i for i in range(len(self.names)) if i not in copied]
        if not self.measured:
            rule = "short of all columns: between categories alone, nothing is new"
            raise checks.invalid("categorical", rule, categorical)
        # One pass tells that all is well; only otherwise is a column looked for.
        with np.errstate(all="ignore"):
            if not (self.is_plain and np.isfinite(self.data.sum())):
                for index in range(len(self.names)):
                    self._check(index)

    def __len__(self) -> int:
        return len(self.data)

    def _position(self, column: Any) -> int:
        if isinstance(column, str | int | np.integer) and not isinstance(column, bool):
            if column in self.names:
                return self.names.index(column)
            count = len(self.names)
            if not isinstance(column, str) and -count <= int(column) < count:
                return int(column) % count
        rule = f"a list of the names or positions of columns, among {self.names[:30]}"
        raise checks.invalid("categorical", rule, column)

    def _check(self, index: int) -> None:
        name = self.names[index]
        raw = self.data.iloc[:, index] if self.is_frame else self.data[:, index]
        bad = _labels.missing(raw)
        if not bad.any() and index not in self.copied:
            values = self.column(index)
            if values.dtype.kind not in "biuf":
                raise ValueError(
                    f"Column {name!r} of `x` holds values such as {values[0]!r}, which "
                    "cannot be interpolated. Drop it, make numbers of it, or have it "
                    f"copied with `categorical=[{name!r}]`."
                )
            bad = ~np.isfinite(values)
        if bad.any():
            raise ValueError(
                f"Column {name!r} of `x` has NaN, infinity or no value in row "
                f"{bad.argmax()}, and in {bad.sum()} in all. Impute or drop them."
            )

    def column(self, index: int) -> np.ndarray:
        """A column; numbers held as objects come in a numeric dtype."""
        data = self.data
        values = data.iloc[:, index].to_numpy() if self.is_frame else data[:, index]
        is_object = values.dtype.kind == "O"
        if is_object and all(isinstance(value, numbers.Real) for value in values):
            return np.array(values.tolist())
        return values

    def neighbours(self, rows: np.ndarray, k: int) -> np.ndarray:
        """For each of `rows`, the `k` nearest of the others, as rows of the table."""
        library = lazy.require("sklearn.neighbors", "tabular", "Finding neighbours")
        jobs = -1 if len(rows) > _WORTH_THREADS else 1
        search = library.NearestNeighbors(n_neighbors=k, n_jobs=jobs)
        # With no query, a row is left out by its position, so duplicates do no harm.
        return rows[search.fit(self._points(rows)).kneighbors(return_distance=False)]

    def _points(self, rows: np.ndarray) -> Any:
        if self.is_plain:
            points = self.data[rows][:, self.measured]
        else:
            points = np.stack([self.column(i)[rows] for i in self.measured], axis=1)
        # Far from the origin, distances from dot products lose all their digits.
        points = points - points.mean(0, dtype="float64")
        if not self.copied:
            return points
        from scipy import sparse
        from sklearn.preprocessing import OneHotEncoder

        # As in SMOTE-NC, a differing category is as far as a typical deviation.
        ids = [_labels.encode(self.column(index)[rows])[1] for index in self.copied]
        step = (np.median(points.std(0)) or 1.0) / np.sqrt(2)
        hot = OneHotEncoder().fit_transform(np.stack(ids, axis=1)) * step
        if hot.shape[1] <= _MOST_DENSE:
            return np.hstack([points, hot.toarray()])
        return sparse.hstack([points, hot], format="csr")

    def between(self, first: np.ndarray, second: np.ndarray, share: np.ndarray) -> Any:
        """The rows `first`, their measurements moved by `share` towards `second`."""
        if self.is_plain and not self.copied:
            result = _blend(self.data, first, second, share)
            return result.reshape(-1, *self.shape)
        result = _labels.take(self.data, first)
        for index in self.measured:
            values = _blend(self.column(index)[:, None], first, second, share)[:, 0]
            if self.is_frame:
                column = self.data.iloc[:, index]
                result.isetitem(index, type(column)(values, dtype=column.dtype))
            else:
                result[:, index] = values
        return result if self.is_frame else result.reshape(-1, *self.shape)


def _as_array(x: Any) -> np.ndarray:
    array = np.asarray(x)
    # In a list that has any text, NumPy turns the numbers into text too.
    return np.array(x, object) if array.dtype.kind in "SU" else array


def _listed(columns: Any) -> list[Any]:
    if columns is None:
        return []
    return [columns] if np.ndim(columns) == 0 else list(columns)


def _blend(
    values: np.ndarray, first: np.ndarray, second: np.ndarray, share: np.ndarray
) -> np.ndarray:
    result = np.empty((len(first), values.shape[1]), values.dtype)
    values = np.ascontiguousarray(values)
    wide = np.result_type(values.dtype, "float32")
    step = max(1, _BLOCK // values.shape[1])
    for start in range(0, len(first), step):
        part = slice(start, start + step)
        block = values.take(first[part], axis=0, out=result[part], mode="clip")
        moved = np.flatnonzero(share[part])
        if values.dtype.kind != "b":
            here = block.take(moved, axis=0)
            offset = values.take(second[part][moved], axis=0).astype(wide, copy=False)
            offset -= here
            offset *= share[part][moved, None]
            if values.dtype.kind != "f":
                # A step down wraps around in an unsigned dtype, and back in the sum.
                offset = np.rint(offset).astype("int64").astype(values.dtype)
            offset += here
            block[moved] = offset
    return result
