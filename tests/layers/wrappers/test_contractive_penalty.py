import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from keras_hidden.layers import ContractivePenalty
from tests.support import normal


def penalty(layer, x):
    layer(x, training=True)
    return float(sum(layer.losses))


def jacobian_norm(encoder, x):
    """The batch mean, by TensorFlow's own Jacobian."""
    x = tf.constant(x)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        h = tf.reshape(encoder(x), (len(x), -1))
    jacobian = tape.batch_jacobian(h, x, experimental_use_pfor=False)
    return np.sum(np.square(jacobian)) / len(x)


def chain(*stages):
    return keras.Sequential(list(stages))


class Lazy(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = layers.Dense(3, "tanh")

    def call(self, x):
        return self.dense(x) ** 2


ENCODERS = {
    "dense": lambda: layers.Dense(3, "gelu"),
    "softmax": lambda: layers.Dense(3, "softmax"),
    "convolution": lambda: chain(
        layers.Conv1D(2, 2, activation="tanh"), layers.MaxPooling1D()
    ),
    "lstm": lambda: layers.LSTM(2),
    "subclassed": Lazy,
    "normalized": lambda: chain(
        layers.Dense(2), layers.BatchNormalization(), layers.Dropout(0.5)
    ),
}


@pytest.mark.parametrize("general", [False, True])
@pytest.mark.parametrize(("activation", "share"), [(None, 1), ("sigmoid", 1 / 16)])
def test_worked_examples(activation, share, general):
    dense = layers.Dense(3, activation)
    layer = ContractivePenalty(chain(dense) if general else dense, 0.1)
    actual = penalty(layer, np.zeros((2, 4), "float32"))
    assert actual == pytest.approx(0.1 * share * np.sum(dense.kernel.numpy() ** 2))


@pytest.mark.parametrize("name", ENCODERS)
def test_exact_penalty_is_the_norm_of_the_jacobian_at_inference(name):
    encoder, x = ENCODERS[name](), normal(3, 3, 2)
    actual = penalty(ContractivePenalty(encoder, 1.0), x)
    assert actual == pytest.approx(jacobian_norm(encoder, x), rel=1e-4)


def test_estimate_is_unbiased_fresh_and_repeatable():
    encoder = chain(layers.Dense(4, "tanh"), layers.Dense(6))
    x = np.repeat(normal(1, 3), 10_000, axis=0)
    first, same, other = (
        ContractivePenalty(encoder, 1.0, samples=2, seed=seed) for seed in (1, 1, 2)
    )
    values = [penalty(layer, x) for layer in (first, same, first, other)]
    assert values[0] == values[1]
    assert len(set(values)) == 3
    assert np.mean(values) == pytest.approx(jacobian_norm(encoder, x[:1]), rel=0.02)


@pytest.mark.parametrize("general", [False, True], ids=["closed", "general"])
def test_compiled_fit_descends_the_second_derivative(general):
    dense, x = layers.Dense(2, "sigmoid", use_bias=False), normal(5, 3)
    layer = ContractivePenalty(chain(dense) if general else dense, 1.0)
    model = chain(keras.Input((3,)), layer)
    start = dense.kernel.numpy().astype("float64")

    def formula(kernel):
        h = 1 / (1 + np.exp(-x @ kernel))
        return np.mean((h * (1 - h)) ** 2 @ (kernel**2).sum(0))

    nudges = 1e-5 * np.eye(6).reshape(6, 3, 2)
    slopes = [(formula(start + d) - formula(start - d)) / 2e-5 for d in nudges]
    model.compile(keras.optimizers.SGD(1.0), jit_compile=True)
    model.fit(x, verbose=0)

    np.testing.assert_allclose(
        (start - dense.kernel.numpy()).ravel(), slopes, atol=1e-5
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Gradients do not exist")
@pytest.mark.parametrize("xla", [False, True], ids=["graph", "xla"])
@pytest.mark.parametrize("name", ENCODERS)
def test_any_encoder_contracts_in_fit_at_unknown_lengths(name, xla):
    encoder, x = ENCODERS[name](), normal(4, 3, 2)
    model = chain(keras.Input((None, 2)), ContractivePenalty(encoder, 1.0))
    before = jacobian_norm(encoder, x)
    data = tf.data.Dataset.from_tensors(x).map(
        lambda x: tf.compat.v1.placeholder_with_default(x, (None, None, 2))
    )
    model.compile(keras.optimizers.SGD(0.02), jit_compile=xla)
    model.fit(data.repeat(10), shuffle=False, verbose=0)
    assert model.jit_compile is xla
    assert jacobian_norm(encoder, x) < before


def test_second_pass_leaves_no_trace():
    inner = layers.BatchNormalization(momentum=0.5, activity_regularizer="l2")
    later = layers.BatchNormalization(momentum=0.5, center=False)
    x = keras.Input((2,))
    shifted = keras.ops.add(ContractivePenalty(inner)(x), 8)
    model = keras.Model(x, later(shifted))

    model(np.full((3, 2), 4.0), training=True)

    assert len(model.losses) == 2
    np.testing.assert_allclose(inner.moving_mean, [2, 2])
    np.testing.assert_allclose(later.moving_mean, [4, 4], atol=1e-3)


def test_inference_adds_no_penalty():
    layer = ContractivePenalty(layers.Dense(2))
    layer(normal(2, 3))
    assert not layer.losses


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Dense(2, "tanh"),
        lambda: layers.GRU(2),
        lambda: chain(layers.Dense(2, "tanh")),
        lambda: chain(layers.Dense(2, "tanh"), layers.GlobalAveragePooling1D()),
    ],
    ids=["dense", "gru", "steps", "pooled"],
)
def test_padding_adds_nothing(make):
    layer, x = ContractivePenalty(make()), normal(2, 2, 3)
    padded = layers.Masking()(np.pad(x, [(0, 0), (0, 2), (0, 0)]))
    assert penalty(layer, padded) == pytest.approx(penalty(layer, x), rel=1e-5)
    y = layer(padded)
    assert (getattr(y, "_keras_mask", None) is not None) == (y.ndim == 3)


def test_all_float_inputs_and_outputs_count():
    a, b, ids = keras.Input((2,)), keras.Input((2,)), keras.Input((), dtype="int32")
    encoder = keras.Model([a, b, ids], [2 * a + layers.Embedding(3, 2)(ids), 3 * b])
    x = [normal(2, 2), normal(2, 2), np.array([0, 2], "int32")]
    assert penalty(ContractivePenalty(encoder, 1.0), x) == 2 * 4 + 2 * 9


@pytest.mark.parametrize("samples", [None, 1])
def test_squares_do_not_overflow_in_float16(samples):
    large = keras.initializers.Constant(1000.0)
    dense = layers.Dense(1, kernel_initializer=large, dtype="mixed_float16")
    layer = ContractivePenalty(dense, 1.0, samples=samples, dtype="mixed_float16")
    assert penalty(layer, normal(2, 3)) == 3e6


def test_an_embedding_at_the_start_of_an_encoder_is_refused():
    with pytest.raises(ValueError, match="follow the embedding"):
        ContractivePenalty(chain(layers.Embedding(3, 2), layers.Dense(2)))


def test_a_wide_exact_penalty_points_to_the_estimate():
    with pytest.warns(UserWarning, match="1,500 copies.*samples=1"):
        penalty(ContractivePenalty(layers.ReLU()), normal(1, 1500))
