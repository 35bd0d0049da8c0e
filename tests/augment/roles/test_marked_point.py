"""A marked point is at the same place in every part of an example, after any move."""

import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import tree

from keras_hidden import augment
from keras_hidden.augment import Policy

partial = functools.partial
COUNT, REACH = 24, 4
WARPS = ["Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY"]
LEAN = augment.Op("Lean", warp=lambda a, size: [1, a, 0, 0, 1, 0], amounts=(0, 0.3))


class Shift(augment.Augmentation):
    fill_value = 0

    def draw(self, random):
        return random.uniform(-6, 6), random.uniform(-3, 3)

    def warp(self, shifts, size):
        return [1, 0, shifts[0], 0, 1, shifts[1]]


def dark(kind, *arguments, **options):
    return partial(kind, *arguments, fill_value=0, **options)


def several(**options):
    either = [augment.RandomFlip("all"), augment.RandomElastic(fill_value=0)]
    members = [augment.OneOf(either), augment.RandomCrop(28, 2, fill_value=0)]
    return augment.Compose(members, probability=0.8, **options)


FOR_ANY = {
    "flip": partial(augment.RandomFlip, "all"),
    "crop": dark(augment.RandomCrop, 28, 3),
    "padded crop": dark(augment.RandomCrop, 52, pad_if_needed=True),
    "resized crop": partial(augment.RandomResizedCrop, 36, area=(0.7, 1)),
    "resize": partial(augment.Resize, 44),
    "resize and crop": partial(augment.Resize, 36, fit="crop"),
    "resize and pad": dark(augment.Resize, 52, fit="pad"),
    "scale jitter": dark(augment.ScaleJitter, 44, (0.8, 1.3)),
    "elastic": dark(augment.RandomElastic, 1, cells=2),
    "group": several,
}
FOR_VOLUMES = FOR_ANY | {
    "affine": dark(augment.RandomAffine, 40, translation=0.1, shear_x=9, zoom=0.2),
    "quarter turn": augment.RandomQuarterTurn,
}
FOR_IMAGES = FOR_VOLUMES | {
    "bicubic": dark(augment.RandomAffine, 40, interpolation="bicubic"),
    "perspective": dark(augment.RandomPerspective, 0.3),
    "rand augment": dark(augment.RandAugment, 1, 12, ops=[*WARPS, LEAN]),
    "trivial augment": dark(augment.TrivialAugment, ops=["Rotate"]),
    "auto augment": dark(augment.AutoAugment, Policy([[(w, 1, 3)] for w in WARPS])),
    "policy op": dark(augment.PolicyOp, "Rotate", (-90, 90)),
    "own": Shift,
}


def marked(size, centre, scale=1):
    """Ones within `REACH` of the centre, at a multiple of the resolution."""
    result = np.zeros([side * scale for side in size], "float32")
    result[tuple(slice((c - REACH) * scale, (c + REACH) * scale) for c in centre)] = 1
    return result


def example(size, centre):
    ones = marked(size, centre)
    parts = {
        "picture": (255 * ones[..., None]).astype("uint8"),
        "mask": 7 * ones.astype("int32"),
        "one-hot": np.stack([1 - ones, ones], -1),
        "map": marked(size, centre, scale=2)[..., None],
    }
    if len(size) == 2:
        y, x = centre
        parts["points"] = np.array([[x, y, 2]], "float32")
        parts["box"] = np.array([[x, y, 2 * REACH, 2 * REACH]], "float32")
    return parts


def stacked(examples):
    return tree.map_structure(lambda *parts: np.stack(parts), *examples)


def make_layer(make, kind):
    roles = {"picture": kind, "mask": "mask", "one-hot": "mask", "map": "map"}
    if kind in ("image", "video"):
        roles |= {"points": "keypoints", "box": "boxes"}
    return make(roles=roles, bounding_box_format="center_xywh", seed=0)


def centroid(weights):
    places = np.indices(weights.shape).reshape(weights.ndim, -1) + 0.5
    return places @ weights.ravel() / weights.sum()


def assert_together(batch):
    """In each example whose mark is still whole, and without a common offset."""
    errors = []
    for one in tree.map_structure(np.array, unstacked(batch)):
        picture = one["picture"][..., 0].astype("float64")
        inner = picture[(slice(1, -1),) * picture.ndim]
        if not picture.any() or inner.sum() < picture.sum():
            continue
        assert set(np.unique(one["mask"])) == {0, 7}
        places = [
            centroid(one["mask"]),
            centroid(one["one-hot"][..., 1]),
            centroid(one["map"][..., 0]) / 2,
        ]
        if "points" in one:
            assert one["points"][0, 2] == 2
            places += [one["points"][0, 1::-1], one["box"][0, 1::-1]]
            rows, columns = np.nonzero(one["mask"])
            sides = np.ptp(columns) + 1, np.ptp(rows) + 1
            np.testing.assert_allclose(one["box"][0, 2:], sides, atol=2.5)
        errors.append(np.array(places) - centroid(picture))
    assert len(errors) >= len(batch["picture"]) // 4
    assert np.abs(errors).max() < 0.9
    assert np.abs(np.mean(errors, axis=0)).max() < 0.3


def unstacked(batch):
    count = len(batch["picture"])
    return [{name: part[row] for name, part in batch.items()} for row in range(count)]


def centres(size, seed, count=COUNT):
    middle = np.array(size) // 2
    return np.random.default_rng(seed).integers(
        middle - 7, middle + 8, (count, len(size))
    )


def size_for(name, axes):
    return (40,) * axes if name == "quarter turn" else (36, 40, 48)[-axes:]


few = settings(max_examples=2, derandomize=True, deadline=None, database=None)
seeds = given(seed=st.integers(0, 2**16))


@pytest.mark.parametrize("name", FOR_IMAGES)
@few
@seeds
@pytest.mark.slow
def test_in_images(name, seed):
    size, layer = size_for(name, 2), make_layer(FOR_IMAGES[name], "image")
    batch = stacked([example(size, centre) for centre in centres(size, seed)])
    result = layer(batch)
    assert not np.array_equal(result["picture"], batch["picture"])
    assert_together(result)
    assert_together(layer(batch, training=False))


@pytest.mark.slow
@pytest.mark.parametrize("name", FOR_IMAGES)
def test_in_every_frame_of_clips(name):
    size, layer = size_for(name, 2), make_layer(FOR_IMAGES[name], "video")
    pairs = centres(size, 0).reshape(-1, 2, 2)
    clips = [stacked([example(size, one) for one in (a, b, a)]) for a, b in pairs]
    result = tree.map_structure(np.array, layer(stacked(clips)))
    for part in result.values():
        np.testing.assert_array_equal(part[:, 0], part[:, 2])
    assert_together(tree.map_structure(np.concatenate, result))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *itertools.product(["series"], FOR_ANY),
        *itertools.product(["volume"], FOR_VOLUMES),
    ],
)
def test_in_series_and_volumes(kind, name):
    size = size_for(name, 1 if kind == "series" else 3)
    places = centres(size, 0, COUNT if kind == "series" else 12)
    batch = stacked([example(size, centre) for centre in places])
    result = make_layer(FOR_VOLUMES[name], kind)(batch)
    assert not np.array_equal(result["picture"], batch["picture"])
    assert_together(result)


@pytest.mark.slow
@pytest.mark.parametrize("name", FOR_IMAGES)
def test_in_a_stream_of_images_that_differ_in_size(name):
    def make(**options):
        return augment.Compose([FOR_IMAGES[name](), augment.Resize(40)], **options)

    sizes = [(36, 36), (44, 44)] if name == "quarter turn" else [(36, 44), (48, 40)]
    examples = [
        example(size, c) for size in sizes for c in centres(size, 0, COUNT // 2)
    ]
    shapes = {
        "picture": (None, None, 1),
        "mask": (None, None),
        "one-hot": (None, None, 2),
        "map": (None, None, 1),
        "points": (1, 3),
        "box": (None, 4),
    }
    specs = {key: tf.TensorSpec(shapes[key], examples[0][key].dtype) for key in shapes}
    data = tf.data.Dataset.from_generator(lambda: examples, output_signature=specs)
    (batch,) = make_layer(make, "image").stream(data, batch_size=COUNT)
    assert_together(batch)


def test_every_layer_that_moves_pixels_is_tried():
    tried = {type(one) for make in FOR_IMAGES.values() for one in make()._walk()}
    exported = (getattr(augment, name) for name in augment.__all__)
    movers = {
        kind
        for kind in exported
        if getattr(kind, "warp", augment.Augmentation.warp)
        is not augment.Augmentation.warp
    }
    assert movers - tried == set()
