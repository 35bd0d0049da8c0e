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
SAMPLING = (FILL, True, 1, True)


def zeros(*shape):
    return np.zeros(shape, "float32")


# Any length will do for these: no other argument has it.
FREE = (
    ("draw_steps", 0),
    ("normalize", 0),
    ("draw_dirichlet", 0),
    ("draw_integers", 2),
)
VALID = {
    "warp": (X, zeros(2, 6), TWO > 0, TWO + 1, *SAMPLING),
    "warp_volumes": (X, 2, zeros(2, 12), TWO + 2, 2, *SAMPLING),
    "elastic": (X, 1, zeros(2, 2, 3, 3), TWO > 0, *SAMPLING),
    "blur": (X, STEP[:, 0], TWO > 0, 3, True),
    "gaussian": (X, TWO, STEP[:, 0], np.float32(TWO), 0, True),
    "salt_and_pepper": (X, TWO, zeros(2, 2), np.uint8(TWO), 3, 0, True),
    "shift": (X, zeros(2, 3), TWO > 0, np.float32(TWO), True),
    "mix_chains": (
        *(X, TWO[:, None, None], STEP[..., None], zeros(2, 2)),
        *(FILL, np.float32(TWO), 1, True),
    ),
    "choose_crops": (zeros(2, 3, 4), STEP[:, 0], STEP[:, 0], zeros(6)),
    "draw_integers": (np.int64(TWO), 0, TWO + 1, 0, 9),
    "draw_dirichlet": (TWO, np.float32(1), SALTS[:2, :17]),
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
            if (name, place) in FREE and not len(wrong):
                continue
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
        ("warp", {0: np.float64(X), 4: np.float64(FILL)}, "uint8 or float32"),
        ("warp", {6: 3}, "no such interpolation"),
        ("warp", {1: zeros(2, 7)}, "6 or 9 entries"),
        ("warp_volumes", {1: 3}, "must divide"),
        ("warp_volumes", {4: 0}, "must divide"),
        ("warp_volumes", {7: 2}, "for volumes"),
        ("elastic", {1: 2}, "Only a volume"),
        ("elastic", {2: zeros(2, 2, 66, 66)}, "too many axes or nodes"),
        ("elastic", {2: zeros(2, 3, 3, 3)}, "as many nodes"),
        ("blur", {3: 151}, "out of range"),
        ("blur", {3: -1}, "out of range"),
        ("salt_and_pepper", {4: 0}, "whole pixel"),
        ("draw_integers", {2: [1] * 5}, "too many axes"),
        ("draw_integers", {2: [-1]}, "negative"),
        ("draw_integers", {3: 9}, "must not be empty"),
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
