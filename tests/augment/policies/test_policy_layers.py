"""What RandAugment, AutoAugment and TrivialAugment draw, and apply under XLA."""

import collections
import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from keras_hidden.augment import (
    AutoAugment,
    Policy,
    PolicySchedule,
    RandAugment,
    TrivialAugment,
)
from tests.augment import pillow
from tests.support import pixels

# All streams here have this shape, and so share their compiled kernels.
IMAGE = pixels(18, 22, 3) // 2 + 40
INVERT = Policy([[("Invert", 1.0, None)]])
IDENTITY = Policy([[("Identity", 1.0, None)]])


def copies(count, image=IMAGE):
    return np.repeat(image[None], count, axis=0)


def collect(stream):
    return np.concatenate(list(stream))


def streamed(layer, images):
    return collect(layer.stream(images, batch_size=250))


def counts(layer, count, image=IMAGE):
    """The distinct results for one image, and how often each came out."""
    results = streamed(layer, copies(count, image))
    found = collections.Counter(result.tobytes() for result in results)
    distinct = [np.frombuffer(key, "uint8").reshape(image.shape) for key in found]
    return distinct, list(found.values())


def assert_shares(observed, shares):
    assert stats.chisquare(observed, np.multiply(shares, sum(observed))).pvalue > 1e-3


def additions(*amounts, probability=1.0):
    """Steps that add 11 levels per unit, so that a black image shows which fired."""
    return [("SolarizeAdd", probability, amount) for amount in amounts]


def units_added(policy, count=4000, **options):
    layer = AutoAugment(policy, seed=0, **options)
    return streamed(layer, copies(count, 0 * IMAGE))[:, 0, 0, 0] // 11


def test_rand_augment_draws_its_14_ops_and_both_signs_uniformly_per_image():
    candidates = pillow.rand_augment_candidates(21 / 30, IMAGE.shape)
    signs = collections.Counter(op for op, _ in candidates)
    distinct, observed = counts(RandAugment(1, 21, seed=0), 2800)
    found = [pillow.explain(IMAGE, result, candidates) for result in distinct]
    assert sorted(found, key=str) == sorted(([c] for c in candidates), key=str)
    assert_shares(observed, [1 / 14 / signs[op] for [(op, _)] in found])


def test_rand_augment_draws_with_replacement_and_applies_in_order():
    distinct, observed = counts(RandAugment(ops=["Solarize", "Equalize"], seed=0), 400)
    steps = [("Solarize", 178.5), ("Equalize", None)]
    expected = {
        pillow.apply(second, pillow.apply(first, IMAGE, a), b).tobytes()
        for first, a in steps
        for second, b in steps
    }
    assert {result.tobytes() for result in distinct} == expected
    assert min(observed) > 70


def test_no_ops_is_the_identity():
    np.testing.assert_array_equal(RandAugment(0)(IMAGE), IMAGE)


def test_trivial_augment_draws_one_op_and_any_magnitude_uniformly():
    ramp = np.arange(256, dtype="uint8").reshape(16, 16, 1)
    layer = TrivialAugment(ops=["Solarize", "Invert"], seed=0)
    inverted = (np.asarray(layer(copies(1240, ramp))) != ramp).sum((1, 2, 3))
    values, observed = np.unique(inverted, return_counts=True)
    assert values.tolist() == [256 * m // 30 for m in range(31)]
    assert_shares(observed, [1 / 62] * 30 + [1 / 62 + 1 / 2])


def test_each_compiled_op_equals_pillow():
    # One test for all: the seeding before each test makes TensorFlow compile again.
    layer = AutoAugment()
    spec = tf.TensorSpec([None, *IMAGE.shape], tf.uint8)
    function = tf.function(lambda x: layer(x), input_signature=[spec])
    for op, magnitude in itertools.product([*pillow.BASE_14, "Invert"], [0, 4, 9]):
        images = pixels(8, *IMAGE.shape, seed=magnitude) // 2 + 9 * magnitude
        values = pillow.torchvision_values(op, magnitude / 9, IMAGE.shape)
        layer.policy = Policy([[(op, 1.0, magnitude)]])
        for image, result in zip(images, function(images), strict=True):
            candidates = [(op, value) for value in values]
            assert pillow.explain(image, result, candidates), (op, magnitude)


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 9, 1)])
def test_tiny_grey_and_constant_images_compile_and_equal_pillow(shape):
    images = np.concatenate([pixels(150, *shape), np.full((50, *shape), 77, "uint8")])
    candidates = pillow.rand_augment_candidates(1, shape)
    results = streamed(RandAugment(1, 30, seed=0), images)
    for image, result in zip(images, results, strict=True):
        assert pillow.explain(image, result, candidates)


def test_bilinear_sampling_and_the_fill_reach_the_warps():
    policy = Policy([[("ShearX", 1.0, 7)]])
    result = AutoAugment(policy, interpolation="bilinear", fill_value=9)(IMAGE)
    errors = [
        np.abs(pillow.apply("ShearX", IMAGE, s, "bilinear", 9) - np.array(result, int))
        for s in (0.3 * 7 / 9, -0.3 * 7 / 9)
    ]
    assert min(error.max() for error in errors) <= 1


def test_cutout_as_a_policy_op_reaches_every_pixel():
    policy = Policy([[("Cutout", 1.0, 3)]], mapping="original")
    holes = (
        streamed(AutoAugment(policy, seed=0), copies(2000, 0 * IMAGE))[..., 0] == 128
    )
    areas = holes.sum((1, 2))
    assert (areas.min(), areas.max()) == (9, 36)
    assert holes.any(0).all()


def test_one_sub_policy_is_drawn_and_each_step_has_its_own_chance():
    first = [*additions(1, probability=0.3), *additions(2, probability=0.6)]
    added = units_added(Policy([first, additions(4)], mapping="tpu"))
    shares = [0.7 * 0.4, 0.3 * 0.4, 0.7 * 0.6, 0.3 * 0.6, 1]
    assert_shares(np.bincount(added), np.divide(shares, 2))


def test_probability_skips_whole_images():
    added = units_added(Policy([additions(1, 2)], mapping="tpu"), probability=0.25)
    assert set(added) == {0, 3}
    assert_shares(np.bincount(added)[[0, 3]], [0.75, 0.25])


def test_budget_rule_equals_a_walk_through_the_shuffled_list():
    chances = {1: 0.9, 2: 0.5, 4: 0.2}
    steps = [("SolarizeAdd", p, amount) for amount, p in chances.items()]
    policy = Policy([steps[:1], steps[1:]], mapping="tpu", sampling="budget")
    rng, walked = np.random.default_rng(0), []
    for _ in range(4000):
        budget = rng.choice(3, p=[0.2, 0.3, 0.5])
        fired = [a for a in rng.permutation([1, 2, 4]) if rng.random() < chances[a]]
        walked.append(sum(fired[:budget]))
    table = [np.bincount(sample) for sample in (units_added(policy), walked)]
    assert stats.chi2_contingency(table).pvalue > 1e-3


def test_long_sub_policies_run_whole():
    policy = Policy([additions(*[1] * 9)], mapping="tpu")
    np.testing.assert_array_equal(AutoAugment(policy)(0 * IMAGE), 0 * IMAGE + 99)


def test_a_new_policy_reaches_an_existing_stream():
    layer = AutoAugment(INVERT)
    stream = layer.stream(copies(4))
    np.testing.assert_array_equal(collect(stream), 255 - copies(4))
    layer.policy = Policy([[("Posterize", 1.0, 9)] * 3] * 500)
    np.testing.assert_array_equal(collect(stream), copies(4) & 0xF0)


def test_a_new_policy_reaches_a_compiled_model_without_a_new_trace():
    layer = AutoAugment(INVERT)
    model = keras.Sequential([keras.Input(IMAGE.shape, dtype="uint8"), layer])
    step = tf.function(lambda x: model(x, training=True), jit_compile=True)
    np.testing.assert_array_equal(step(copies(2)), 255 - copies(2))
    layer.policy = IDENTITY
    np.testing.assert_array_equal(step(copies(2)), copies(2))
    assert step.experimental_get_tracing_count() == 1


def test_an_assigned_policy_is_the_one_that_is_saved(tmp_path):
    model = keras.Sequential([keras.Input(IMAGE.shape, dtype="uint8"), AutoAugment()])
    model.layers[0].policy = INVERT
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.layers[0].policy == INVERT
    np.testing.assert_array_equal(loaded(copies(1), training=True), 255 - copies(1))


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (Policy([additions(1, 2)] * 1025, mapping="tpu"), "room for 2048.*needs 2050"),
        (Policy([[("Color", 1.0, 1)]]), "Color needs images with 1 or 3 channels"),
        (Policy([[("Rotate", 1.0, 1)]]), "masks or boxes"),
        (PolicySchedule([INVERT]), "needs the epoch"),
    ],
    ids=["size", "channels", "masks", "schedule"],
)
def test_a_policy_that_earlier_traces_cannot_honour_is_refused(policy, message):
    layer, x = AutoAugment(INVERT), tf.TensorSpec([None, None, 4], tf.uint8)
    tf.function(layer).get_concrete_function({"images": x, "segmentation_masks": x})
    with pytest.raises(ValueError, match=message):
        layer.policy = policy
    assert layer.policy == INVERT


def test_a_stream_follows_a_schedule_epoch_by_epoch_through_fit():
    schedule = PolicySchedule(
        [Policy([additions(m)], mapping="tpu") for m in (1, 5, 2)]
    )
    stream = AutoAugment(schedule).stream(
        (copies(6, 0 * IMAGE), np.zeros(6)), batch_size=4
    )
    model = keras.Sequential([keras.layers.Rescaling(1 / 11), keras.layers.Flatten()])
    model.compile(loss=lambda _, y: keras.ops.mean(y, axis=1))
    with pytest.warns(UserWarning, match="trainable weights"):
        history = model.fit(stream, epochs=4, shuffle=False, verbose=0)
    np.testing.assert_allclose(history.history["loss"], [1, 5, 2, 2], rtol=1e-5)


def test_a_schedule_is_refused_where_it_would_never_advance():
    layer = AutoAugment(PolicySchedule([INVERT, IDENTITY]))
    with pytest.raises(ValueError, match=r"layer.policy = schedule\[epoch\]"):
        layer(IMAGE)
    with pytest.raises(ValueError, match="never ends"):
        layer.stream(tf.data.Dataset.from_tensors(IMAGE).repeat())
