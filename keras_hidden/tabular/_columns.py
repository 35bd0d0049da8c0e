"""One column of a table: numbers and times to interpolate, or categories to copy."""

import datetime
import decimal
import numbers
from typing import Any

import numpy as np

from keras_hidden.tabular import _labels

# Blocks of this many values stay in the processor's cache.
_BLOCK = 2**16
_NUMBERS = (numbers.Real, decimal.Decimal)
_TIMES = (datetime.date, datetime.timedelta)


def blend(
    values: np.ndarray, first: np.ndarray, second: np.ndarray, share: np.ndarray
) -> np.ndarray:
    """The rows `first` of a matrix, moved by `share` towards the rows `second`."""
    result = np.empty((len(first), values.shape[1]), values.dtype)
    values = np.ascontiguousarray(values)
    wide = np.result_type(values.dtype, "float32")
    step = max(1, _BLOCK // values.shape[1])
    for start in range(0, len(first), step):
        part = slice(start, start + step)
        block = values.take(first[part], axis=0, out=result[part], mode="clip")
        moved = np.flatnonzero(share[part])
        here, there = block.take(moved, 0), values.take(second[part][moved], 0)
        if values.dtype.kind == "f":
            offset = there.astype(wide, copy=False)
            offset -= here
            offset *= share[part][moved, None]
            offset += here
            block[moved] = offset
        elif values.dtype.kind != "b":
            # In uint64, the gap between any two integers is exact.
            low, high = np.minimum(here, there), np.maximum(here, there)
            gap = high.astype("uint64") - low.astype("uint64")
            offset = np.rint(gap * share[part][moved, None]).astype(values.dtype)
            block[moved] = np.where(there > here, here + offset, here - offset)
    return result


class Column:
    """A column of categories, and the base of the other kinds.

    Attributes:
        name: What errors call it.
        values: As they were given, in an array of NumPy's or of pandas's.
        gaps: Where a value is missing.
        step: What the values of `for_tensor` move by, or 0 if they move freely.
    """

    step: float = 0

    def __init__(self, name: Any, values: Any, gaps: np.ndarray) -> None:
        self.name, self.values, self.gaps = name, values, gaps

    def ids(self, rows: np.ndarray) -> np.ndarray:
        """Numbers the categories in `rows` from 0. A missing one is a category too."""
        present = ~self.gaps[rows]
        try:
            names, known = _labels.encode(np.asarray(self.values[rows[present]]))
        except TypeError as error:
            raise ValueError(
                f"Column {self.name!r} of `x` holds values that are neither numbers "
                f"nor categories ({error}). Drop it, or spread it over several columns."
            ) from None
        ids = np.full(len(rows), len(names), "int32")
        ids[present] = known
        return ids

    def for_tensor(self) -> np.ndarray:
        """Numbers with NaN in the gaps, or else texts, which are empty there."""
        present = _as_numbers(np.asarray(self.values[~self.gaps]))
        if present.dtype.kind in "biuf":
            return self._with_gaps(present, np.nan)
        texts = [one if isinstance(one, bytes) else str(one) for one in present]
        return self._with_gaps(np.array(texts, object), "")

    def _with_gaps(self, present: np.ndarray, filler: Any) -> np.ndarray:
        if not self.gaps.any():
            return present
        dtype = object if present.dtype == object else np.result_type(present, filler)
        result = np.full(len(self.gaps), filler, dtype)
        result[~self.gaps] = present
        return result


class Numbers(Column):
    """A column to interpolate.

    Attributes:
        numbers: Its values in a numeric dtype, with 0 in the gaps.
    """

    def __init__(
        self, name: Any, values: Any, gaps: np.ndarray, present: np.ndarray
    ) -> None:
        super().__init__(name, values, gaps)
        self.numbers = self._with_gaps(present, present.dtype.type(0))
        self.step = 0 if present.dtype.kind == "f" else 1

    def between(self, first: np.ndarray, second: np.ndarray, share: np.ndarray) -> Any:
        """As `blend`. A value that does not move stays exactly what it was."""
        result, moved = self.values.take(first), np.flatnonzero(share)
        new = blend(self.numbers[:, None], first[moved], second[moved], share[moved])
        result[moved] = self._values_of(new[:, 0], first[moved])
        return result

    def _values_of(self, new: np.ndarray, starts: np.ndarray) -> Any:
        """Numbers that were reached from the rows `starts`, in the column's type."""
        starting = self.values[starts[0]] if len(starts) else None
        if isinstance(starting, decimal.Decimal):
            return [decimal.Decimal(str(number)) for number in new]
        return new


class Times(Numbers):
    """Dates or durations. New ones are whole days, or seconds, if all others are."""

    def __init__(
        self, name: Any, values: Any, gaps: np.ndarray, present: np.ndarray
    ) -> None:
        ticks = present.astype("int64")
        unit, count = np.datetime_data(present.dtype)
        self._tick, size = np.int64(count).astype(f"m8[{unit}]"), 1
        if unit not in ("Y", "M"):  # Those have no fixed length.
            for coarse in (np.timedelta64(1, "s"), np.timedelta64(1, "D")):
                ratio = int(coarse // self._tick)
                if ratio and not (ticks % ratio).any():
                    size = ratio
        super().__init__(name, values, gaps, ticks // size)
        self._tick = self._tick * size
        self.step = self._tick.astype("m8[ns]") / np.timedelta64(1, "s")

    def _values_of(self, new: np.ndarray, starts: np.ndarray) -> Any:
        offsets = (new - self.numbers[starts]) * self._tick
        is_object = self.values.dtype == object
        return self.values[starts] + (offsets.astype(object) if is_object else offsets)

    def for_tensor(self) -> np.ndarray:
        return np.where(self.gaps, np.nan, self.numbers * self.step)


class LocalDates(Times):
    """Midnights in a time zone, whose days need not have 24 hours."""

    def __init__(self, name: Any, values: Any, gaps: np.ndarray) -> None:
        super().__init__(
            name, values, gaps, np.asarray(values[~gaps].tz_localize(None))
        )

    def _values_of(self, new: np.ndarray, starts: np.ndarray) -> Any:
        offsets = (new - self.numbers[starts]) * self._tick
        days = self.values[starts].tz_localize(None) + offsets
        return days.tz_localize(
            self.values.tz, np.ones(len(days), bool), "shift_forward"
        )

    def for_tensor(self) -> np.ndarray:
        in_utc = np.asarray(self.values[~self.gaps].tz_convert(None))
        return Times(self.name, self.values, self.gaps, in_utc).for_tensor()


def read(name: Any, column: Any, *, is_category: bool) -> Column:
    """A column of an array or of a data frame, as the kind that its values tell."""
    values, dtype = column, column.dtype
    if hasattr(column, "iloc"):
        # pandas's sparse arrays cannot be written to.
        is_numpy = isinstance(dtype, np.dtype) or dtype.name.startswith("Sparse")
        values = column.to_numpy() if is_numpy else column.array
    gaps = _labels.missing(column)
    if is_category or dtype.name == "category":
        return Column(name, values, gaps)
    present = values[~gaps] if gaps.any() else values
    if getattr(dtype, "tz", None) is not None:
        if (present == present.normalize()).all():
            return LocalDates(name, values, gaps)
        present = present.tz_convert(None)
    present = _as_numbers(np.asarray(present))
    if present.dtype == object and _are_all(present, _TIMES):
        present = np.array([_since_1970(value) for value in present], "m8[us]")
    if present.dtype.kind == "b" and gaps.any():  # Yes, no and unknown.
        return Column(name, values, gaps)
    if present.dtype.kind in "biuf":
        return Numbers(name, values, gaps, present)
    if present.dtype.kind in "Mm":
        return Times(name, values, gaps, present)
    # Text among numbers is more often a mark such as "?" than a category.
    if any(issubclass(one, numbers.Number) for one in set(map(type, present))):
        odd = next((one for one in present if not isinstance(one, _NUMBERS)), None)
        raise ValueError(
            f"Column {name!r} of `x` holds numbers, and values such as "
            f"{present[0] if odd is None else odd!r} that cannot be interpolated. Make "
            f"plain numbers of them, or have it copied with `categorical=[{name!r}]`."
        )
    return Column(name, values, gaps)


def _are_all(values: np.ndarray, types: tuple[type, ...]) -> bool:
    found = set(map(type, values))
    return bool(found) and all(issubclass(one, types) for one in found)


def _as_numbers(values: np.ndarray) -> np.ndarray:
    """Numbers that are held as objects, in a numeric dtype. All else stays."""
    if values.dtype != object or not _are_all(values, _NUMBERS):
        return values
    is_whole = _are_all(values, (numbers.Integral,))
    return np.array(values.tolist()) if is_whole else values.astype("float64")


def _since_1970(value: datetime.date | datetime.timedelta) -> datetime.timedelta:
    if isinstance(value, datetime.timedelta):
        return value
    if isinstance(value, datetime.datetime):
        zone = datetime.UTC if value.tzinfo else None
        return value - datetime.datetime(1970, 1, 1, tzinfo=zone)
    return value - datetime.date(1970, 1, 1)
