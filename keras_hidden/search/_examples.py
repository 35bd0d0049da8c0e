"""A search's labeled images, in memory."""

import dataclasses
import hashlib
from typing import Self

import numpy as np
from keras import tree

from keras_hidden._core.data import ranges, source
from keras_hidden._core.data.labels import are_ids, class_ids
from keras_hidden._core.data.source import Source
from keras_hidden._core.store import fingerprint
from keras_hidden.search import _holding_out


@dataclasses.dataclass(frozen=True)
class LabeledImages:
    """Images, their labels, and perhaps their weights."""

    arrays: tuple[np.ndarray, ...]

    @classmethod
    def read(cls, data: Source) -> Self:
        images, labels, _ = examples = data.in_memory()[0]
        if tree.is_nested(images) and len(tree.flatten(images)) == 1:
            (images,) = tree.flatten(images)
        if getattr(images, "ndim", None) != 4 or tree.is_nested(labels):
            shapes = source.example_shapes(examples[:2])
            raise ValueError(
                f"`{data.name}` must have a batch of images, of rank 4, and a label "
                f"for each. Received examples of the shapes {shapes}. Batch a dataset "
                "first; grey images need a channel axis."
            )
        ranges.check_dtype(images.dtype)
        if labels.dtype.kind not in "biuf" or labels.ndim > 2:
            raise TypeError(
                f"The labels of `{data.name}` must be class ids or rows of shares."
            )
        result = cls((images, *examples.for_fit()[1:]))
        sums = [array.sum(dtype="float64") for array in result.arrays]
        if not np.isfinite(sums).all():
            raise ValueError(
                f"`{data.name}` contains NaN or infinity. Drop or mend those examples."
            )
        if are_ids(labels.shape[1:]) and (labels != np.round(labels)).any():
            raise ValueError(
                f"The labels of `{data.name}` must be classes, not the targets of a "
                "regression."
            )
        if data.is_arrays:
            return result
        # A dataset that shuffles must still give the same search.
        return result.take(np.argsort(fingerprint.of_rows(result.arrays)))

    def __len__(self) -> int:
        return len(self.arrays[0])

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(tuple(array[rows] for array in self.arrays))

    def fingerprint(self) -> str:
        digest = hashlib.sha256(b"".join(fingerprint.of_rows(self.arrays))).hexdigest()
        return f"images of shape {self.arrays[0].shape}, SHA-256 {digest[:16]}"

    def split(self, share: float, key: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows to train on, and a `share` of each class to hold out."""
        return _holding_out.split(np.asarray(class_ids(self.arrays[1])), share, key)
