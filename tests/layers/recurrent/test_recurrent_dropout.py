import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_hidden as kh
from keras_hidden._core.model import overrides
from keras_hidden.layers._recurrent._dropout import METHODS, MaskSource
from tests.layers.recurrent.recurrent_reference import (
    Reference,
    assert_close,
    built,
    each_kind,
)
from tests.support import assert_same_arrays, normal

X = normal(6, 4, 3)


@pytest.fixture
def drawn(monkeypatch):
    """The masks that layers draw, by the name of their rate."""
    masks, draw = {}, MaskSource.draw

    def recorded(source, *args):
        mask = draw(source, *args)
        masks[source.name] = np.array(mask)
        return mask

    monkeypatch.setattr(MaskSource, "draw", recorded)
    return masks


def dropping(kind, method, rate=0.5, **options):
    return built(
        kind, X, recurrent_dropout=rate, recurrent_dropout_method=method, **options
    )


@each_kind
@pytest.mark.parametrize(
    ("method", "place", "leading", "kept", "normalization"),
    [
        ("variational", "hidden", "gates", 2, "layer"),
        ("variational_tied", "hidden", None, 2, None),
        ("semeniuta", "candidate", "steps", 2, "batch"),
        ("semeniuta_per_sequence", "candidate", None, 2, None),
        ("rnndrop", "memory", None, 1, "layer"),
        ("rnndrop_scaled", "memory", None, 1, None),
    ],
)
def test_each_method_masks_what_its_paper_does(
    kind, method, place, leading, kept, normalization, drawn
):
    x = normal(12, 5, 3)
    layer = dropping(kind, method, dropout=0.25, normalization=normalization)
    y = layer(x, training=True)
    inputs, mask = drawn["dropout"], drawn["recurrent_dropout"]
    gates = {"LSTM": 4, "GRU": 3}[kind]
    first = {"gates": (gates,), "steps": (5,), None: ()}[leading]
    assert mask.shape == (*first, 12, 4)
    assert inputs.shape == ((gates, 12, 3) if leading == "gates" else (12, 3))
    assert_close(
        [np.unique(mask), np.unique(inputs)],
        [np.array([0, kept]), np.array([0, 4 / 3])],
    )
    assert_close(y, Reference(layer, inputs=inputs, **{place: mask})(x))


@each_kind
@pytest.mark.parametrize("rates", [{}, {"recurrent_dropout": 0.5}], ids=str)
def test_the_default_is_what_keras_computes_from_the_same_masks(kind, rates, drawn):
    layer = built(kind, X, dropout=0.5, **rates)
    y = layer(X, training=True)
    stock = getattr(keras.layers, kind)(4, dropout=0.5, return_sequences=True, **rates)
    stock.build(X.shape)
    stock.set_weights(layer.cell.get_weights())
    own = stock.cell.get_dropout_mask(X[:, 0])
    assert np.shape(own) == drawn["dropout"].shape
    stock.cell.get_dropout_mask = lambda _: drawn["dropout"]
    stock.cell.get_recurrent_dropout_mask = lambda _: drawn.get("recurrent_dropout")
    assert_close(y, stock(X, training=True))


def test_rnndrop_holds_both_states_of_a_dropped_unit_at_zero(drawn):
    layer = dropping("LSTM", "rnndrop", normalization="layer", return_state=True)
    y, _, c = layer(X, training=True)
    for values in (c, *np.swapaxes(y, 0, 1)):
        np.testing.assert_array_equal(values != 0, drawn["recurrent_dropout"] != 0)


@each_kind
@pytest.mark.parametrize(
    ("method", "factor"), [("rnndrop", 1), ("rnndrop_scaled", 0.75)]
)
def test_rnndrop_scales_inference_only_on_request(kind, method, factor):
    layer = dropping(kind, method, 0.25)
    assert_close(layer(X), Reference(layer, memory=factor)(X))


def test_a_dropped_candidate_leaves_the_memory_to_the_forget_gate():
    layer = dropping("LSTM", "semeniuta", 1 - 1e-7, return_state=True)
    h, c = normal(6, 4, seed=1), normal(6, 4, seed=2)
    kernel, recurrent_kernel, bias = layer.cell.get_weights()
    forget = 1 / (1 + np.exp(-(X[:, 0] @ kernel + h @ recurrent_kernel + bias)[:, 4:8]))
    assert_close(layer(X[:, :1], initial_state=[h, c], training=True)[2], forget * c)


def test_output_masks_hold_over_time_and_spare_the_states():
    layer = built("GRU", X, 16, output_dropout=0.5, return_state=True)
    y, h = layer(X, training=True)
    expected, kept = Reference(layer)(X), np.array(y)[:, :1] != 0
    assert_close([y, h], [2 * kept * expected, expected[:, -1]])
    assert len(np.unique(kept, axis=0)) == len(X)


def test_the_directions_of_a_seeded_bidirectional_layer_draw_apart():
    both = keras.layers.Bidirectional(kh.layers.GRU(16, output_dropout=0.5, seed=1))
    assert not np.array_equal(*np.hsplit(np.array(both(X, training=True)) == 0, 2))


def test_forced_dropout_leaves_batch_normalization_in_inference_mode(drawn):
    layer = dropping("LSTM", "semeniuta", normalization="batch")
    before = layer.get_weights()
    with overrides.replaced(layer._state_masks, "_force_dropout", True):
        y = layer(X, training=False)
    terms = ("input", "recurrent", "cell")
    starts = {(term, t): (0, 1) for term in terms for t in range(4)}
    assert_close(y, Reference(layer, starts, candidate=drawn["recurrent_dropout"])(X))
    assert_same_arrays(layer.get_weights(), before)


def test_a_schedule_moves_the_chosen_rate_inside_a_traced_step():
    layer = kh.layers.GRU(8, output_dropout=0.5, recurrent_dropout=0.25, unroll=True)
    model = keras.Sequential([keras.Input((1, 3)), layer])
    model.compile("sgd", lambda _, y: tf.cast(y == 0, "float32") + 0 * y)
    schedule = kh.callbacks.DropoutScheduler(lambda t: 0.8 * t, layers="output_dropout")
    x = normal(200, 1, 3)
    options = {"batch_size": 200, "epochs": 2, "callbacks": [schedule], "verbose": 0}
    shares = model.fit(x, x[:, 0], **options).history["loss"]
    np.testing.assert_allclose(shares, [0, 0.8], atol=0.04)
    assert layer._state_masks.current_rate.numpy() == 0.25
    assert layer.get_config()["output_dropout"] == 0.5


def test_a_method_without_a_rate_is_pointed_out():
    with pytest.warns(UserWarning, match="'rnndrop'.*`recurrent_dropout` is 0"):
        kh.layers.LSTM(4, recurrent_dropout_method="rnndrop")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "normalization", "method"),
    [
        *(("LSTM", None, method) for method in METHODS[::2]),
        ("LSTM", "layer", "variational"),
        ("LSTM", "layer", "rnndrop"),
        ("LSTM", "batch", "semeniuta"),
        ("GRU", "layer", "semeniuta"),
        ("GRU", "batch", "rnndrop"),
    ],
)
def test_2000_steps_stay_finite_though_nothing_is_forgotten(
    kind, normalization, method
):
    x = normal(8, 2000, 3)
    options = {"normalization": normalization, "return_state": True}
    layer = dropping(kind, method, units=16, **options)
    if kind == "LSTM":
        layer.cell.bias.assign(np.repeat([0, 30, 0, 0], 16))

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape:
            outputs = layer(x, training=True)
            loss = tf.reduce_mean(tf.square(outputs[0] - 1))
        return outputs, layer(x), tape.gradient(loss, layer.trainable_weights)

    assert all(np.isfinite(value).all() for value in keras.tree.flatten(step()))
