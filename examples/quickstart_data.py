"""Reads the quickstart's data as uint8 images and class ids."""

import pathlib
import zipfile
from typing import NamedTuple

import keras
import numpy as np

import keras_hidden as kh


class Split(NamedTuple):
    images: np.ndarray
    labels: np.ndarray

    def take(self, rows: np.ndarray) -> "Split":
        return Split(self.images[rows], self.labels[rows])


def load(
    path: pathlib.Path | None, train_size: int | None, size: int, seed: int
) -> tuple[Split, Split]:
    """The training set, balanced if it is cut, and the held-out set."""
    if path is None:
        splits, train_size = [_digits()], train_size or 100
    else:
        splits = _folders(path, size) if path.is_dir() else _npz(path)
    classes = np.unique(np.concatenate([split.labels for split in splits]))
    if len(classes) < 2:
        raise ValueError(f"{path} has fewer than two classes.")
    data, *test = (Split(x, np.searchsorted(classes, y)) for x, y in splits)

    # Any prefix of this order has the classes in equal shares, while they last.
    order = np.random.default_rng(seed).permutation(len(data.labels))
    rank, share = np.empty(len(order)), np.empty(len(order))
    for label in np.unique(data.labels):
        rows = order[data.labels[order] == label]
        rank[rows] = np.arange(len(rows))
        share[rows] = (rank[rows] + 1) / len(rows)
    order = order[np.argsort(rank[order], kind="stable")]
    if not test:
        # Without a size, a fifth of each class is held out.
        held_out = order[train_size:] if train_size else order[share[order] > 0.8]
        test, order = [data.take(held_out)], order[~np.isin(order, held_out)]
    if not len(test[0].labels) or not len(order):
        raise ValueError(f"{len(data.labels)} images are too few to train and to test.")
    return data.take(order[:train_size]), test[0]


def _digits() -> Split:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = keras.ops.image.resize(digits.images[..., None] * (255 / 16), (16, 16))
    return Split(np.asarray(images).round().astype("uint8"), digits.target)


def _folders(path: pathlib.Path, size: int) -> list[Split]:
    parts = [path]
    if (path / "train").is_dir():
        names = [
            n for n in ("test", "val", "valid", "validation") if (path / n).is_dir()
        ]
        # Unless "train" is a class, such as beside "bus" and "car".
        if any(child.is_dir() for child in (path / "train").iterdir()):
            parts = [path / name for name in ("train", *names[:1])]
    splits = []
    for part in parts:
        files = kh.augment.ImageFiles.from_directory(part, verbose=0)
        if files.labels is None:
            raise ValueError(f"{part} must have a folder of images for each class.")
        batches = kh.augment.Resize(size).stream(files, training=False)
        images, ids = map(np.concatenate, zip(*batches, strict=True))
        splits.append(Split(images, np.array(files.class_names)[ids]))
    return splits


def _npz(path: pathlib.Path) -> list[Split]:
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{path} is neither an .npz file nor a folder.")
    arrays = np.load(path)
    splits = []
    for part in ("train", "test") if "x_test" in arrays else ("train",):
        x, y = f"x_{part}", f"y_{part}"
        if x not in arrays or y not in arrays:
            raise ValueError(f"{path} needs {x} and {y}, but has {list(arrays)}.")
        split = Split(_images(x, arrays[x]), _labels(y, arrays[y]))
        if len(split.images) != len(split.labels):
            raise ValueError(f"{x} and {y} in {path} differ in length.")
        splits.append(split)
    return splits


def _images(name: str, images: np.ndarray) -> np.ndarray:
    shape = images.shape
    images = images[..., None] if images.ndim == 3 else images
    if images.ndim != 4 or images.shape[-1] not in (1, 3) or not images.size:
        raise ValueError(
            f"{name} must have shape (count, height, width), or that with 1 or 3 "
            f"channels last, but has shape {shape}."
        )
    low, high = images.min(), images.max()
    if not 0 <= low <= high <= 255:
        raise ValueError(f"{name} must lie in 0..255 or 0..1, but spans {low}..{high}.")
    if images.dtype == "uint8" and high > 1:
        return images
    return (images * (255.0 if high <= 1 else 1.0)).round().astype("uint8")


def _labels(name: str, labels: np.ndarray) -> np.ndarray:
    if labels.ndim == 2:
        return labels[:, 0] if labels.shape[1] == 1 else labels.argmax(1)
    if labels.ndim != 1:
        raise ValueError(
            f"{name} must have a label per image, not shape {labels.shape}."
        )
    return labels
