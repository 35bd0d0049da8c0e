"""`roles` in direct calls, maps, streams, models and previews."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import tree
from matplotlib import pyplot
from PIL import Image

from keras_hidden import augment
from tests.support import pixels

IMAGES = pixels(16, 8, 8, 3)
MASKS, LABELS = IMAGES[..., 0], np.arange(16) % 4


def assert_flipped_together(images, masks):
    images = np.array(images)
    assert 0 < (images == IMAGES).all((1, 2, 3)).sum() < len(images)
    np.testing.assert_array_equal(np.reshape(masks, MASKS.shape), images[..., 0])


def in_a_model(layer, data):
    inputs = tree.map_structure(lambda x: keras.Input(x.shape[1:], dtype=x.dtype), data)
    return keras.Model(inputs, layer(inputs))(data, training=True)


def slices(data):
    return tf.data.Dataset.from_tensor_slices(data)


WAYS = {
    "call": lambda layer, data: layer(data),
    "arrays": lambda layer, data: next(iter(layer.stream(data))),
    "dataset": lambda layer, data: next(
        iter(layer.stream(slices(data), batch_size=16))
    ),
    "map": lambda layer, data: next(iter(slices(data).map(layer).batch(16))),
    "model": in_a_model,
}


@pytest.mark.parametrize("way", WAYS)
def test_nested_parts_share_one_draw(way):
    roles = (("image", "image"), {"seg": "mask", "cls": "label"})
    data = ((IMAGES, 255 - IMAGES), {"seg": MASKS, "cls": LABELS, "id": MASKS})
    (left, right), targets = WAYS[way](augment.RandomFlip(roles=roles, seed=0), data)
    assert_flipped_together(left, targets["seg"])
    np.testing.assert_array_equal(right, 255 - np.array(left))
    np.testing.assert_array_equal(targets["cls"], LABELS)
    np.testing.assert_array_equal(targets["id"], MASKS)


def test_a_mask_of_unknown_rank_moves_with_roles_and_gets_a_warning_without():
    def decoded(image, mask):
        return image, tf.io.decode_image(tf.io.encode_png(mask[..., None]))

    data = slices((IMAGES, MASKS)).map(decoded)
    layer = augment.RandomFlip(roles=("image", "mask"), seed=0)
    assert_flipped_together(*next(iter(layer.stream(data, batch_size=16))))
    with pytest.warns(UserWarning, match="roles"):
        data.map(augment.RandomFlip())


@pytest.mark.parametrize(
    "data",
    [
        (IMAGES, {"seg": MASKS, "cls": LABELS}),
        {"images": IMAGES, "keypoints": MASKS[..., :2]},
    ],
)
def test_what_may_be_a_spatial_target_gets_a_warning(data):
    with pytest.warns(UserWarning, match="roles"):
        augment.RandomFlip()(data)


@pytest.mark.parametrize(
    ("roles", "data", "message"),
    [
        (("image", "masks"), None, "Did you mean 'mask'"),
        (("mask", "label"), None, "with images or videos"),
        (("volume", "boxes"), None, "a volume cannot carry"),
        (("image", "box_labels"), None, "one array of boxes"),
        (("image", "mask"), (IMAGES, MASKS, LABELS), "3 parts"),
        ({"image": "image"}, {"picture": IMAGES}, r"the keys \['picture'\]"),
        (("image", "mask"), (IMAGES, MASKS[:3]), "Masks must have the shape"),
        (("image", "image"), (IMAGES, IMAGES[:, :4]), 'the role "map"'),
        (("image", "label"), (MASKS, LABELS), "channel axis"),
        (("image", "keypoints"), (IMAGES, MASKS), "as x and y"),
        (("image", "keypoints"), (IMAGES, MASKS[..., :2] / 256), "shares of the image"),
    ],
)
def test_roles_that_do_not_fit_are_refused(roles, data, message):
    with pytest.raises(ValueError, match=message):
        augment.RandomFlip(roles=roles)(data)


@pytest.mark.parametrize(
    ("layer", "roles", "message"),
    [
        (augment.RandAugment, "volume", "cannot augment the role 'volume'"),
        (augment.RandomPerspective, "series", "cannot augment the role 'series'"),
        (augment.MixUp, ("image", "mask"), "cannot keep masks"),
        (augment.CutMix, ("image", "keypoints"), "cannot keep keypoints"),
    ],
)
def test_a_layer_that_cannot_serve_a_role_says_so(layer, roles, message):
    target = MASKS if "mask" in roles else MASKS[..., :2]
    with pytest.raises(ValueError, match=message):
        layer(roles=roles)((IMAGES, target))


def test_roles_and_their_options_are_saved(tmp_path):
    options = {"keypoint_pairs": ((0, 1),), "min_box_visibility": 0.5}
    layer = augment.Compose(
        [augment.RandomFlip()], roles=("image", "mask"), seed=0, **options
    )
    inputs = keras.Input((8, 8, 3), dtype="uint8"), keras.Input((8, 8), dtype="uint8")
    keras.Model(inputs, layer(inputs)).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert {name: getattr(model.layers[-1], name) for name in options} == options
    assert_flipped_together(*model((IMAGES, MASKS), training=True))


def test_files_with_masks_come_in_the_structure_of_the_roles(tmp_path):
    paths = [tmp_path / f"{row}.png" for row in range(32)]
    for path, array in zip(paths, [*IMAGES, *MASKS], strict=True):
        Image.fromarray(array).save(path)
    layer = augment.RandomFlip(roles={"x": "image", "y": "mask"}, seed=0)
    (batch,) = layer.stream(augment.ImageFiles(paths[:16], masks=paths[16:]))
    assert_flipped_together(batch["x"], batch["y"])


def test_values_and_several_labels_mix_as_the_pixels_do():
    ids = np.arange(4)
    images = np.ones((4, 2, 2, 1), "float32") * ids.reshape(4, 1, 1, 1)
    targets = {"price": 100.0 * ids - 7, "kind": ids}
    roles = ("image", {"price": "value", "kind": "label"})
    mixed, result = augment.MixUp(4.0, 4, roles=roles, seed=0)(images, targets)
    levels = np.array(mixed)[:, 0, 0, 0]
    assert (levels % 1).any()
    np.testing.assert_allclose(result["price"], 100 * levels - 7, atol=1e-3)
    np.testing.assert_allclose(np.array(result["kind"]) @ ids, levels, atol=1e-5)
    for wrong in (targets, targets["price"]):
        with pytest.raises((ValueError, TypeError), match="roles"):
            augment.MixUp()(images, wrong)


@pytest.mark.parametrize("one_hot", [False, True])
def test_class_weight_gives_each_pixel_the_weight_of_its_moved_mask(one_hot):
    masks = np.eye(3, dtype="float32")[MASKS % 3] if one_hot else MASKS % 3
    layer = augment.RandomFlip(roles=("image", "mask"), seed=0)
    ((images, _, weights),) = layer.stream((IMAGES, masks), class_weight={0: 0.5, 1: 4})
    expected = np.array([0.5, 4, 1])[np.array(images)[..., 0] % 3]
    np.testing.assert_array_equal(weights, expected)


def test_a_preview_draws_masks_maps_boxes_and_keypoints():
    roles = ("image", "mask", "map", "boxes", "keypoints")
    boxes, points = (
        np.tile([[1.0, 2, 5, 6]], (16, 1, 1)),
        np.tile([[2.0, 3]], (16, 1, 1)),
    )
    layer = augment.RandomQuarterTurn([2], roles=roles, bounding_box_format="xyxy")
    figure = layer.preview((IMAGES, MASKS, MASKS / 2, boxes, points), count=1, draws=1)
    before, after = figure.axes
    assert len(after.images) == 3
    assert before.collections[0].get_offsets().tolist() == [[2, 3]]
    assert after.collections[0].get_offsets().tolist() == [[6, 5]]
    assert set(after.lines[0].get_xdata()) == {3, 7}
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [("video", (2, 3, 8, 8, 3)), ("volume", (2, 4, 8, 8, 1)), ("series", (2, 30, 12))],
)
def test_a_preview_shows_the_middle_of_clips_and_volumes_and_all_of_series(kind, shape):
    data = pixels(*shape)
    figure = augment.RandomFlip(roles=kind).preview(data, draws=1)
    shown = np.atleast_3d(figure.axes[0].images[0].get_array())[..., 0]
    expected = data[0].T if kind == "series" else data[0, shape[1] // 2, ..., 0] / 255
    np.testing.assert_allclose(shown, expected, atol=1e-6)
    pyplot.close(figure)
