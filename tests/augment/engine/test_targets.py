"""Masks and boxes stay on the shapes that they mark."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from keras_hidden import augment
from keras_hidden.augment import AutoAugment, Compose, OneOf, Policy, RandomFlip
from tests.augment import pillow, references
from tests.support import pixels

BOXES = np.array([[4, 6, 16, 14], [30, 20, 39, 31], [-1, -1, -1, -1]], "float32")
IDS = np.array([3, 200, -1])
WARPS = ["Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY"]
EXACT = {"interpolation": "nearest", "fill_value": 0}
XYXY = {"bounding_box_format": "xyxy"}


def scene(count=40):
    """Two rectangles, whose grey level is their id in the mask."""
    masks = np.zeros((count, 32, 40), "int32")
    for (left, top, right, bottom), label in zip(
        BOXES[:2].astype(int), IDS, strict=False
    ):
        masks[:, top:bottom, left:right] = label
    return {
        "images": np.stack([masks] * 3, -1).astype("uint8"),
        "segmentation_masks": masks,
        "bounding_boxes": {
            "boxes": np.tile(BOXES, (count, 1, 1)),
            "labels": np.tile(IDS, (count, 1)),
        },
    }


def arrays(result):
    result = keras.tree.map_structure(np.asarray, result)
    boxes = result["bounding_boxes"]
    return (
        result["images"],
        result["segmentation_masks"],
        boxes["boxes"],
        boxes["labels"],
    )


def assert_shapes_in_boxes(masks, boxes, labels, slack):
    """`slack` is how far a box may reach past a shape that no edge has cut."""
    assert set(np.unique(masks)) <= {0, 3, 200}
    np.testing.assert_array_equal((boxes == -1).all(-1), labels == -1)
    assert (labels[:, 2] == -1).all()
    for mask, own, ids in zip(masks, boxes, labels, strict=True):
        for box, label, given in zip(own[:2], ids[:2], IDS[:2], strict=True):
            if not (mask == given).any():
                continue
            assert label == given
            assert (box >= 0).all() and (box[2:] <= mask.shape[::-1]).all()
            extent = references.extent(mask == given)
            margins = (extent - box) * [1, 1, -1, -1]
            assert margins.min() >= -(1.01 if slack > 3 else 0.51)
            if extent.min() > 1 and (extent[2:] < np.array(mask.shape[::-1]) - 1).all():
                assert margins.max() <= slack


MOVERS = {
    "flip": (lambda: RandomFlip("horizontal_and_vertical"), 0),
    "crop": (lambda: augment.RandomCrop((20, 24), 3, fill_value=0), 0),
    "affine": (
        lambda: augment.RandomAffine(
            90, translation=0.3, shear_x=10, zoom=0.2, **EXACT
        ),
        2,
    ),
    "perspective": (lambda: augment.RandomPerspective(0.3, **EXACT), 2),
    "rand": (lambda: augment.RandAugment(2, 20, ops=WARPS, **EXACT), 12),
    "auto": (lambda: AutoAugment(Policy([[(op, 0.9, 7)] for op in WARPS]), **EXACT), 2),
    "either": (
        lambda: OneOf([RandomFlip(), augment.RandomCrop((32, 40), 9, fill_value=0)]),
        0,
    ),
}


@pytest.mark.parametrize("name", MOVERS)
def test_painted_shapes_keep_their_masks_and_boxes(name):
    make, slack = MOVERS[name]
    (result,) = Compose([make()], probability=0.9, **XYXY).stream(
        scene(), batch_size=40
    )
    images, masks, boxes, labels = arrays(result)
    np.testing.assert_array_equal(images[..., 0], masks)
    assert_shapes_in_boxes(masks, boxes, labels, slack)
    assert len(np.unique(boxes, axis=0)) >= 4


@pytest.mark.parametrize(
    "layer",
    [
        augment.RandomAffine(45),
        augment.RandomResizedCrop((24, 48), area=(0.3, 1)),
        keras.layers.Resizing(48, 30),
    ],
    ids=["affine", "resized crop", "stock resizing"],
)
@pytest.mark.parametrize("training", [True, False])
def test_ids_are_not_blended_where_pixels_are(layer, training):
    images, masks, boxes, labels = arrays(
        Compose([layer], **XYXY)(scene(), training=training)
    )
    assert_shapes_in_boxes(masks, boxes, labels, 2)
    assert (masks[images[..., 0] == 200] == 200).all()
    assert (masks[images[..., 0] == 0] == 0).mean() > 0.995


def test_a_box_that_leaves_becomes_padding_and_one_that_is_cut_is_clipped():
    layer = augment.RandomCrop((20, 16), **XYXY)
    *_, boxes, labels = arrays(layer(scene(1), training=False))
    assert boxes.tolist() == [[[0, 0, 4, 8], [-1] * 4, [-1] * 4]]
    assert labels.tolist() == [[3, -1, -1]]


def test_a_turned_box_whose_hull_alone_touches_the_image_has_left():
    data = {
        "images": pixels(40, 40, 1),
        "bounding_boxes": {"boxes": np.array([[31.0, 0, 40, 40]])},
    }
    layer = augment.RandomAffine((45, 45), zoom=(3, 3), **XYXY)
    assert np.asarray(layer(data)["bounding_boxes"]["boxes"]).tolist() == [[-1] * 4]


FORMATS = {
    "yxyx": [[6, 4, 14, 16], [6, 24, 14, 36]],
    "xywh": [[4, 6, 12, 8], [24, 6, 12, 8]],
    "center_xywh": [[10, 10, 12, 8], [30, 10, 12, 8]],
    "rel_xyxy": [[0.1, 0.25, 0.4, 0.5], [0.6, 0.25, 0.9, 0.5]],
    "rel_center_xywh": [[0.25, 0.5, 0.3, 0.2], [0.75, 0.5, 0.3, 0.2]],
}


@pytest.mark.parametrize("form", FORMATS)
def test_boxes_come_back_in_their_format_with_all_else_untouched(form):
    data = scene()
    boxes = np.tile([FORMATS[form][0], [0] * 4], (40, 1, 1))
    data["bounding_boxes"] = {
        "boxes": boxes,
        "labels": np.tile([1, -1], (40, 1)),
        "x": 5,
    }
    result = RandomFlip(bounding_box_format=form)({**data, "name": "a"})
    assert (result["name"], result["bounding_boxes"]["x"]) == ("a", 5)
    assert data["bounding_boxes"]["boxes"] is boxes
    _, masks, boxes, _ = arrays(result)
    expected = np.array(FORMATS[form])[(masks[:, 8, 5] == 0).astype(int)]
    np.testing.assert_allclose(boxes[:, 0], expected, atol=1e-5)
    assert (boxes[:, 1] == -1).all()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint16", "int64", "float32"])
def test_masks_keep_their_dtype_and_get_mask_fill(dtype):
    masks = np.zeros((2, 2, 8, 8), dtype)
    options = {"mask_fill": 1, "data_format": "channels_first", "fill_value": 1}
    layer = augment.RandAugment(1, 30, ops=["TranslateX"], **options)
    result = layer({"images": masks.astype("uint8"), "segmentation_masks": masks})
    assert result["segmentation_masks"].dtype == dtype
    np.testing.assert_array_equal(result["segmentation_masks"], result["images"])
    assert np.mean(result["images"]) == 3 / 8


def test_colour_and_covering_leave_targets_alone():
    colours = augment.RandAugment(ops=["Solarize", "Equalize"])
    layers = [
        colours,
        augment.ColorJitter(0.5),
        augment.Cutout(20),
        augment.RandomErasing(),
    ]
    data, result = scene(4), Compose(layers)(scene(4))
    for ours, given in zip(arrays(result)[1:], arrays(data)[1:], strict=True):
        np.testing.assert_array_equal(ours, given)
    mixed = augment.RandAugment(
        1, ops=["Invert", "Identity", "Rotate"], magnitude=0, **XYXY
    )
    np.testing.assert_array_equal(
        arrays(mixed(scene()))[1], scene()["segmentation_masks"]
    )


def test_cutmix_pastes_masks():
    masks = np.arange(8, dtype="uint8")[:, None, None] * np.ones((9, 9), "uint8")
    result = augment.CutMix()({"images": masks[..., None], "segmentation_masks": masks})
    np.testing.assert_array_equal(
        result["images"][..., 0], result["segmentation_masks"]
    )
    assert np.any(result["segmentation_masks"] != masks)


def test_single_images_with_any_size_and_number_of_boxes_stream():
    def examples():
        for count in range(4):
            one = keras.tree.map_structure(lambda value: value[0], scene(1))
            for name in ("images", "segmentation_masks"):
                one[name] = one[name][:, : 40 - count]
            one["bounding_boxes"] = {
                k: v[:count] for k, v in one["bounding_boxes"].items()
            }
            yield one

    def spec(value):
        shape = [size if size in (3, 4) else None for size in value.shape]
        return tf.TensorSpec(shape, value.dtype)

    signature = keras.tree.map_structure(spec, next(examples()))
    dataset = tf.data.Dataset.from_generator(examples, output_signature=signature)
    layers = [
        AutoAugment("detection_v0"),
        augment.RandomErasing("both"),
        augment.RandomResizedCrop(16),
    ]
    results = list(map(arrays, Compose(layers, **XYXY).stream(dataset)))
    assert [boxes.shape for _, _, boxes, _ in results] == [(n, 4) for n in range(4)]
    assert {masks.shape for _, masks, _, _ in results} == {(16, 16)}


def test_targets_follow_inside_a_compiled_model_that_reloads(tmp_path):
    data = scene(8)
    inputs = keras.tree.map_structure(
        lambda x: keras.Input(x.shape[1:], dtype=x.dtype.name), data
    )
    layer = Compose([RandomFlip(), augment.RandomCrop(24)], **XYXY)
    keras.Model(keras.tree.flatten(inputs), layer(inputs)).save(tmp_path / "m.keras")
    model = keras.saving.load_model(tmp_path / "m.keras")
    step = tf.function(lambda x: model(x, training=True), jit_compile=True)
    images, masks, boxes, labels = arrays(step(keras.tree.flatten(data)))
    np.testing.assert_array_equal(images[..., 0], masks)
    assert_shapes_in_boxes(masks, boxes, labels, 0)


def with_boxes(boxes, **others):
    return {"images": scene(1)["images"], "bounding_boxes": {"boxes": boxes, **others}}


@pytest.mark.parametrize(
    ("layer", "data", "message"),
    [
        (RandomFlip(), scene(1), "needs `bounding_box_format`"),
        (augment.AugMix(), scene(1), "AugMix cannot keep masks"),
        (augment.MixUp(), scene(2), "MixUp cannot keep masks"),
        (augment.SamplePairing(), scene(2), "SamplePairing cannot keep masks"),
        (
            Compose([RandomFlip(), augment.CutMix()]),
            scene(2),
            "CutMix cannot keep boxes",
        ),
        (
            Compose([keras.layers.RandomZoom(0.1)]),
            scene(1),
            "Keras's RandomZoom cannot",
        ),
        (AutoAugment("detection_v0"), pixels(4, 4, 3), "inside boxes"),
        (RandomFlip(**XYXY), with_boxes(BOXES), "must have the shape"),
        (RandomFlip(**XYXY), with_boxes([[[9, 9, 2, 2]]]), "ends before it starts"),
        (RandomFlip(**XYXY), with_boxes([[[0, 0, 0.5, 1]]]), "shares of the image"),
        (RandomFlip(bounding_box_format="rel_xyxy"), scene(1), "in pixels"),
        (
            RandomFlip(**XYXY),
            with_boxes(BOXES[None], labels=np.uint8([[1] * 3])),
            "hold -1",
        ),
        (
            RandomFlip(),
            {"images": pixels(4, 4, 3), "segmentation_masks": pixels(2, 2)},
            "Masks must have",
        ),
        (
            RandomFlip(mask_fill=-1),
            {"images": pixels(4, 4, 3), "segmentation_masks": pixels(4, 4)},
            "uint8 masks",
        ),
    ],
)
def test_a_target_that_cannot_be_honoured_is_refused(layer, data, message):
    with pytest.raises(ValueError, match=message):
        layer(data)


def box_policy(*steps):
    return AutoAugment(Policy([steps], mapping="tpu"), **XYXY)


IN_BOX = {
    "Rotate": (10, lambda x: [pillow.apply("Rotate", x, v) for v in (30, -30)]),
    "ShearX": (9, lambda x: [pillow.apply("ShearX", x, v) for v in (0.27, -0.27)]),
    "TranslateY": (0.25, lambda x: [pillow.apply("TranslateY", x, v) for v in (3, -3)]),
    "Flip": (None, lambda x: [x[:, ::-1]]),
    "Solarize": (5, lambda x: [pillow.apply("Solarize", x, 128)]),
    "Equalize": (None, lambda x: [pillow.apply("Equalize", x)]),
}


@pytest.mark.slow
@pytest.mark.parametrize("op", IN_BOX)
def test_box_only_ops_treat_each_box_as_pillows_image_on_a_third_of_the_chance(op):
    image, (magnitude, expected) = pixels(30, 50, 3) // 2 + 60, IN_BOX[op]
    boxes = np.tile([[1.0, 2, 23, 24], [-1] * 4, [26, 5, 48, 27]], (300, 1, 1))
    data = {
        "images": np.tile(image, (300, 1, 1, 1)),
        "bounding_boxes": {"boxes": boxes},
    }
    (result,) = box_policy((f"{op}_Only_BBoxes", 0.9, magnitude)).stream(
        data, batch_size=300
    )
    np.testing.assert_array_equal(result["bounding_boxes"]["boxes"], boxes)
    outcomes = []
    for changed in np.array(result["images"]):
        found = []
        for window in (np.s_[2:24, 1:23], np.s_[5:27, 26:48]):
            options = [image[window], *expected(image[window])]
            errors = [(changed[window] != one).any(-1).mean() for one in options]
            assert min(errors) < 0.02
            found.append(np.argmin(errors))
            changed[window] = image[window]
        np.testing.assert_array_equal(changed, image)
        assert set(found) != {1, 2}  # The boxes of an image share one sign.
        outcomes.append(2 * (found[0] > 0) + (found[1] > 0))
    assert stats.chisquare(np.bincount(outcomes), [147, 63, 63, 27]).pvalue > 1e-3


def test_a_box_only_op_acts_where_an_earlier_warp_has_put_the_box():
    layer = box_policy(("TranslateX_BBox", 1.0, 0.2), ("Cutout_Only_BBoxes", 1.0, 10))
    layer.fill_value = 0
    images, masks, boxes, labels = arrays(layer(scene(60)))
    assert_shapes_in_boxes(masks, boxes, labels, 0)
    assert set(boxes[:, 0, 2]) == {11, 21}
    kept = [image[mask == 3].mean() for image, mask in zip(images, masks, strict=True)]
    assert set(kept) == {0, 3}


@pytest.mark.slow
def test_the_published_detection_policy_is_the_papers():
    steps = Policy.published("detection_v0").sub_policies
    assert steps[3] == (("ShearY", 1.0, 2), ("TranslateY_Only_BBoxes", 0.6, 6))
    assert len(steps) == 5
    (result,) = AutoAugment("detection_v0", **XYXY).stream(scene(), batch_size=40)
    assert_shapes_in_boxes(*arrays(result)[1:], 2)
    with pytest.raises(ValueError, match="budget cannot count"):
        Policy(steps, mapping="tpu", sampling="budget")
