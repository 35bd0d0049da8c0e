"""Augmentations beyond classification, and those that users fill in."""

import functools

import keras
import numpy as np

from keras_hidden import augment
from tests.augment import references
from tests.contract.cases.augment import all_of_the_images, case, one_of_the_ops
from tests.contract.cases.image_augmentation import IMAGE, each_image, is_framed
from tests.contract.kinds import Case, LayerCase

partial = functools.partial


def is_halved_and_padded(image, result):
    rows, columns = np.nonzero(result[..., 0] != -1)
    inner = result[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    return np.allclose(inner, references.resize(image, (6, 8)), atol=0.01)


def is_bent(image, result):
    return is_framed(image, result) and abs(result - image)[5:7, 6:10].max() > 1


def has_whole_runs_covered(spectrogram, result):
    covered = result != spectrogram
    runs = covered.all(1, keepdims=True) | covered.all(0, keepdims=True)
    return (covered == runs).all() and covered.any() and not result[covered].any()


def is_the_softsign(layer, x, y):
    np.testing.assert_allclose(y, x / (1 + np.abs(x)), rtol=1e-5)


CASES = [
    case(
        export="augment.ScaleJitter",
        make=partial(augment.ScaleJitter, 10, 0.5, relative_to="image", fill_value=-1),
        reference=each_image(is_halved_and_padded),
        tolerance=0.01,
        refusals=[(lambda: augment.ScaleJitter(8, (50, 200)), "scale=")],
    ),
    case(
        export="augment.RandomElastic",
        make=partial(augment.RandomElastic, fill_value=-1),
        reference=each_image(is_bent),
        tolerance=0.01,
        refusals=[(lambda: augment.RandomElastic(34), "distortion=34")],
    ),
    case(
        export="augment.RandomQuarterTurn",
        make=augment.RandomQuarterTurn,
        shape=(12, 12, 3),
        free_axes=(),
        reference=all_of_the_images(lambda x: [np.rot90(x, k) for k in range(4)]),
        refusals=[
            (lambda: augment.RandomQuarterTurn([90]), "turns=90"),
            (lambda: augment.RandomQuarterTurn()(IMAGE), "Crop to a square"),
        ],
    ),
    LayerCase(
        export="augment.SpecAugment",
        make=partial(augment.SpecAugment, 4, 3, roles="series"),
        shape=(12, 10),
        random=True,
        free_axes=(0,),
        reference=each_image(has_whole_runs_covered),
        refusals=[(lambda: augment.SpecAugment()(IMAGE), "Pass `roles`")],
    ),
    case(
        export="augment.PolicyOp",
        make=partial(augment.PolicyOp, "Posterize", (1, 7)),
        reference=one_of_the_ops([("Posterize", bits) for bits in range(1, 8)]),
        refusals=[
            (lambda: augment.PolicyOp("Solarize"), "amount=None"),
            (lambda: augment.PolicyOp("Equalize", 3), "left out for Equalize"),
            (lambda: augment.PolicyOp("Posterize", 2.5), "whole"),
        ],
    ),
    case(
        export="augment.Lambda",
        make=partial(augment.Lambda, keras.activations.softsign),
        random=False,
        reference=is_the_softsign,
        refusals=[
            (lambda: augment.Lambda(keras.layers.ReLU()), "member of a `Compose`")
        ],
    ),
    Case(
        export="augment.Op",
        refusals=[
            (lambda: augment.Op("Rotate", np.add), "built-in"),
            (lambda: augment.Op("Fog"), "function=None"),
            (lambda: augment.Op("Fog", np.add, amounts=3), "amounts=3"),
        ],
    ),
]
