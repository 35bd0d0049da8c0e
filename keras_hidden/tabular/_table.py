"""An array or a data frame, checked: its neighbours, and rows between its rows."""

import functools
from collections.abc import Collection, Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np

from keras_hidden._core import checks
from keras_hidden.tabular import _columns, _labels, _neighbours

Columns: TypeAlias = Collection[Hashable] | int | str | None

_LARGEST = 1e150


class Table:
    """Checks `x`, and tells its measured columns from its categories.

    Attributes:
        data: The data frame, or the array as a matrix.
        shape: The shape of one row as it was given.
        names: The names of all columns.
        is_plain: Whether it is an array of numbers.
        measured: The positions of the columns to interpolate.
        copied: The positions of the others.
    """

    def __init__(self, x: Any, categorical: Columns = None) -> None:
        self.is_frame = hasattr(x, "iloc") and hasattr(x, "columns")
        self.data: Any = x if self.is_frame else _labels.as_array(x)
        shape = self.data.shape
        if len(shape) < 2 or not all(shape):
            raise ValueError(
                "`x` must be an array or a data frame with rows and columns. Received: "
                f"{type(x).__name__} of {shape=}. One column is `x[:, None]`, or "
                "`x.to_frame()`."
            )
        self.shape = shape[1:]
        if not self.is_frame:
            self.data = self.data.reshape(shape[0], -1)
        self.names = list(x.columns if self.is_frame else range(self.data.shape[1]))
        self.values_per_row = len(self.names)
        self.is_plain = not self.is_frame and self.data.dtype.kind in "biuf"
        self._listed = copied = self._positions(categorical)
        if not self.is_plain:
            kinds = enumerate(map(type, self.columns))
            copied = {index for index, kind in kinds if kind is _columns.Column}
            others = [c for index, c in enumerate(self.columns) if index not in copied]
            # Categories with only booleans beside them count as categories alone.
            if copied and all(column.numbers.dtype == bool for column in others):
                copied = set(range(len(self.names)))
        self.copied = sorted(copied)
        self.measured = [i for i in range(len(self.names)) if i not in copied]

    def __len__(self) -> int:
        return len(self.data)

    @functools.cached_property
    def columns(self) -> list[Any]:
        cells = self.data.iloc if self.is_frame else self.data
        return [
            _columns.read(name, cells[:, index], is_category=index in self._listed)
            for index, name in enumerate(self.names)
        ]

    def _positions(self, categorical: Any) -> set[int]:
        if categorical is None:
            return set()
        is_one = isinstance(categorical, str) or not isinstance(categorical, Iterable)
        # The columns of a frame with several header rows are named by tuples.
        is_name = isinstance(categorical, tuple) and self._named(categorical)
        listed = [categorical] if is_one or is_name else list(categorical)
        count = len(self.names)
        if len(listed) == count and all(map(_is_flag, listed)):
            return set(np.flatnonzero(listed).tolist())
        positions = set()
        for column in listed:
            found = self._named(column)
            is_position = isinstance(column, int | np.integer) and not _is_flag(column)
            if not found and is_position and -count <= column < count:
                found = [int(column) % count]
            if not found:
                rule = f"a list of names or positions, among {self.names[:30]}"
                raise checks.invalid("categorical", rule, column)
            positions.update(found)
        return positions

    def _named(self, name: Any) -> list[int]:
        """The positions of all columns of that name."""
        if not isinstance(name, Hashable) or _is_flag(name):
            return []
        return [index for index, own in enumerate(self.names) if own in {name}]

    def require_finite(self, rows: np.ndarray) -> None:
        """Refuses NaN and infinity in the measurements of these rows."""
        # One pass tells that all is well; only otherwise is a column looked for.
        if self.is_plain and np.isfinite(self.data[rows]).all():
            return
        for column in (self.columns[index] for index in self.measured):
            bad = rows[column.gaps[rows] | ~np.isfinite(column.numbers[rows])]
            if len(bad):
                raise ValueError(
                    f"Column {column.name!r} of `x` has NaN, infinity or no value in "
                    f"row {bad[0]}, and in {len(bad)} of the rows that new ones are "
                    "made from. Impute or drop them."
                )

    def neighbours(self, rows: np.ndarray, k: int) -> np.ndarray:
        """For each of `rows`, the `k` nearest of the others, as rows of the table."""
        is_time = np.zeros(len(self.measured), bool)
        if self.is_plain:
            points = self.data[rows][:, self.measured].astype("float64")
        else:
            measured = [self.columns[index] for index in self.measured]
            points = np.stack([c.numbers[rows] for c in measured], 1, dtype="float64")
            is_time[:] = [isinstance(column, _columns.Times) for column in measured]
        for place in np.flatnonzero(np.abs(points).max(0) > _LARGEST):
            raise ValueError(
                f"Column {self.names[self.measured[place]]!r} of `x` has values beyond "
                f"{_LARGEST:g}, whose distances overflow. Scale it, or if they stand "
                "for missing values, impute them."
            )
        # Far from the origin, distances from dot products lose all their digits.
        points -= points.mean(0)
        deviations = points.std(0)
        # As in SMOTE-NC, a differing category counts as the median standard deviation.
        # Times are scaled to that too, since the user cannot scale them.
        typical = 1.0 if is_time.all() else np.median(deviations[~is_time]) or 1.0
        is_scaled = is_time & (deviations > 0)
        points[:, is_scaled] *= typical / deviations[is_scaled]
        categories = [self.columns[index].ids(rows) for index in self.copied]
        return rows[_neighbours.nearest(points, k, categories, typical**2)]

    def between(self, first: np.ndarray, second: np.ndarray, share: np.ndarray) -> Any:
        """The rows `first`, their measurements moved by `share` towards `second`."""
        if self.is_plain and not self.copied:
            result = _columns.blend(self.data, first, second, share)
            return result.reshape(-1, *self.shape)
        result = _labels.take(self.data, first)
        for index in self.measured:
            self._put(result, index, self.columns[index].between(first, second, share))
        return result if self.is_frame else result.reshape(-1, *self.shape)

    def recombined(self, sources: list[np.ndarray]) -> "Table":
        """A table of categories. Each column is taken from its own list of rows."""
        result = _labels.take(self.data, sources[0])
        for index, rows in enumerate(sources):
            self._put(result, index, self.columns[index].values.take(rows))
        result = result if self.is_frame else result.reshape(-1, *self.shape)
        return Table(result, [True] * len(self.names))

    def _put(self, result: Any, index: int, values: Any) -> None:
        if self.is_frame:
            column = self.data.iloc[:, index]
            result.isetitem(index, type(column)(values, dtype=column.dtype))
        else:
            result[:, index] = values


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)
