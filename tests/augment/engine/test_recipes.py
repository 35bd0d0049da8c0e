"""One `Compose` from images of any sizes to normalized batches."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_hidden import augment as A
from tests.augment import references
from tests.augment.engine.test_stream import with_threads
from tests.augment.files.making import encoded, files_of, joined, save
from tests.support import assert_same_arrays, pixels

Dataset = tf.data.Dataset
COUNT, LABELS = 10, np.arange(10) % 4
# Each is flat, in the one channel or the grey that its class has.
COLOURS = np.uint8([[240, 0, 0], [0, 240, 0], [0, 0, 240], [0, 0, 0]])
IMAGES = [np.tile(COLOURS[y], (20 + i, 40 - i, 1)) for i, y in enumerate(LABELS)]
WAYS = ["decoded", "encoded", "files", "cache"]


def source(way, folder, images=IMAGES, labels=LABELS):
    if way in ("files", "cache"):
        paths = [save(folder / f"{i}.png", image) for i, image in enumerate(images)]
        return files_of(paths, labels, cache=way == "cache")
    if way == "encoded":
        return Dataset.from_tensor_slices(([encoded(x, "PNG") for x in images], labels))
    sizes = [image.shape for image in images]
    canvas = np.stack(
        [
            np.pad(x, [(0, 40 - x.shape[0]), (0, 40 - x.shape[1]), (0, 0)])
            for x in images
        ]
    )
    rows = Dataset.from_tensor_slices((canvas, sizes, labels))
    cut = tf.autograph.experimental.do_not_convert(
        lambda x, size, y: (x[: size[0], : size[1]], y)
    )
    return rows.map(cut)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("first", [[], [A.RandomFlip()]], ids=["crop", "flip"])
def test_crop_mixing_and_normalizing_share_a_compose(way, first, tmp_path):
    mix = A.OneOf([A.MixUp(0.8, 4), A.CutMix(1.0, 4)])
    recipe = A.Compose(
        [*first, A.RandomResizedCrop(16), mix, A.Normalize(0, 1)], seed=0
    )
    stream = recipe.stream(source(way, tmp_path), batch_size=4)
    assert len(stream) == 3 and stream.element_spec[0].shape[1:] == (16, 16, 3)
    images, labels = joined(stream)
    # Each class's share of the label is its share of the pixels.
    np.testing.assert_allclose(images.mean((1, 2)) * 255, labels @ COLOURS, atol=0.6)
    assert (labels.max(1) < 0.99).sum() > 4 and (labels[range(COUNT), LABELS] > 0).all()


@pytest.mark.parametrize("way", WAYS)
def test_a_seed_repeats_every_bit_whatever_the_threads(way, tmp_path):
    data = source(way, tmp_path, [pixels(*x.shape) for x in IMAGES])
    members = [
        A.RandomResizedCrop(16),
        A.RandAugment(),
        A.RandomErasing(),
        A.CutMix(1.0, 4),
    ]
    recipe = A.Compose(members, seed=0)
    one, many = (
        joined(with_threads(recipe.stream(data, batch_size=5), count).repeat(2))
        for count in (1, 8)
    )
    assert_same_arrays(one, many)
    assert len(np.unique(one[0], axis=0)) == 2 * COUNT


@pytest.mark.parametrize("way", ["decoded", "files"])
def test_probability_holds_for_a_compose_as_a_whole_though_it_is_cut(way, tmp_path):
    def invert():
        return A.AutoAugment(A.Policy([[("Invert", 1.0, None)]]))

    inner = A.Compose(
        [
            invert(),
            A.Resize(4),
            A.Cutout(99, fill_value=(7, 7, 7), probability=0),
            invert(),
        ],
        probability=0.5,
    )
    marked = A.Compose(
        [A.Cutout(99, fill_value=50), A.Resize(4), invert()], probability=0.5, seed=0
    )
    data = source(way, tmp_path, [np.zeros_like(x) for x in IMAGES])
    both_or_neither = A.Compose([inner, A.SamplePairing()], seed=0).stream(
        data, batch_size=5
    )
    assert not joined(both_or_neither.repeat(3))[0].any()
    assert set(joined(marked.stream(data, batch_size=5).repeat(3))[0].flat) == {0, 205}


@pytest.mark.parametrize("way", ["arrays", *WAYS])
def test_drop_remainder_gives_whole_batches_of_a_known_size(way, tmp_path):
    data = (
        (pixels(COUNT, 9, 9, 3), LABELS) if way == "arrays" else source(way, tmp_path)
    )
    options = {"drop_remainder": True, "class_weight": {1: 3.0}}
    stream = A.Resize(8).stream(data, batch_size=4, **options)
    assert [tuple(spec.shape) for spec in stream.element_spec] == [
        (4, 8, 8, 3),
        (4,),
        (4,),
    ]
    _, labels, weights = joined(stream)
    assert len(stream) == 2 and labels.tolist() == LABELS[:8].tolist()
    np.testing.assert_array_equal(weights, np.where(labels == 1, 3, 1))
    with pytest.raises(ValueError, match="at most the 10 examples"):
        A.Resize(8).stream(data, batch_size=11, **options)


@pytest.mark.parametrize("way", ["encoded", "files"])
@pytest.mark.parametrize("first", [[], [A.RandomFlip()]], ids=["crop", "flip"])
def test_files_come_channels_first_if_the_layer_wants_that(way, first, tmp_path):
    recipe = A.Compose([*first, A.Resize((5, 6))], data_format="channels_first")
    images, _ = joined(recipe.stream(source(way, tmp_path), batch_size=4))
    np.testing.assert_array_equal(
        images, np.tile(COLOURS[LABELS][..., None, None], (5, 6))
    )


def test_encoded_images_may_be_batched_already_and_have_boxes():
    image = np.zeros((20, 40, 3), "uint8")
    image[4:12, 8:24] = 255
    boxes = {"boxes": [[8.0, 4, 24, 12]], "labels": [1]}
    data = Dataset.from_tensors(
        {"images": encoded(image, "PNG"), "bounding_boxes": boxes, "id": 7}
    )
    layer = A.Resize(10, fit="pad", fill_value=0, bounding_box_format="xyxy")
    (batch,) = layer.stream(data.map(lambda one: one).repeat(2).batch(2))
    np.testing.assert_allclose(
        batch["bounding_boxes"]["boxes"], [[[2, 3, 6, 5]]] * 2, atol=1e-5
    )
    assert (
        batch["id"].numpy().tolist() == [7, 7]
        and np.min(batch["images"][:, 3:5, 2:6]) > 128
    )


def test_a_path_in_the_place_of_an_encoded_image_is_refused():
    with pytest.raises(tf.errors.OpError, match="for paths, use `ImageFiles`"):
        list(A.Resize(4).stream(Dataset.from_tensors("cat.png")))


@pytest.mark.parametrize("form", ["auto", "xla"])
@pytest.mark.parametrize("shape", [(30, 13), (7, 50), (3, 4), (90, 2)])
def test_each_fit_of_resize_equals_pillow_and_moves_masks(shape, form, monkeypatch):
    monkeypatch.setenv("KERAS_HIDDEN_KERNELS", form)
    image, (height, width) = pixels(*shape, 3), shape

    def resized(fit, **options):
        data = {"images": image, "segmentation_masks": np.ones(shape, "uint8")}
        return map(
            np.asarray, A.Resize(12, fit=fit, mask_fill=9, **options)(data).values()
        )

    np.testing.assert_allclose(
        next(resized("stretch")), references.resize(image, (12, 12)), atol=0.6
    )
    side = min(shape)
    middle = image[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
    np.testing.assert_allclose(
        next(resized("crop")), references.resize(middle, (12, 12)), atol=0.6
    )
    size = [max(1, round(12 * one / max(shape))) for one in shape]
    margins = [((12 - one) // 2, (13 - one) // 2) for one in size]
    result, mask = resized("pad", fill_value=5)
    expected = np.pad(
        references.resize(image, size), [*margins, (0, 0)], constant_values=5
    )
    np.testing.assert_allclose(result, expected, atol=0.6)
    np.testing.assert_array_equal(
        mask, np.pad(np.ones(size), margins, constant_values=9)
    )


def test_normalize_reads_floats_by_their_range_and_warns_of_another():
    x = pixels(2, 4, 4, 3) / np.float32(255)
    expected = (x - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    result = A.Normalize(value_range=(-1, 1))(2 * x - 1, training=False)
    np.testing.assert_allclose(result, expected, atol=1e-5)
    with pytest.warns(UserWarning, match="value_range"):
        A.Normalize()(x, training=False)


def test_the_recipe_trains_a_model_from_a_folder(tmp_path):
    for index, (image, label) in enumerate(zip(IMAGES * 2, [*LABELS] * 2, strict=True)):
        save(tmp_path / str(label) / f"{index}.jpg", image)
    train, valid = A.ImageFiles.from_directory(tmp_path, verbose=0).split(0.25)
    members = [A.RandomResizedCrop(8), A.RandomFlip(), A.MixUp(0.2, 4), A.Normalize()]
    recipe = A.Compose(members, seed=0)
    model = keras.Sequential(
        [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(4, "softmax")]
    )
    model.compile(
        keras.optimizers.Adam(0.1), "categorical_crossentropy", metrics=["accuracy"]
    )
    model.fit(
        recipe.stream(train, batch_size=5, shuffle=True).repeat(15),
        shuffle=False,
        verbose=0,
    )
    assert model.evaluate(recipe.stream(valid, training=False), verbose=0)[1] == 1


def test_a_recipe_that_mixes_predicts_on_images_without_labels(tmp_path):
    recipe = A.Compose([A.RandomResizedCrop(4), A.MixUp(0.2, 4), A.Normalize(0, 1)])
    (batch,) = recipe.stream(source("files", tmp_path, labels=None), training=False)
    np.testing.assert_allclose(batch[:, 0, 0], COLOURS[LABELS] / 255, atol=1e-6)
    np.testing.assert_array_equal(recipe(IMAGES[1], training=False), batch[1])
