"""Reads the data sets, and cuts them into training, validation and test parts."""

import collections
import gzip
import pathlib
import runpy
import struct
import zipfile
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np


class Split(NamedTuple):
    x: np.ndarray
    y: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Split":
        return Split(self.x[rows], self.y[rows])


class Data(NamedTuple):
    train: Split
    validation: Split
    test: Split

    @property
    def shape(self) -> tuple[int, ...]:
        return self.train.x.shape[1:]

    @property
    def classes(self) -> int:
        return 1 + max(int(split.y.max()) for split in self)


class Source(NamedTuple):
    """A data set: what `--data` takes, and `load(path, examples, held_out)`."""

    help: str
    load: Callable[[pathlib.Path | None, int, int], Data]


def _cut(train: Split, test: Split, examples: int, held_out: int) -> Data:
    """The same parts for every method and seed."""
    if examples + held_out > len(train.y):
        raise ValueError(
            f"--examples {examples} and --held-out {held_out} need more than the "
            f"{len(train.y)} training examples that there are. Lower them."
        )
    order = np.random.default_rng(0).permutation(len(train.y))
    return Data(train.take(order[:examples]), train.take(order[-held_out:]), test)


def _idx(folder: pathlib.Path, name: str) -> np.ndarray:
    path = folder / name
    if path.exists():
        raw = path.read_bytes()
    else:
        raw = gzip.decompress((folder / f"{name}.gz").read_bytes())
    if len(raw) < 16 or raw[:3] != b"\0\0\x08":
        raise ValueError(f"{path} is not an IDX file of bytes.")
    shape = struct.unpack_from(f">{raw[3]}I", raw, 4)
    return np.frombuffer(raw, "uint8", offset=4 + 4 * len(shape)).reshape(shape)


def _npz(path: pathlib.Path) -> list[tuple[np.ndarray, np.ndarray]]:
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{path} is neither an .npz file nor a folder.")
    with np.load(path) as arrays:
        if missing := {"x_train", "y_train", "x_test", "y_test"} - set(arrays):
            raise ValueError(f"{path} lacks {', '.join(sorted(missing))}.")
        return [(arrays[f"x_{n}"], arrays[f"y_{n}"]) for n in ("train", "test")]


def _image_split(x: np.ndarray, y: np.ndarray) -> Split:
    x = x[..., None] if x.ndim == 3 else x
    if x.dtype != "uint8" or x.ndim != 4 or x.shape[-1] not in (1, 3):
        raise ValueError(
            f"Images must be uint8, grey or with 3 channels last, but are {x.dtype} "
            f"of shape {x.shape}."
        )
    if y.size != len(x) or y.dtype.kind not in "iu" or not y.size or y.min() < 0:
        raise ValueError(
            f"{len(x)} images need a class id each, from 0 up, but the labels are "
            f"{y.dtype} of shape {y.shape}."
        )
    return Split(x, y.ravel().astype("int32"))


def _images(name: str) -> Source:
    def load(path: pathlib.Path | None, examples: int, held_out: int) -> Data:
        if path is None:
            parts = getattr(keras.datasets, name).load_data()
        elif path.is_dir():
            kinds = ("images-idx3-ubyte", "labels-idx1-ubyte")
            parts = [[_idx(path, f"{n}-{k}") for k in kinds] for n in ("train", "t10k")]
        else:
            parts = _npz(path)
        train, test = (_image_split(*part) for part in parts)
        if train.x.shape[1:] != test.x.shape[1:]:
            raise ValueError(
                f"The training images have the shape {train.x.shape[1:]}, but the test "
                f"images {test.x.shape[1:]}."
            )
        return _cut(train, test, examples, held_out)

    return Source(
        "a folder of IDX files, or an .npz file with x_train, y_train, x_test and "
        f"y_test; without it, keras.datasets.{name} is downloaded",
        load,
    )


_TREC_HELP = (
    "a folder with train_5500.label and TREC_10.label, from "
    "https://cogcomp.seas.upenn.edu/Data/QA/QC/, or with trec_train.tsv and "
    "trec_test.tsv"
)
_QUESTION_LENGTH = 20


def _questions(folder: pathlib.Path | None, examples: int, held_out: int) -> Data:
    """Word ids, with 0 for padding and 1 for words not seen twice in training."""
    pairs = ("train_5500.label", "TREC_10.label"), ("trec_train.tsv", "trec_test.tsv")
    found = [pair for pair in pairs if folder and (folder / pair[0]).exists()]
    if folder is None or not found:
        raise ValueError(f"--data must be {_TREC_HELP}.")
    read = runpy.run_path(str(pathlib.Path(__file__).parents[1] / "trec_data.py"))
    train, test = (read["read"](folder / name) for name in found[0])
    # A repeated question would count as held out although it was trained on.
    tested = {text for _, text in test}
    train = [row for row in dict.fromkeys(train) if row[1] not in tested]
    classes = sorted({label for label, _ in train + test})

    def split(rows: list[tuple[str, str]]) -> Split:
        labels = np.array([classes.index(label) for label, _ in rows], "int32")
        return Split(np.array([text.lower() for _, text in rows]), labels)

    texts = _cut(split(train), split(test), examples, held_out)
    counts = collections.Counter(" ".join(texts.train.x).split())
    known = [word for word, count in counts.items() if count > 1]
    ids = {word: index for index, word in enumerate(known, 2)}

    def encode(part: Split) -> Split:
        rows = [[ids.get(word, 1) for word in text.split()] for text in part.x]
        x = keras.utils.pad_sequences(rows, _QUESTION_LENGTH, truncating="post")
        return Split(x, part.y)

    return Data(*map(encode, texts))


CIFAR_10, FASHION_MNIST = _images("cifar10"), _images("fashion_mnist")
TREC = Source(_TREC_HELP, _questions)
