"""Clear errors for data without examples, where Keras's own would be obscure."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.data.source import Source


def empty_error(name: str) -> ValueError:
    return ValueError(
        f"`{name}` is empty: it has no examples. Pass at least one, and check any "
        "filter, split or `take`."
    )


def require_examples(name: str, data: Any) -> None:
    """Refuses arrays without rows, and loaders that are known to have no batches."""
    while isinstance(data, tuple) and data:
        data = data[0]
    if isinstance(data, dict):
        data = list(data.values())
    if isinstance(data, list | tuple):
        # A list holds either the examples, or one array for each input.
        is_empty = not data or _has_no_rows(data[0])
    elif tensorflow_glue.is_dataset(data) or isinstance(data, keras.utils.PyDataset):
        is_empty = Source(data).count == 0
    else:
        is_empty = _has_no_rows(data)
    if is_empty:
        raise empty_error(name)


def _has_no_rows(data: Any) -> bool:
    return tuple(getattr(data, "shape", ()))[:1] == (0,)


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    """After a dataset of unknown length that gave no batch, Keras blames a metric."""
    try:
        yield
    except ValueError as error:
        if "the metric has not yet been built" in str(error):
            raise empty_error(name) from error
        raise
