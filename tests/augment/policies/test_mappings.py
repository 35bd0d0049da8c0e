"""Every cell of the magnitude tables, at its lowest, middle and highest magnitude."""

import numpy as np
import pytest

from keras_hidden.augment import AutoAugment, Policy, RandAugment
from keras_hidden.augment._policies import _mappings
from keras_hidden.augment.kernels import _ops
from tests.augment import pillow
from tests.support import pixels


def signed(*amounts, centre=0):
    return [{centre + amount, centre - amount} for amount in amounts]


def plain(*values):
    return [{value} for value in values]


# Translations are for a side of 64 pixels.
TPU = {
    "Shear": signed(0, 0.15, 0.3),
    "Translate": signed(0, 125, 250),
    "Rotate": signed(0, 15, 30),
    "factor": plain(0.1, 1.0, 1.9),
    "Posterize": plain(0, 2, 4),
    "Solarize": plain(0, 128, 256),
    "SolarizeAdd": plain(0, 55, 110),
}
INCREASING = {
    **TPU,
    "factor": signed(0, 0.45, 0.9, centre=1),
    "Posterize": plain(4, 2, 0),
    "Solarize": plain(256, 128, 0),
}
TORCHVISION = {
    "Shear": signed(0, 0.15, 0.3),
    "Translate": signed(0, 14, 29),
    "Rotate": signed(0, 15, 30),
    "factor": signed(0, 0.45, 0.9, centre=1),
    "Posterize": plain(8, 6, 4),
    "Solarize": plain(255, 127.5, 0),
}
ORIGINAL = {
    "Shear": signed(0, 0.15, 0.3),
    "Translate": signed(0, 10, 20),
    "Rotate": signed(0, 15, 30),
    "factor": plain(0.1, 1.0, 1.9),
    "Posterize": plain(4, 2, 0),
    "Solarize": plain(256, 128, 0),
    "Cutout": plain(0, 10, 20),
}
WIDE = {
    "Shear": signed(0, 0.495, 0.99),
    "Translate": signed(0, 16, 32),
    "Rotate": signed(0, 67, 135),
    "factor": plain(0.01, 1.005, 2.0),
    "Posterize": plain(8, 5, 2),
    "Solarize": plain(256, 128, 0),
}
IN_BOXES = {
    "TranslateX_Only_BBoxes": signed(0, 60, 120),
    "TranslateY_Only_BBoxes": signed(0, 60, 120),
    "ShearX_Only_BBoxes": TPU["Shear"],
    "ShearY_Only_BBoxes": TPU["Shear"],
    "Rotate_Only_BBoxes": TPU["Rotate"],
    "Solarize_Only_BBoxes": TPU["Solarize"],
    "Cutout_Only_BBoxes": plain(0, 50, 100),
}
RELATIVE = {"Translate": signed(0, 14.4, 28.8)}
TABLES = {
    ("FOR_POLICIES", "torchvision", 9): TORCHVISION,
    ("FOR_POLICIES", "original", 10): ORIGINAL,
    ("FOR_POLICIES", "tpu", 10): {**TPU, **IN_BOXES, "Cutout": plain(0, 100, 200)},
    ("FOR_POLICIES", "timm", 10): TPU,
    ("FOR_POLICIES", "timm_increasing", 10): INCREASING,
    ("FOR_POLICIES", "timm_original", 10): {**TPU, "Posterize": plain(4, 6, 8)},
    ("FOR_RAND_AUGMENT", "torchvision", 30): TORCHVISION,
    ("FOR_RAND_AUGMENT", "tpu", 10): {
        **TPU,
        **IN_BOXES,
        "Translate": signed(0, 50, 100),
        "Cutout": plain(0, 40, 80),
    },
    ("FOR_RAND_AUGMENT", "timm", 10): {**TPU, **RELATIVE},
    ("FOR_RAND_AUGMENT", "timm_increasing", 10): {**INCREASING, **RELATIVE},
    ("FOR_TRIVIAL_AUGMENT", "original", 30): WIDE,
    ("FOR_TRIVIAL_AUGMENT", "torchvision", 30): {
        **WIDE,
        "Rotate": signed(0, 67.5, 135),
        "factor": signed(0, 0.495, 0.99, centre=1),
        "Solarize": plain(255, 127.5, 0),
    },
}
ROWS = {
    "Shear": ["ShearX", "ShearY"],
    "Translate": ["TranslateX", "TranslateY"],
    "factor": ["Brightness", "Color", "Contrast", "Sharpness"],
}


@pytest.mark.parametrize(("family", "name", "scale"), TABLES)
def test_every_cell(family, name, scale):
    mapping, table = getattr(_mappings, family)[name], TABLES[family, name, scale]
    cells = {op: table[row] for row in table for op in ROWS.get(row, [row])}
    with_magnitude = {op.name for op in _ops.TABLE if op.family}
    for op in with_magnitude - set(cells):
        with pytest.raises(ValueError, match="no magnitudes"):
            mapping.check_op(op)
    for op, expected in cells.items():
        for magnitude, values in zip((0, scale / 2, scale), expected, strict=True):
            *outcomes, unit = mapping.parameter(op, magnitude)
            if unit != _mappings.PIXELS:
                outcomes = np.multiply(outcomes, 64)
            if unit == _mappings.WHOLE_PIXELS_OF_SIDE:
                outcomes = np.trunc(outcomes)
            assert sorted(set(outcomes)) == pytest.approx(sorted(values)), op


@pytest.mark.parametrize(
    ("mapping", "bits"),
    [("original", 1), ("tpu", 3), ("timm_original", 7), ("torchvision", 4)],
)
def test_posterize_at_8_means_something_else_in_each(mapping, bits):
    layer = AutoAugment(Policy([[("Posterize", 1.0, 8)]], mapping=mapping))
    image = pixels(8, 8, 3)
    np.testing.assert_array_equal(layer(image), pillow.apply("Posterize", image, bits))


@pytest.mark.parametrize(
    ("mapping", "op", "magnitude", "size", "distance"),
    [
        ("torchvision", "TranslateX", 9, (2, 331), 150),
        ("torchvision", "TranslateY", 5, (40, 2), 10),
        ("original", "TranslateX", 7, (2, 32), 7),
        ("tpu", "TranslateY", 1, (40, 2), 25),
    ],
)
def test_translation_takes_the_right_side(mapping, op, magnitude, size, distance):
    layer = AutoAugment(Policy([[(op, 1.0, magnitude)]], mapping=mapping))
    image = pixels(*size, 1)
    assert pillow.explain(image, layer(image), [(op, distance), (op, -distance)])


def test_timm_translates_by_a_share_of_the_side():
    layer = RandAugment(1, 10, ops=["TranslateX"], mapping="timm")
    image = pixels(2, 64, 1)
    candidates = [("TranslateX", 28.8), ("TranslateX", -28.8)]
    assert pillow.explain(image, layer(image), candidates)


def test_torchvision_solarize_at_0_still_inverts_white():
    layer = AutoAugment(Policy([[("Solarize", 1.0, 0)]]))
    image = np.array([[[254], [255]]], "uint8")
    assert np.ravel(layer(image)).tolist() == [254, 0]


def test_the_papers_strongest_setting_saturates_posterize_and_solarize():
    layer = RandAugment(2, 28, ops=["Posterize", "Solarize"], mapping="tpu")
    images = pixels(8, 8, 8, 3)
    np.testing.assert_array_equal(layer(images), images)
