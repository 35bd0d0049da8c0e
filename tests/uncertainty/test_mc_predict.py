"""The numbers, data forms and costs of `mc_predict`."""

import gc
import tracemalloc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_hidden as kh
from tests.support import normal
from tests.uncertainty.models import (
    Counting,
    Subclassed,
    X,
    assert_sums_up,
    classifier,
    mc,
    net,
    values,
)


class Batches(keras.utils.PyDataset):
    """Of uneven sizes."""

    def __len__(self):
        return 3

    def __getitem__(self, index):
        x = np.split(X, [3, 8])[index]
        return x, x[:, 0]


def test_the_summary_is_that_of_the_passes():
    result = mc(classifier(), samples=7, batch_size=4)
    assert result.samples.shape == (7, 10, 3)
    assert_sums_up(result, result.samples)
    assert_sums_up(result[X[:, 0] > 0], result.samples[:, X[:, 0] > 0])
    assert_sums_up(result[2:5], result[2:5].samples)
    assert mc(classifier(), return_samples=False).samples is None


def test_mean_and_variance_of_a_linear_model_approach_their_formulas():
    model = net(layers.Dropout(0.2), layers.Dense(1), loss="mse")
    kernel = model.get_weights()[0]
    result = mc(model, samples=1500)
    np.testing.assert_allclose(result.mean, X @ kernel, atol=0.1)
    np.testing.assert_allclose(result.variance, 0.25 * X**2 @ kernel**2, rtol=0.2)
    assert result.entropy is None and result.mutual_information is None


def test_a_seed_repeats_a_run_and_no_seed_does_not():
    model = classifier()
    runs = [mc(model, seed=seed).mean.tobytes() for seed in (1, 1, 2, None, None)]
    assert runs[0] == runs[1] and len(set(runs)) == 4


def test_our_dropout_gives_the_same_eagerly_in_a_graph_and_under_xla():
    model = net(kh.layers.ScheduledDropout(0.5), layers.Dense(2))
    runs = []
    for options in (
        {"run_eagerly": True},
        {"jit_compile": False},
        {"jit_compile": True},
    ):
        model.compile("sgd", "mse", **options)
        runs.append(values(model, batch_size=4))
    assert model.jit_compile is True
    np.testing.assert_allclose(runs[1:], [runs[0]] * 2, atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: X.astype("float64"),
        lambda: (X, X[:, 0], X[:, 1]),
        lambda: (
            tf.data.Dataset.from_tensor_slices((X, X)).batch(4).filter(lambda *_: True)
        ),
        Batches,
    ],
    ids=["array", "tuple", "dataset", "py_dataset"],
)
def test_rows_keep_their_order_in_any_form_of_data(make, capsys):
    passes = values(net(layers.Dropout(0.5)), make(), batch_size=4, verbose=1)
    np.testing.assert_allclose(passes, np.where(passes == 0, 0, 2 * X), rtol=1e-6)
    assert "/batch" in capsys.readouterr().out


def test_a_reshuffling_dataset_is_read_once():
    data = tf.data.Dataset.from_tensor_slices(X).shuffle(10).batch(4)
    passes = np.abs(values(net(layers.Dropout(0.5)), data))
    assert ((passes == 0) | (passes == passes.max(0))).all()


def test_named_inputs_and_raw_text():
    words = layers.TextVectorization(vocabulary=["a", "b"], output_mode="count")
    inputs = {
        "text": keras.Input((), dtype="string", name="text"),
        "size": keras.Input((1,), name="size"),
    }
    y = layers.Dropout(0.5)(keras.ops.cast(words(inputs["text"]), "float32"))
    data = {"text": np.array(["a a", "b", "a b"]), "size": np.ones((3, 1))}
    passes = values(keras.Model(inputs, y * inputs["size"]), data, 30, batch_size=2)
    np.testing.assert_array_equal(passes.max(0), [[0, 4, 0], [0, 0, 2], [0, 2, 2]])


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_gives_float32_probabilities(policy):
    model = net(layers.Dropout(0.5), layers.Dense(50, "softmax", dtype=policy))
    result = mc(model)
    assert result.mean.dtype == result.entropy.dtype == "float32"
    assert_sums_up(result, result.samples)


def test_a_mirrored_model_gives_what_a_plain_one_does(strategy):
    plain = classifier()
    with strategy.scope():
        model = classifier(loss="categorical_crossentropy")
    model.set_weights(plain.get_weights())
    np.testing.assert_allclose(mc(model).mean, mc(plain).mean, atol=1e-6)


def test_one_trace_of_one_shape_serves_a_short_last_batch_and_later_calls():
    counting = Counting()
    model = net(counting, layers.Dropout(0.5), loss="mse", jit_compile=True)
    values(model, batch_size=4)
    values(model, X[:7], samples=9, batch_size=4, seed=1)
    assert list(counting.shapes) == [(4, 6)]


def test_one_trace_serves_sequences_of_any_length():
    counting = Counting()
    pool = layers.GlobalAveragePooling1D()
    model = net(counting, layers.Dropout(0.5), pool, shape=(None, 1))
    rows = tf.data.Dataset.range(1, 8).map(lambda n: tf.ones((n, 1)))
    assert values(model, rows.padded_batch(2)).shape == (4, 7, 1)
    assert list(counting.shapes) == [(2, None, 1)]
    with pytest.raises(ValueError, match="Pad `data` to one size"):
        values(net(layers.Dropout(0.5), shape=(None, 1)), rows.padded_batch(2))


def test_later_calls_see_new_weights_and_rates_and_keep_no_model_alive():
    dense = layers.Dense(1, use_bias=False, kernel_initializer="ones")
    model = net(layers.Dropout(0.5), kh.layers.ScheduledDropout(0.5), dense, shape=(1,))
    x = np.ones((200, 1))
    assert values(model, x).max() == 4
    dense.set_weights([np.full((1, 1), 3.0)])
    model.layers[1].rate = 0.75
    assert values(model, x).max() == 24
    model.layers[0].rate = 0.75
    assert values(model, x).max() == 48

    model = Subclassed(layers.Dropout(0.5))
    values(model)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_memory_does_not_grow_with_the_samples():
    model, x = classifier(units=100), normal(100, 6)
    peaks = []
    for samples in (2, 30, 300):
        tracemalloc.start()
        mc(model, x, samples, return_samples=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # Keeping the passes would add 11 MB.
    assert peaks[2] < peaks[1] + 500_000


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: X[:0], "at least 1"),
        (lambda: "rows.csv", "must be an array"),
        (lambda: tf.data.Dataset.from_tensors(X).repeat(), "never ends"),
        (lambda: tf.data.Dataset.from_tensors(X).take(0), "is empty"),
        (lambda: X * np.nan, "not finite"),
    ],
)
def test_bad_data_is_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mc(classifier(), make())


def test_nan_that_the_model_hides_gets_a_warning():
    hide = keras.layers.Lambda(keras.ops.nan_to_num)
    model = keras.Sequential([keras.Input((2,)), hide, keras.layers.Dropout(0.5)])
    x = np.float32([[1, np.nan], [1, 2]])
    with pytest.warns(UserWarning, match="contains NaN"):
        kh.uncertainty.mc_predict(model, x, 2, outputs="regression", verbose=0)
