"""Takes a sample of the user's data, to measure a model on."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import tree

from keras_hidden._core import checks, seeds
from keras_hidden._core.arrays import is_text
from keras_hidden._core.data import source
from keras_hidden._core.data.source import Examples, Source, length, rows_of

# By default a sample has about this many input values, within these counts.
_VALUES, _FEWEST, _MOST = 2**20, 16, 1024
# A token id becomes a whole vector in the first layer.
_VALUES_PER_ID = 64
# A guess, for a text that a layer of the model tokenizes.
_IDS_PER_TEXT = 64


def take(
    data: Source, count: int | None, seed: int | None, *, labeled: bool = False
) -> Examples:
    """Random rows of arrays, or a dataset's first; without labels unless asked.

    They have passed the model's preprocessor.

    Raises:
        ValueError: If they are empty, constant or not finite.
    """
    batches = data.examples() if labeled else map(Examples, data.inputs())
    first = next(batches)
    check_has_values(first.inputs)
    count = count or default_count(data.preprocessed(rows_of(first, slice(1))).inputs)
    if data.is_arrays:
        _check_finite(first[:2])
        total = length(first)
        rows = seeds.generator("sample", seed).choice(
            total, min(total, count), replace=False
        )
        sample = rows_of(first, np.sort(rows))
    else:
        _check_fits_memory(data, first, count)
        sample = _first_rows(first, batches, count)
        _check_finite(sample[:2])
    check_varies(sample.inputs)
    sample = data.preprocessed(sample)
    return sample if labeled else Examples(sample.inputs)


def first_inputs(data: Source, count: int) -> Any:
    """Up to `count` rows of the first batch, preprocessed, to call the model once."""
    inputs = next(data.inputs())
    check_has_values(inputs)
    return data.preprocessed(Examples(rows_of(inputs, slice(count)))).inputs


def _check_fits_memory(data: Source, first: Examples, count: int) -> None:
    size = sum(array.nbytes for array in tree.flatten(first.inputs)) / length(first)
    if data.count == source.ENDLESS and count * size > source.MOST_BYTES:
        rule = "few enough examples to fit into 16 GiB, since `data` never ends"
        raise checks.invalid("samples", rule, count)


def _first_rows(first: Examples, others: Iterator[Examples], count: int) -> Examples:
    parts, total = [first], length(first)
    for _ in range(count):
        if total >= count or (batch := next(others, None)) is None:
            break
        # Batches of another size or sequence length cannot be joined to the first.
        if source.example_shapes(batch) == source.example_shapes(first):
            parts.append(batch)
            total += length(batch)
    return rows_of(source.concatenate(parts), slice(count))


def in_batches(
    data: Source, count: int | None, batch_size: int, seed: int | None
) -> tuple[Iterator[Any], int | None]:
    """Batches of at most `count` inputs in all, and their number if that is known.

    Arrays are shuffled and cut evenly; a dataset keeps its batches. Each has passed the
    model's preprocessor.
    """

    def preprocessed(batches: Iterator[Any], most: int | None) -> Iterator[Any]:
        return (data.preprocessed(Examples(x)).inputs for x in _checked(batches, most))

    if data.is_arrays:
        inputs = next(data.inputs())
        rows = seeds.generator("sample", seed).permutation(length(inputs))[:count]
        parts = np.array_split(rows, math.ceil(len(rows) / batch_size))
        return preprocessed((rows_of(inputs, part) for part in parts), None), len(parts)
    if count is None:
        data.require_end("Pass `samples`, the number of examples to use.")
    total = None if count or data.count < 0 else data.count
    return preprocessed(data.inputs(), count), total


def default_count(inputs: Any) -> int:
    values = sum(map(_values_per_example, tree.flatten(inputs)))
    return min(_MOST, max(_FEWEST, _VALUES // max(values, 1)))


def _values_per_example(array: np.ndarray) -> int:
    size = math.prod(array.shape[1:])
    if is_text(array):
        return size * _IDS_PER_TEXT * _VALUES_PER_ID
    return size * _VALUES_PER_ID if array.dtype.kind == "i" else size


def _checked(batches: Iterator[Any], count: int | None) -> Iterator[Any]:
    seen, varies = 0, False
    for batch in batches:
        inputs = batch if count is None else rows_of(batch, slice(count - seen))
        _check_finite(inputs)
        varies = varies or not _is_constant(inputs)
        seen += length(inputs)
        yield inputs
        if seen == count:
            break
    if not varies:
        check_has_values(inputs)
        check_varies(inputs)


def _check_finite(inputs: Any) -> None:
    for array in tree.flatten(inputs):
        is_float = array is not None and array.dtype.kind in "fV" and array.size
        if is_float and not (np.isfinite(array.min()) and np.isfinite(array.max())):
            raise ValueError(
                "`data` is not finite: it contains NaN or infinity. Remove or impute "
                "those values."
            )


def _is_constant(inputs: Any) -> bool:
    rows = (a if len(a) > 1 else a.reshape(-1) for a in tree.flatten(inputs))
    return all((values == values[:1]).all() for values in rows)


def check_has_values(inputs: Any) -> None:
    arrays = tree.flatten(inputs)
    if not any(array.size for array in arrays):
        raise ValueError(
            "`data` is empty: its examples have no values. Received shapes: "
            f"{[array.shape for array in arrays[:8]]}. Leave out empty sequences."
        )


def check_varies(inputs: Any) -> None:
    if _is_constant(inputs):
        raise ValueError(
            "`data` is constant: its examples are all the same, so they say nothing "
            "about the scale of real ones. Pass a sample of the training data."
        )
