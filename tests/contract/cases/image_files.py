"""What takes a folder of photographs to a model's input."""

import functools
import pathlib
import tempfile

import numpy as np

from keras_hidden import augment
from tests.augment import references
from tests.augment.files import making
from tests.contract.cases.augment import case
from tests.contract.kinds import FunctionCase
from tests.support import pixels

partial = functools.partial


def is_padded(layer, x, y):
    for image, result in zip(x, y, strict=True):
        np.testing.assert_allclose(
            result[1:7], references.resize(image, (6, 8)), atol=0.01
        )
        assert (result[[0, 7]] == 3).all()


def is_standardized(layer, x, y):
    np.testing.assert_allclose(y, (x / 255 - [0.1, 0.2, 0.3]) / 0.25, atol=1e-5)


def read_files():
    with tempfile.TemporaryDirectory() as folder:
        files = making.files_of(making.numbered(pathlib.Path(folder), 5), np.arange(5))
        return making.joined(augment.RandomCrop(4, seed=0).stream(files, shuffle=True))


def have_their_labels(result):
    images, labels = result
    assert making.numbers_of(images) == labels.tolist() != sorted(labels)


def names_a_form_and_a_reason(result):
    form, reason = str(result[0]).split(": ", 1)
    assert form in ("native", "portable", "xla") and reason


CASES = [
    case(
        export="augment.Resize",
        make=partial(augment.Resize, 8, fit="pad", fill_value=3),
        reference=is_padded,
        random=False,
        tolerance=0.01,
        refusals=[
            (lambda: augment.Resize(0), "size=0"),
            (lambda: augment.Resize(8, fit="padding"), "Did you mean 'pad'"),
            (lambda: augment.Resize(8, fill_value=0), "fit='stretch'"),
            (lambda: augment.Resize(8, probability=0.5), "acts on every image"),
        ],
    ),
    case(
        export="augment.Normalize",
        make=partial(augment.Normalize, (0.1, 0.2, 0.3), 0.25),
        reference=is_standardized,
        random=False,
        keeps_dtype=False,
        refusals=[
            (lambda: augment.Normalize(mean=[123.7, 116.3, 103.5]), "divide by 255"),
            (lambda: augment.Normalize(std=0), "std=0"),
            (lambda: augment.Normalize()(pixels(4, 4, 1)), "default is for RGB"),
            (
                lambda: augment.Compose([augment.Normalize(), augment.RandAugment()]),
                "comes after Normalize",
            ),
        ],
    ),
    FunctionCase(
        export="augment.ImageFiles",
        call=read_files,
        reference=have_their_labels,
        refusals=[
            (lambda: augment.ImageFiles("flowers"), "from_directory"),
            (lambda: augment.ImageFiles([]), "at least one file"),
            (lambda: augment.ImageFiles([np.zeros(3)]), r"paths\[0\]"),
            (
                lambda: augment.ImageFiles(["a"], masks=["a", "b"]),
                "1 images, but 2 masks",
            ),
            (lambda: augment.ImageFiles(["a"], channels=5), "channels=5"),
            (lambda: augment.ImageFiles(["a"], on_error="ignore"), "on_error='ignore'"),
            (lambda: augment.ImageFiles(["a"], cache=1), "cache=1"),
            (lambda: augment.ImageFiles(["a"], max_side=0.5), "max_side=0.5"),
            (lambda: augment.ImageFiles.from_directory(".", masks=["a"]), "left out"),
        ],
    ),
    FunctionCase(
        export="augment.kernels.form",
        call=lambda: [np.array(augment.kernels.form())],
        reference=names_a_form_and_a_reason,
        refusals=[
            (lambda: augment.kernels.form("native"), "no.* arguments|0 positional")
        ],
    ),
]
