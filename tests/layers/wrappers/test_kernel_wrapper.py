"""What all kernel wrappers share: nesting, Keras's wrappers, state and refusals."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from keras_hidden.layers import DropConnect, SpectralNormalization, WeightNormalization
from tests.layers.wrappers.wrapped import assert_close, lengths, spectral_norm
from tests.support import KERAS_VERSION, assert_same_arrays, normal


def nested(layer, **options):
    return SpectralNormalization(WeightNormalization(layer), **options)


def test_nested_wrappers_act_from_the_inside_out():
    layer = nested(layers.Dense(3, use_bias=False), power_iterations=30)
    layer.build((None, 4))
    layer.layer.gains[0].assign([1.0, 2.0, 5.0])
    v = layer.layer.layer.kernel.numpy()
    w = [1, 2, 5] * v / lengths(v)
    assert_close(layer(np.eye(4)), w / spectral_norm(w))
    assert_close(layer.fold().kernel, w / spectral_norm(w))


def test_an_outer_gain_starts_from_the_inner_wrappers_kernel():
    dense = layers.Dense(3, use_bias=False)
    y = WeightNormalization(SpectralNormalization(dense))(np.eye(4))
    assert_close(y, dense.kernel.numpy() / spectral_norm(dense.kernel.numpy()))


def test_the_given_layer_is_used_and_its_fold_is_separate():
    dense = layers.Dense(3)
    layer = WeightNormalization(dense, name="head")
    with pytest.raises(ValueError, match="build it first"):
        layer.fold()
    layer.build((None, 4))
    folded = layer.fold()
    assert layer.layer is dense
    assert folded.name == "head"
    assert not set(map(id, folded.weights)) & set(map(id, layer.weights))


@pytest.mark.parametrize("steps", [2, None])
def test_inside_time_distributed_it_trains_and_equals_its_fold(steps):
    if steps is None and KERAS_VERSION < (3, 16):
        pytest.skip("Keras 3.15 cannot train any layer so")
    inner = DropConnect(nested(layers.Dense(3)), 0.1)
    model = keras.Sequential([keras.Input((steps, 4)), layers.TimeDistributed(inner)])
    model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=False)
    x, before = normal(4, 2, 4), [v.numpy() for v in model.variables]
    data = tf.data.Dataset.from_generator(
        lambda: [(x, x[..., :3])] * 2,
        output_signature=tuple(tf.TensorSpec((None, steps, n)) for n in (4, 3)),
    )
    model.fit(data, steps_per_epoch=2, shuffle=False, verbose=0)
    for variable, old in zip(model.variables, before, strict=True):
        assert not variable.ndim or (variable.numpy() != old).any(), variable.path
    assert_close(model(x), inner.fold()(x))


@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_inside_bidirectional_it_equals_its_folds_and_reloads(tmp_path):
    def model_of(both):
        inputs = keras.Input((4, 2))
        return keras.Model(inputs, both(layers.Masking()(inputs)))

    options = {"return_sequences": True, "return_state": True}
    both = layers.Bidirectional(nested(layers.GRU(3, **options)))
    model = model_of(both)
    plain = model_of(layers.Bidirectional(layers.GRU(3, **options)))
    folds = [both.forward_layer.fold(), both.backward_layer.fold()]
    plain.set_weights([w for fold in folds for w in fold.get_weights()])
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")

    x = normal(2, 4, 2)
    x[0, 2:] = 0
    for outputs in (model(x), reloaded(x)):
        for actual, expected in zip(outputs, plain(x), strict=True):
            assert_close(actual, expected)


def test_initial_states_and_stacked_cells():
    cells = [layers.SimpleRNNCell(3), layers.SimpleRNNCell(2)]
    layer = WeightNormalization(layers.RNN(cells))
    x, states = normal(2, 3, 4), [normal(2, 3), normal(2, 2)]
    inputs = [keras.Input(t.shape[1:]) for t in (x, *states)]
    model = keras.Model(inputs, layer(inputs[0], initial_state=inputs[1:]))
    assert len(layer.gains) == 4
    layer.gains[-1].assign([2.0, 3.0])
    assert_close(model([x, *states]), layer.fold()(x, initial_state=states))


def test_a_stateful_layer_carries_and_resets_its_state():
    x, layer = normal(2, 4, 3), nested(layers.LSTM(2, stateful=True))
    whole = layer(x)
    layer.reset_state()
    layer(x[:, :2])
    assert_close(layer(x[:, 2:]), whole)


def test_the_layers_own_dropout_draws_anew_and_only_in_training():
    x, layer = normal(2, 2, 8), WeightNormalization(layers.SimpleRNN(4, dropout=0.5))
    assert not np.allclose(layer(x, training=True), layer(x, training=True))
    np.testing.assert_array_equal(layer(x), layer(x))


def test_an_embedding_keeps_its_mask_and_large_ids_under_float16():
    table = layers.Embedding(5000, 2, mask_zero=True, dtype="mixed_float16")
    ids = np.array([[4097, 4099, 0]], "float32")
    y = WeightNormalization(table)(ids)
    np.testing.assert_array_equal(y._keras_mask, [[True, True, False]])
    assert_close(y, table.embeddings.numpy()[ids.astype(int)], 1e-4)


def test_penalties_count_once_and_a_stateless_call_changes_nothing():
    l2 = keras.regularizers.L2(1.0)
    dense = layers.Dense(3, kernel_regularizer=l2, activity_regularizer=l2)
    x, layer = normal(2, 4), nested(dense)
    y = layer(x)
    expected = [np.sum(np.square(y)) / 2, np.sum(dense.kernel.numpy() ** 2)]
    assert_close(layer.losses, expected)

    before = layer.get_weights()
    trainable = layer.trainable_weights
    start = [np.array([1.0, 0.0, 0.0])]
    y, (u,), losses = layer.stateless_call(
        trainable, start, x, training=True, return_losses=True
    )
    assert_close(losses, [np.sum(np.square(y)) / 2, expected[1]])
    product = before[-2].T @ before[-2] @ start[0]
    assert_close(u, product / np.linalg.norm(product))
    assert_same_arrays(layer.get_weights(), before)


@pytest.mark.parametrize("first_call", ["symbolic", "traced"])
def test_state_starts_from_the_kernel_in_a_model_that_builds_late(first_call):
    class Late(keras.Layer):
        def __init__(self):
            super().__init__()
            self.inner = WeightNormalization(layers.Dense(3))

        def call(self, x):
            return self.inner(x)

    late = Late()
    if first_call == "symbolic":
        late(keras.Input((4,)))
        layer = late.inner
    else:
        layer = late.inner
        tf.function(layer, autograph=False)(tf.ones((2, 4)))
    assert_close(layer.gains[0], lengths(layer.layer.kernel.numpy())[0])


def test_dtype_and_trainable_are_shared_with_the_layer():
    frozen = nested(layers.Dense(2, trainable=False, dtype="float64"))
    assert frozen(normal(2, 3)).dtype == "float64"
    assert not frozen.trainable_weights
    frozen.trainable = True
    assert len(frozen.trainable_weights) == 3
    with pytest.raises(ValueError, match=r"float64 weights.*dtype='float32'"):
        WeightNormalization(frozen, dtype="float32")
    mixed = nested(layers.SimpleRNN(2), dtype="mixed_float16")
    assert mixed(normal(2, 1, 3)).dtype == "float16"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.MultiHeadAttention(1, 2), "layer=MultiHeadAttention"),
        (lambda: layers.LSTMCell(2), r"WeightNormalization\(RNN\(cell\)\)"),
        (lambda: layers.Bidirectional(layers.GRU(2)), r"Bidirectional\(WeightNorm"),
        (lambda: keras.Sequential([layers.Dense(2)]), "one by one"),
        (lambda: layers.Dense, "an instance"),
    ],
)
def test_other_layers_are_refused_with_a_fix(make, message):
    with pytest.raises(TypeError, match=message):
        WeightNormalization(make())


def test_a_rematerialized_layer_is_refused():
    with keras.RematScope(), pytest.raises(ValueError, match="RematScope"):
        WeightNormalization(layers.Dense(2))


@pytest.mark.parametrize(
    "change", [lambda dense: dense.enable_lora(1), lambda dense: dense.quantize("int8")]
)
def test_lora_and_quantization_are_refused_also_after_building(change):
    layer = WeightNormalization(layers.Dense(2))
    layer.build((None, 3))
    change(layer.layer)
    with pytest.raises(ValueError, match="quantized or under LoRA"):
        layer(normal(2, 3))
