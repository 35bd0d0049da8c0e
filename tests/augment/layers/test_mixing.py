"""MixUp, CutMix, SamplePairing and AugMix."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import stats

from keras_hidden import augment, callbacks, diagnose, layers, uncertainty
from keras_hidden.augment import AugMix, Compose, CutMix, MixUp, OneOf, SamplePairing
from tests.augment import pillow
from tests.support import assert_same_arrays, pixels

mixers = pytest.mark.parametrize("kind", [MixUp, CutMix])
X = pixels(4, 6, 6, 3)


def own_channels(count, *size):
    """Image i is 1 in channel i, so that a channel's mean is that image's share."""
    return np.tile(np.eye(count, dtype="float32")[:, None, None], (1, *size, 1))


def collected(stream):
    return [np.concatenate(parts) for parts in zip(*stream, strict=True)]


@mixers
@pytest.mark.parametrize("batch_size", [8, 6], ids=["last of 1", "last of 3"])
def test_labels_and_weights_follow_the_pixels_in_every_batch(kind, batch_size):
    data = own_channels(9, 7, 13), np.arange(9), np.arange(9.0)
    stream = kind(1.0, 9).stream(data, batch_size=batch_size, class_weight={2: 5})
    for _ in range(5):
        images, labels, weights = collected(stream)
        np.testing.assert_allclose(images.mean((1, 2), "float64"), labels, atol=1e-7)
        np.testing.assert_allclose(
            weights, labels @ [0, 1, 10, *range(3, 9)], atol=1e-5
        )


@pytest.mark.parametrize("alpha", [0.2, 1.0, 5.0])
def test_mixup_draws_beta_shares_per_example(alpha):
    layer, x = MixUp(alpha), np.arange(5000.0)[:, None] % 2
    shares = np.abs(layer(x, x)[1] - x).ravel()
    while not shares.any():  # An even shift pairs equal examples.
        shares = np.abs(layer(x, x)[1] - x).ravel()
    edges = stats.beta(alpha, alpha).ppf(np.linspace(0, 1, 11))
    assert stats.chisquare(np.histogram(shares, edges)[0]).pvalue > 1e-3
    assert shares.var() == pytest.approx(1 / (8 * alpha + 4), rel=0.06)


def test_cutmix_clips_its_boxes_as_the_authors_do():
    rng, size = np.random.default_rng(0), np.array([10, 24])
    reach = (np.sqrt(1 - rng.uniform(size=(9999, 1))) * size).astype(int) // 2
    centre = rng.integers(0, size, (9999, 2))
    expected = (np.minimum(centre + reach, size) - np.maximum(centre - reach, 0)).prod(
        1
    )
    images = np.arange(2000.0)[:, None, None, None] * np.ones((10, 24, 1))
    pasted = np.asarray(CutMix()(images, np.ones(2000))[0] != images)
    areas = pasted.sum((1, 2, 3))
    np.testing.assert_array_equal(
        areas, pasted.any(1).sum((1, 2)) * pasted.any(2).sum((1, 2))
    )
    assert stats.ks_2samp(areas, expected).pvalue > 1e-3


def test_partners_are_a_permutation_without_fixed_points():
    layer, eye, seen = MixUp(100), np.eye(5), 0
    for _ in range(40):
        pairs = (np.asarray(layer(eye, eye)[1]) > 0) - eye
        assert pairs.sum(0).tolist() == pairs.sum(1).tolist() == [1] * 5
        seen += pairs
    np.testing.assert_array_equal(seen > 0, 1 - eye)


@pytest.mark.parametrize("shape", [(), (3,), (5, 9), (2, 3, 4, 1)])
def test_mixup_takes_any_rank(shape):
    x = np.broadcast_to(np.eye(6).reshape(6, *[1] * len(shape), 6), (6, *shape, 6))
    x, y = collected(MixUp(1.0, 6).stream((x, np.arange(6))))
    assert x.shape == (6, *shape, 6)
    np.testing.assert_allclose(x.reshape(6, -1, 6).mean(1), y, atol=1e-6)


def test_mixup_rounds_uint8():
    images, labels = MixUp(1.0, 4)(X, np.arange(4))
    assert images.dtype == tf.uint8
    np.testing.assert_allclose(images, np.tensordot(labels, X, 1), atol=0.501)


IDS = np.array([0, 2, 1, 2])


@mixers
@pytest.mark.parametrize(
    ("labels", "classes", "encoded"),
    [
        (IDS, 3, np.eye(3)[IDS]),
        (IDS[:, None].astype("uint8"), 3, np.eye(3)[IDS]),
        (IDS * 1.0, 3, np.eye(3)[IDS]),
        (np.eye(3, dtype=int)[IDS], None, np.eye(3)[IDS]),
        (np.eye(3)[IDS] / 2 + 0.125, 3, np.eye(3)[IDS] / 2 + 0.125),
        (np.tri(4), None, np.tri(4)),
        (IDS % 2, 1, IDS % 2),
        (IDS[:, None] % 2.0, None, IDS[:, None] % 2),
        (IDS == 2, None, IDS == 2),
    ],
)
def test_every_form_of_label_is_encoded_alike_in_and_out_of_training(
    kind, labels, classes, encoded
):
    assert_same_arrays(kind(1.0, classes)(X, labels, training=False), (X, encoded))
    shares = kind(1.0, seed=0)(X, np.eye(4))[1]
    mixed = kind(1.0, classes, seed=0)(X, labels)[1]
    np.testing.assert_allclose(mixed, np.asarray(shares) @ encoded, atol=1e-6)


@mixers
@pytest.mark.parametrize(
    ("labels", "classes", "message"),
    [
        (IDS, None, "without `num_classes`"),
        (IDS * 1.0, None, "pass the right `num_classes`"),
        (IDS, 1, "pass the right `num_classes`"),
        (IDS, 2, "below num_classes=2"),
        (IDS - 1, 3, "from 0"),
        (np.eye(4), 3, "num_classes=3"),
        (np.array(list("abcd")), 4, "array of numbers"),
        ({"a": IDS}, 3, "one array"),
        (None, 3, "received none"),
    ],
)
def test_labels_that_cannot_be_mixed_are_refused(kind, labels, classes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kind(num_classes=classes)(X, labels)


def test_a_class_id_out_of_range_stops_a_stream():
    with pytest.raises(tf.errors.InvalidArgumentError, match="num_classes=2"):
        list(CutMix(num_classes=2).stream((X, IDS)))


@pytest.mark.parametrize(
    "data",
    [
        (X, IDS),
        (X, np.eye(6)[:4]),
        (np.eye(4), IDS),
        (np.eye(4), np.eye(4)),
        (np.ones((4, 5, 9)), np.eye(4)),
    ],
)
def test_an_unbatched_dataset_is_told_to_batch_first(data):
    dataset = tf.data.Dataset.from_tensor_slices(data)
    with pytest.raises(ValueError, match="batch first"):
        MixUp(num_classes=6).stream(dataset)
    if data[0] is X:
        with pytest.raises(ValueError, match="batch first"):
            dataset.map(CutMix(num_classes=6))


@pytest.mark.parametrize("group", [Compose, OneOf])
def test_labels_stay_true_through_several_mixers(group):
    layer = group([MixUp(1.0, 30), CutMix(probability=0.7)], probability=0.8)
    images, labels = layer(own_channels(30, 8, 8), np.arange(30))
    np.testing.assert_allclose(np.mean(images, (1, 2)), labels, atol=1e-6)
    sources = np.count_nonzero(labels, axis=1)
    assert sources.min() == 1
    assert (sources.max() > 2) == (group is Compose)


def test_sample_pairing_keeps_labels_and_follows_its_cycle():
    data = own_channels(2, 1, 1), np.array([7, 8])
    stream = SamplePairing((2, 9), cycle=(2, 1)).stream(data)
    epochs = [collected(stream) for _ in range(11)]
    assert [labels.tolist() for _, labels in epochs] == [[7, 8]] * 11
    shares = [2 * images[0, 0, 0, 1] for images, _ in epochs]
    assert shares == [0, 0, 1, 1, 0, 1, 1, 0, 1, 0, 0]


def test_augmix_weights_and_depths_have_the_papers_distributions():
    # On white, a chain of Posterize does what its strongest step does.
    white = np.full((4000, 1, 1, 1), 255, "float32")
    share = 1 - np.ravel(AugMix(10, ops=["Posterize"], width=1, depth=1)(white)) / 255
    rng = np.random.default_rng(0)
    bits = 4 - np.floor(4 * rng.uniform(0.1, 10, (9999, 3, 3)) / 10)
    lost = (2 ** (8 - bits) - 1) / 255
    assert stats.ks_2samp(share, rng.uniform(size=9999) * lost[:, 0, 0]).pvalue > 1e-3
    share = 1 - np.ravel(AugMix(10, ops=["Posterize"])(white)) / 255
    chains = (lost * (np.arange(3) < rng.integers(1, 4, (9999, 3, 1)))).max(2)
    mixed = (rng.dirichlet(np.ones(3), 9999) * chains).sum(1)
    assert stats.ks_2samp(share, rng.uniform(size=9999) * mixed).pvalue > 1e-3


AUGMIX_VALUES = {
    "Rotate": [*range(-8, 9)],
    "TranslateX": [*range(-2, 3)],
    "TranslateY": [-1, 0, 1],
    "Solarize": [*range(180, 255)],
    "Posterize": [3, 4],
    "ShearY": np.linspace(-0.09, 0.09, 361).tolist(),
    "Brightness": np.linspace(0.118, 0.64, 261).tolist(),
}


@pytest.mark.parametrize("op", AUGMIX_VALUES)
def test_an_augmix_chain_is_pillows_op_at_the_authors_magnitudes(op):
    image = pixels(12, 30, 3)
    # So large an alpha makes every share a half, to within a few percent.
    layer = AugMix(ops=[op], width=1, depth=1, alpha=1000)
    ways = (
        np.array([pillow.apply(op, image, v, "bilinear") for v in AUGMIX_VALUES[op]])
        - 1.0 * image
    )
    found = set()
    for result in np.asarray(layer(np.tile(image, (60, 1, 1, 1)).astype("float32"))):
        errors = abs(result - image - ways / 2).mean((1, 2, 3))
        assert errors.min() <= 0.06 * abs(ways[errors.argmin()]).mean() + 0.1
        found.add(AUGMIX_VALUES[op][errors.argmin()])
    assert max(found) - min(found) >= 0.7 * np.ptp(AUGMIX_VALUES[op])


@pytest.mark.slow
@pytest.mark.parametrize("source", ["dataset", "directory"])
def test_a_whole_run_with_mixing_validation_and_class_weights(source, tmp_path):
    labels = np.arange(100) % 10
    images = pixels(100, 32, 32, 3)
    data, options = tf.data.Dataset.from_tensor_slices((images, labels)).batch(32), {}
    if source == "directory":
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            (tmp_path / str(label)).mkdir(exist_ok=True)
            Image.fromarray(image[:30]).save(tmp_path / f"{label}/{index}.png")
        data = keras.utils.image_dataset_from_directory(tmp_path, image_size=(32, 32))
        options = {"class_weight": {0: 3.0}}
    model = keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Conv2D(64, 3),
            layers.SwitchableNormalization(),
            keras.layers.ReLU(),
            keras.layers.GlobalAveragePooling2D(),
            layers.ScheduledDropout(0.5),
            layers.WeightNormalization(keras.layers.Dense(10)),
        ]
    )
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, jit_compile=True)
    layer = Compose([augment.RandAugment(), CutMix(num_classes=10)], seed=0)
    train, valid = layer.stream(data, **options), layer.stream(data, training=False)
    hooks = [callbacks.LSUV(train), callbacks.CurriculumDropout()]
    history = model.fit(train, validation_data=valid, epochs=3, callbacks=hooks).history
    assert model.jit_compile is True
    assert history["val_loss"][-1] < history["val_loss"][0]
    result = uncertainty.mc_predict(model, images, samples=30)
    np.testing.assert_allclose(result.mean.sum(1), 1, atol=1e-5)
    assert "No findings" in str(diagnose(model, train))
