"""The ops refuse arguments that would take them outside their memory."""

import numpy as np
import pytest
import tensorflow as tf

from tests.augment.native.test_ops import NEAREST, OPS
from tests.support import pixels

pytestmark = pytest.mark.skipif(OPS is None, reason="the kernels were not built")

X, FILL, TWO = pixels(2, 4, 4, 3), np.uint8([[0, 0, 0]]), np.int32([0, 1])
STEP, BOXES = np.ones((2, 1), "float32"), np.float32([[0, 0, 2, 2]] * 2)
SALTS = np.zeros((6, 128), "int32")
VALID = {
    "affine": (X, np.zeros((2, 6), "float32"), TWO > 0, FILL, TWO + 1, True, 1, True),
    "apply_steps": (X, TWO[:, None], STEP, STEP, FILL, np.float32(TWO), 6, 1, True),
    "blend": (X, TWO, STEP[:, 0], True),
    "crop": (X, TWO, TWO, FILL, TWO + 1, True),
    "draw_rectangles": (BOXES[:, None], TWO, BOXES[0], SALTS[0, :4], 100),
    "draw_steps": (TWO, np.ones((2, 5), "float32"), SALTS, 0, 2, TWO),
    "erase": (X, BOXES[:, None], FILL),
    "erase_with_noise": (X, BOXES[:, None], TWO, np.float32(TWO), 0, True),
    "flip": (X, TWO > 0, True, True),
    "jitter": (X, TWO, BOXES[:, 2:], TWO > 0, np.float32(TWO), True),
    "normalize": (X, np.float32(FILL), np.float32(FILL), True),
    "paste": (X, TWO, BOXES),
    "resized_crop": (X, BOXES, FILL, TWO + 1, 1, True),
    "resized_crop_packed": (
        X.ravel(),
        np.int64([0, 48]),
        SALTS[:2, :2] + 4,
        BOXES,
        FILL,
        TWO + 1,
        1,
        True,
    ),
    "select": (X, X, TWO > 0),
}


def test_every_op_is_listed():
    names = {name for name in dir(OPS) if name.startswith("keras_hidden_")}
    names = {
        name.removeprefix("keras_hidden_") for name in names if "fallback" not in name
    }
    assert names == {*VALID, "has_avx2"}


@pytest.mark.parametrize("name", VALID)
def test_every_argument_of_another_rank_or_too_short_is_refused(name):
    op, valid = getattr(OPS, f"keras_hidden_{name}"), VALID[name]
    op(*valid)
    for place, value in enumerate(valid):
        value = np.asarray(value, "int32" if type(value) is int else None)
        for wrong in (value[None], *([value[:0]] if value.ndim else [])):
            if (name, place, len(wrong)) in (("draw_steps", 0, 0), ("normalize", 0, 0)):
                continue  # No other argument has the length of the batch.
            with pytest.raises(tf.errors.InvalidArgumentError):
                op(*valid[:place], wrong, *valid[place + 1 :])


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("flip", {0: X[:, :0]}, "must not be empty"),
        ("crop", {4: [0, 3]}, "must not be empty"),
        ("crop", {4: [-2, -3]}, "must not be empty"),
        ("crop", {4: [2**31 - 1] * 2}, r"fewer than 2\*\*31"),
        ("blend", {1: [0, 2]}, "in the batch"),
        ("paste", {1: [-1, 0]}, "in the batch"),
        ("affine", {0: np.float64(X), 3: np.float64(FILL)}, "uint8 or float32"),
        ("affine", {6: 3}, "no such interpolation"),
        ("resized_crop", {4: NEAREST}, "no such interpolation"),
        ("jitter", {0: X[..., :2]}, "1 or 3 channels"),
        ("jitter", {1: [0, 4]}, "unknown"),
        ("jitter", {1: [1] * 5}, "too many"),
        ("apply_steps", {4: np.float32(FILL)}, "dtype of the images"),
        ("apply_steps", {0: np.int32(X), 4: np.int32(FILL)}, "nearest warps"),
        ("resized_crop_packed", {1: np.int64([0, 49])}, "within the pixels"),
        ("resized_crop_packed", {1: np.int64([0, -(2**63)])}, "within the pixels"),
        ("resized_crop_packed", {2: [[4, 4], [2**31 - 1] * 2]}, "fewer than"),
        ("draw_steps", {1: np.ones((2, 7), "float32")}, "list of steps"),
        ("draw_steps", {4: 129}, "salt for every draw"),
        ("draw_steps", {4: -1}, "salt for every draw"),
        ("draw_rectangles", {4: -1}, "too many tries"),
    ],
)
def test_values_that_would_leave_the_memory_are_refused(name, changes, message):
    arguments = [changes.get(place, one) for place, one in enumerate(VALID[name])]
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        getattr(OPS, f"keras_hidden_{name}")(*arguments)
