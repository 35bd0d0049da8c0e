"""Finds validation rows that the model has also trained on."""

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import tree

from keras_hidden._core.arrays import is_text
from keras_hidden._core.data.source import Examples, length, rows_of
from keras_hidden.advice import _lines
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._report import Finding

_SHARED, _FEWEST_SHARED, _FEWEST_ROWS, _MOST_COLUMNS = 0.05, 5, 50, 5000
_TOO_GOOD = "so the validation figures promise more than new data will give."


def _fingerprints(inputs: Any) -> np.ndarray:
    def of(row: Any) -> Any:
        is_number = getattr(row, "dtype", np.dtype(object)).kind in "biuf"
        # Adding 0 turns -0.0 into 0.0.
        return (
            (np.float32(row) + 0).tobytes()
            if is_number
            else repr(np.ravel(row).tolist())
        )

    rows = zip(*tree.flatten(inputs), strict=True)
    return np.array([hash(tuple(map(of, parts))) for parts in rows])


def _chance_of_repeats(inputs: Any) -> float:
    """How often a row of values that are drawn column by column is a real one."""
    first = tree.flatten(inputs)[0][:2048]
    if is_text(first):
        return 0
    table = first.reshape(len(first), -1)[:, :_MOST_COLUMNS]
    made_up = np.random.default_rng(0).permuted(table, axis=0)
    return np.isin(_fingerprints(made_up), _fingerprints(table)).mean()


def _can_repeat_by_chance(inputs: Any) -> bool:
    """Texts, tokens and a few categories can. Measurements and pictures cannot."""
    arrays = [
        x for x in tree.flatten(inputs) if x.dtype.kind == "f" or x.dtype == "uint8"
    ]
    if not arrays or len(np.unique(arrays[0][:64])) <= 2:
        return True
    some = arrays[0][:256]
    is_tokens = some.ndim == 2 and not (some % 1).any() and some.max() > 255
    return is_tokens or _chance_of_repeats(arrays[0]) > 0.01


def _repeated_share(trained: Examples, held_out: Examples, read: float) -> float:
    """The share of held-out rows that repeat training rows, beyond chance."""
    first, second = _fingerprints(trained.inputs), _fingerprints(held_out.inputs)
    counts = collections.Counter(first.tolist())
    # A table may have a few rows of default values, each of which comes many times.
    defaults = [key for key, count in counts.most_common(3) if count > 10]
    is_shared = np.isin(second, first) & ~np.isin(second, defaults)
    if len(set(second[is_shared])) < _FEWEST_SHARED:
        return 0
    share = min(1.0, is_shared.mean() / read)
    if not _can_repeat_by_chance(trained.inputs):
        return share
    is_varied = len(counts) > 0.15 * len(first)
    if share > 0.6 and is_varied and _chance_of_repeats(trained.inputs) < 0.1:
        return share
    within = np.mean(
        [counts[key] > 1 and key not in defaults for key in first.tolist()]
    )
    return share if is_shared.mean() > 1.3 * within + 0.1 * read else 0


def _overlapping_share(trained: np.ndarray, held_out: np.ndarray) -> float:
    """The share of held-out windows that are one step away from a training one."""
    if trained.ndim not in (2, 3) or trained.shape[1] < 5 or trained.dtype.kind != "f":
        return 0
    if _can_repeat_by_chance(trained):
        return 0
    return np.isin(
        _fingerprints(held_out[:, 1:]), _fingerprints(trained[:, :-1])
    ).mean()


def _nearly_repeated_share(trained: np.ndarray, held_out: np.ndarray) -> float:
    """The share of held-out rows with a few neighbours far nearer than the others."""
    is_measured = trained.dtype.kind == "f" or trained.dtype == "uint8"
    if not is_measured or trained[0].size < 8 or _can_repeat_by_chance(trained):
        return 0
    step = -(-trained[0].size // _MOST_COLUMNS)
    first, second = (
        x.reshape(len(x), -1)[:, ::step].astype("float32")
        for x in (trained[:8192], held_out[:256])
    )
    mean, spread = first.mean(0), first.std(0)
    scale = spread + 0.1 * np.median(spread) + 1e-12
    first, second = (first - mean) / scale, (second - mean) / scale
    squares = (second**2).sum(1)[:, None] + (first**2).sum(1) - 2 * second @ first.T
    nearest = np.sort(np.maximum(squares, 1e-3), axis=1)[:, :12]
    return np.mean((nearest[:, 1:] > 4**2 * nearest[:, :-1]).any(1))


def _without_repeats(case: Evidence) -> str | None:
    if case.validation is not None:
        # One pass over a dataset that is shuffled before `take` has no repeats.
        return _lines.resplit(case) or _lines.split_dataset(case, "data")
    if any(map(tree.is_nested, case.data.ordered)) or is_text(case.data.ordered.inputs):
        return None
    rows = "np.random.permutation(np.unique(np.float32(data[0]), True, axis=0)[1])"
    return _lines.join(f"rows = {rows}", _lines.taking("data"))


def leakage(case: Evidence) -> Iterator[Finding]:
    trained, start = case.data.ordered, case.validation_start
    if case.validation is not None:
        held_out = rows_of(case.validation.ordered, slice(20_000))
    elif start:
        trained, held_out = (
            rows_of(trained, slice(start)),
            rows_of(trained, slice(start, None)),
        )
    else:
        case.skipped.append("leakage of rows needs `validation_data`.")
        return
    read = 1 if start else length(trained) / (case.data.count or length(trained))
    pair = trained.inputs, held_out.inputs
    is_simple = not tree.is_nested(pair[0]) and not tree.is_nested(pair[1])
    is_simple = is_simple and pair[0].shape[1:] == pair[1].shape[1:]
    is_simple = is_simple and length(trained) >= _FEWEST_ROWS
    if (share := _repeated_share(trained, held_out, read)) > _SHARED:
        message = f"{share:.0%} of the validation rows are among the training rows, "
        by_hand = "Split first. Shuffle once, and oversample only the training part."
        fix = _lines.join(_without_repeats(case), _lines.reset(case), by_hand=by_hand)
    elif is_simple and (share := _overlapping_share(*pair)) > 0.3:
        message = f"{share:.0%} of the validation windows overlap a training window, "
        fix = "# Split the series by time, and cut the windows afterwards."
    elif is_simple and (share := _nearly_repeated_share(*pair)) > 0.5:
        message = f"{share:.0%} of the validation rows have near copies in training, "
        fix = "# Split before augmenting, and keep each subject's rows on one side."
    else:
        return
    yield case.finding("leakage", message + _TOO_GOOD, fix, share=share)
