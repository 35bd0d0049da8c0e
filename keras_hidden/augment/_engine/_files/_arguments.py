"""Checks the paths and the labels that `ImageFiles` is given."""

import os
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from keras_hidden._core import checks

Path = str | os.PathLike[str]


def absolute(path: Path) -> str:
    return os.path.abspath(os.path.expanduser(os.fsdecode(path)))


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter, which would make another name."""
    return unicodedata.normalize("NFC", name)


def paths(name: str, given: Any, count: int | None) -> list[str]:
    if isinstance(given, str | os.PathLike) or not isinstance(given, Iterable):
        fix = "For a folder, use `ImageFiles.from_directory(path)`."
        raise checks.invalid(name, "a list of files", given, "" if count else fix)
    if isinstance(given, set | frozenset | dict) or getattr(given, "ndim", 1) != 1:
        raise checks.invalid(name, "a list or one column of files", type(given))
    given = list(given)
    for row, path in enumerate(given):
        if not isinstance(path, str | bytes | os.PathLike):
            raise checks.invalid(f"{name}[{row}]", "a path", path)
    if not given:
        raise checks.invalid(name, "a list with at least one file", given)
    if count not in (None, len(given)):
        raise ValueError(f"There are {count:,} images, but {len(given):,} {name}.")
    return list(map(absolute, given))


def class_names(given: Any) -> list[str] | None:
    if given is None:
        return None
    if isinstance(given, Iterable) and not isinstance(given, str | set | dict):
        names = [composed(str(name)) for name in given]
        if names and len(set(names)) == len(names):
            return names
    raise checks.invalid("class_names", "a list of distinct names", given)


def labels(
    given: Any, count: int, names: list[str] | None
) -> tuple[np.ndarray | None, list[str] | None]:
    """Numbers, and the classes' names if there are any."""
    if given is None:
        return None, names
    # As objects, a missing value among names does not turn into the name "nan".
    values = np.array(given, None if isinstance(given, np.ndarray) else object)
    if values.shape[:1] != (count,):
        raise ValueError(
            f"There are {count:,} images, but labels has shape {values.shape}."
        )
    first = values.flat[0]
    if isinstance(first, str | os.PathLike) and os.path.isfile(first):
        fix = "Mask files go in `masks=`."
        raise checks.invalid("labels", "names or numbers, not files", str(first), fix)
    if values.ndim == 1 and isinstance(first, str):
        _check_each(values, str)
        # A categorical column of pandas knows all classes, even in a part of its frame.
        categories = getattr(getattr(given, "dtype", None), "categories", None)
        return _ids(list(map(composed, values)), names or class_names(categories))
    numbers = _numbers(values)
    if names and numbers.ndim == 1 and not np.isin(numbers, range(len(names))).all():
        rule = f"ids from 0 to {len(names) - 1}, to go with `class_names`"
        raise checks.invalid("labels", rule, np.unique(numbers))
    return numbers, names


def _check_each(values: np.ndarray, kind: Any) -> None:
    for place, one in enumerate(values.flat):
        if not isinstance(one, kind):
            rule = "a name for every image, or numbers of one shape"
            raise checks.invalid("labels", rule, one, f"That is entry {place}.")


def _ids(given: list[str], names: list[str] | None) -> tuple[np.ndarray, list[str]]:
    names = names or sorted(set(given))
    places = {name: place for place, name in enumerate(names)}
    for unknown in sorted(set(given) - places.keys()):
        checks.choice("labels", unknown, names)
    return np.array([places[name] for name in given]), names


def _numbers(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        # This unfolds a column whose cells are rows.
        values = np.array(values.tolist(), object)
        _check_each(values, int | float | np.number | np.bool_)
        values = np.array(values.tolist())
    if len(missing := np.argwhere(~np.isfinite(values))):
        raise ValueError(f"The label of image {missing[0, 0]} is NaN or infinite.")
    return values.astype("float32") if values.dtype.kind in "fb" else values
