"""A search's labeled images, in memory."""

import dataclasses
import hashlib
from collections.abc import Iterable
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from keras_hidden._core.data import epochs, py_datasets
from keras_hidden.augment.kernels import _images
from keras_hidden.tabular._labels import Classes

# The papers search on 4,000 to 6,000 images. This holds 110,000 of 224 px.
_MOST_BYTES = 2**34


@dataclasses.dataclass(frozen=True)
class Examples:
    """Images, their labels, and perhaps their weights."""

    arrays: tuple[np.ndarray, ...]

    @classmethod
    def read(cls, name: str, data: Any) -> Self:
        if isinstance(data, keras.utils.PyDataset):
            data = py_datasets.to_dataset(data)
        if not isinstance(data, tf.data.Dataset):
            return cls(_checked(name, data))
        if data.cardinality() == epochs.ENDLESS:
            raise ValueError(f"`{name}` never ends. Pass it without `repeat()`.")
        batches, size = [], 0
        for batch in data:
            batches.append(_checked(name, batch))
            size += batches[-1][0].nbytes
            if size > _MOST_BYTES:
                raise ValueError(
                    f"A search holds its data in memory, and `{name}` has more than 16 "
                    "GiB. A few thousand images are enough: use `dataset.take(count)`."
                )
        if len({batch[0].shape[1:] for batch in batches}) != 1:
            raise ValueError(f"`{name}` must have images, and all of one size.")
        examples = cls(tuple(map(np.concatenate, zip(*batches, strict=True))))
        # A dataset that shuffles must still give the same search.
        return examples.take(np.argsort(list(examples._hashes())))

    def __len__(self) -> int:
        return len(self.arrays[0])

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(tuple(array[rows] for array in self.arrays))

    def _hashes(self) -> Iterable[bytes]:
        for row in zip(*self.arrays, strict=True):
            yield hashlib.sha256(b"".join(part.tobytes() for part in row)).digest()

    def fingerprint(self) -> str:
        digest = hashlib.sha256(b"".join(self._hashes())).hexdigest()
        return f"images of shape {self.arrays[0].shape}, SHA-256 {digest[:16]}"

    def split(self, share: float, key: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows to train on, and a `share` of each class to hold out."""
        classes = Classes(self.arrays[1], len(self))
        # This generator's sequence is frozen, so a directory outlives a NumPy upgrade.
        random, held = np.random.RandomState(key), np.zeros(len(self), bool)
        for index, size in enumerate(classes.sizes):
            count = min(max(1, round(share * size)), max(size - 1, 0))
            held[random.permutation(classes.rows(index))[:count]] = True
        if not held.any():
            raise ValueError("No class has an image to spare. Pass `validation_data`.")
        return np.flatnonzero(~held), np.flatnonzero(held)


def _checked(name: str, data: Any) -> tuple[np.ndarray, ...]:
    if not isinstance(data, tuple) or len(data) not in (2, 3):
        raise TypeError(
            f"`{name}` must be (images, labels), the same with weights, or a batched "
            f"dataset of either. Received: {type(data).__name__}"
        )
    images, *others = arrays = tuple(map(np.asarray, data))
    if images.ndim != 4 or any(one.shape[:1] != images.shape[:1] for one in others):
        raise ValueError(
            f"`{name}` must have a batch of images, of rank 4, and a label for each. "
            f"Received shapes: {[one.shape for one in arrays]}. Batch a dataset first; "
            "grey images need a channel axis."
        )
    _images.check_dtype(images.dtype)
    Classes(others[0], len(images))
    if others[0].dtype.kind not in "biuf":
        raise TypeError(f"The labels of `{name}` must be class ids or one-hot rows.")
    if not np.isfinite(images.sum(dtype="float64")):
        raise ValueError(f"The images of `{name}` contain NaN or infinity.")
    return arrays
