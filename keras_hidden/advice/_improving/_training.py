"""What the code of a recipe must know of the user's data and model."""

import dataclasses
from typing import Any

import numpy as np
from keras import tree

from keras_hidden._core.arrays import is_text
from keras_hidden._core.data.source import Examples, Files, Source
from keras_hidden._core.model import probe
from keras_hidden._core.store import repeatable
from keras_hidden.search import comparing


@dataclasses.dataclass(frozen=True)
class Training:
    """How the user's `data` is trained on.

    Attributes:
        form: `"arrays"`, `"files"`, `"dataset"`, or `"batches"` for any other loader.
        image_size: What files are stretched to.
        steps: The batches in an epoch.
        is_whole_pass: Whether those are one pass over `data`.
        conversion: A statement that turns frames and lists into arrays, if needed.
        building: One that gives the model its weights, if it has none at first.
    """

    form: str
    image_size: tuple[int, ...] | None
    batch_size: int
    epochs: int
    steps: int
    is_whole_pass: bool
    conversion: str = ""
    building: str = ""


def _conversion(data: Any, read: Examples) -> str:
    """`fit` takes no lists of numbers, and texts only in arrays of objects."""
    parts = read.for_fit()
    if not isinstance(data, tuple) or not all(isinstance(a, np.ndarray) for a in parts):
        return ""
    is_foreign = any(isinstance(part, list) or hasattr(part, "iloc") for part in data)
    if not is_foreign and not any(array.dtype.kind == "U" for array in parts):
        return ""
    dtypes = ("object" if is_text(array) else array.dtype.name for array in parts)
    each = (f"np.asarray(data[{i}], {dtype!r})" for i, dtype in enumerate(dtypes))
    return f"data = ({', '.join(each)},)"


def _building(inputs: Any) -> str:
    """A call on a blank example. The keys of a dict stand in it by `repr`."""

    def blank(array: Any) -> str:
        if isinstance(array, dict):
            return f"{{{', '.join(f'{k!r}: {blank(v)}' for k, v in array.items())}}}"
        if tree.is_nested(array):
            return f"[{', '.join(map(blank, array))}]"
        shape = (1, *array.shape[1:])
        if is_text(array):
            return f'keras.ops.convert_to_tensor(np.full({shape}, "a", object))'
        return f"np.zeros({shape}, {array.dtype.name!r})"

    return f"model({blank(inputs)})"


@repeatable.seeded(0)
def describe(
    build_model: Any, data: Any, split: comparing.Split, epochs: int
) -> Training:
    form, model, read = "files", build_model(), split.validation.batches[0]
    if not isinstance(data, Files):
        given = Source(data)
        form = (
            "arrays"
            if given.is_arrays
            else "dataset"
            if given.is_dataset
            else "batches"
        )
    return Training(
        form,
        split.image_size,
        split.batch_size,
        epochs,
        split.steps,
        split.is_whole_pass,
        _conversion(data, split.train) if form == "arrays" else "",
        _building(read.inputs) if not model.built and probe.has_call(model) else "",
    )
