"""The values that `reinitialize` draws, and what it leaves alone."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_hidden as kh
from tests.support import assert_same_arrays, normal


def redrawn(shape, *stack, **options):
    """Reinitializes layers whose weights were all 7, and gives the report."""
    model = keras.Sequential([keras.Input(shape), *stack])
    model.set_weights([np.full_like(w, 7) for w in model.get_weights()])
    return kh.prefit.reinitialize(model, verbose=0, **options)


def is_untouched(layer):
    return all((weight == 7).all() for weight in layer.get_weights())


def assert_orthogonal_gates(kernel, gates):
    for block in np.hsplit(kernel.reshape(-1, kernel.shape[-1]), gates):
        np.testing.assert_allclose(block.T @ block, np.eye(block.shape[1]), atol=1e-5)


@pytest.mark.parametrize(
    ("activation", "bound"), [("tanh", 0.12247), ("sigmoid", 0.4899)]
)
def test_xavier_has_the_papers_bound_and_the_bias_its_initializer(activation, bound):
    small = keras.initializers.Constant(0.01)
    layer = layers.Conv1D(60, 5, activation=activation, bias_initializer=small)
    redrawn((5, 20), layer)
    kernel, bias = layer.get_weights()
    np.testing.assert_allclose([-kernel.min(), kernel.max()], bound, rtol=0.01)
    np.testing.assert_allclose(bias, 0.01)


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Dense(64),
        lambda: layers.EinsumDense("abcd,def->abcef", (None, None, 8, 8)),
        lambda: layers.Conv2D(64, 3, groups=4),
        lambda: layers.DepthwiseConv2D(3, depth_multiplier=4),
        lambda: layers.SeparableConv2D(64, 3, depth_multiplier=4),
        lambda: layers.Conv2DTranspose(8, 4, strides=2),
    ],
    ids=["dense", "einsum", "grouped", "depthwise", "separable", "transposed"],
)
def test_he_doubles_the_variance_in_every_kind_of_layer(make):
    layer = make()
    redrawn((8, 8, 64), layer, layers.ReLU())
    inner = np.array(layer(normal(8, 8, 8, 64)))[:, 2:-2, 2:-2]
    np.testing.assert_allclose(inner.var(), 2, rtol=0.12)


@pytest.mark.parametrize(
    ("make", "bias"),
    [
        (lambda: layers.LSTM(3), [0, 1, 0, 0]),
        (lambda: layers.LSTM(3, unit_forget_bias=False), [0, 0, 0, 0]),
        (lambda: layers.RNN(layers.GRUCell(3)), [0, 0, 0]),
        (lambda: kh.layers.LSTM(3, normalization="layer"), [0, 1, 0, 0]),
        (lambda: kh.layers.GRU(3, normalization="batch"), [0, 0, 0]),
    ],
)
def test_gated_layers_get_saxe_per_gate_and_keep_their_forget_bias(make, bias):
    layer = make()
    (row,) = redrawn((2, 5), layer)
    assert row.scheme == "Saxe"
    kernel, recurrent_kernel, actual = layer.cell.get_weights()
    assert_orthogonal_gates(kernel, len(bias))
    assert_orthogonal_gates(recurrent_kernel, len(bias))
    assert (actual == np.repeat(bias, 3)).all()


def test_both_directions_stacked_cells_and_convolutional_gates_are_set():
    conv = layers.ConvLSTM1D(2, 3, return_sequences=True)
    both = layers.Bidirectional(layers.GRU(3, return_sequences=True))
    stacked = layers.RNN([layers.LSTMCell(3), layers.SimpleRNNCell(3)])
    report = redrawn((2, 4, 2), conv, layers.Reshape((2, 4)), both, stacked)
    assert [row.scheme for row in report] == [*["Saxe"] * 3, "Saxe, Xavier + Saxe"]
    forward, backward = both.get_weights()[1::3]
    assert not np.allclose(forward, backward)
    kernels = [conv.get_weights()[1], forward, backward, *stacked.get_weights()[1::3]]
    for kernel, gates in zip(kernels, [4, 3, 3, 4, 1], strict=True):
        assert_orthogonal_gates(kernel, gates)


def test_relu_rnn_gets_both_kernels_of_the_np_rnn():
    layer = layers.SimpleRNN(10, activation="relu")
    redrawn((2, 2000), layer)
    kernel, recurrent_kernel, _ = layer.get_weights()
    alpha = np.sqrt(2) * np.exp(1.2 / 7.6)
    np.testing.assert_allclose(kernel.std(), alpha / np.sqrt(10), rtol=0.02)
    values = np.linalg.eigvals(recurrent_kernel)
    assert values.min() > 0
    np.testing.assert_allclose(values.max(), 1, rtol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Dense(4, "relu"),
        lambda: layers.SeparableConv1D(4, 2),
        lambda: layers.LSTM(4),
    ],
)
def test_weight_normalized_layer_computes_with_the_drawn_kernels(make):
    plain, wrapper = make(), kh.layers.WeightNormalization(make())
    for layer in (plain, wrapper):
        redrawn((3, 5), layer, seed=0)
    x = normal(2, 3, 5)
    np.testing.assert_allclose(wrapper(x), plain(x), atol=1e-5)


def test_skipped_layers_are_reported_and_untouched():
    skipped = {
        "without a scheme (Embedding)": layers.Embedding(4, 4),
        "frozen": layers.LSTM(4, return_sequences=True, trainable=False),
        "spectral-normalized": kh.layers.SpectralNormalization(layers.Dense(4)),
        "zero by Fixup": layers.Dense(
            4, kernel_initializer=kh.initializers.Fixup(zero=True)
        ),
    }
    norm = layers.BatchNormalization()
    report = redrawn((3,), *skipped.values(), norm, layers.Dense(2))
    assert [row.skipped for row in report] == [*skipped, None]
    assert all(map(is_untouched, [*skipped.values(), norm]))


def test_fixup_block_keeps_its_scales():
    block = kh.layers.FixupBlock(200, 16)
    report = redrawn((50,), block)
    assert [row.scheme for row in report] == ["Fixup", "Fixup", None]
    stds = [layer.kernel.numpy().std() for layer in (block.branch[0], block.shortcut)]
    np.testing.assert_allclose(stds, [0.1 * 0.25, 0.1], rtol=0.03)


def test_only_the_selected_layers_change():
    old, new = layers.Dense(3), layers.Dense(3, name="new")
    (row,) = redrawn((3,), old, new, layers.ReLU(), layers="new")
    assert row.scheme == "He"
    assert is_untouched(old)
    with pytest.raises(ValueError, match="no layer to initialize"):
        redrawn((3,), layers.Dense(3), layers.ReLU(), layers=layers.ReLU)


def test_layers_and_unseeded_calls_share_no_draws():
    stack = [layers.Dense(3), layers.Dense(3)]
    kernels = set()
    for _ in range(2):
        redrawn((3,), *stack)
        kernels.update(layer.kernel.numpy().tobytes() for layer in stack)
    assert len(kernels) == 4


def test_failure_at_a_later_layer_changes_nothing():
    def fails(shape, dtype=None):
        raise RuntimeError("no bias")

    model = keras.Sequential([keras.Input((3,)), layers.Dense(3), layers.Dense(3)])
    model.layers[-1].bias_initializer = fails
    before = model.get_weights()
    with pytest.raises(RuntimeError, match="no bias"):
        kh.prefit.reinitialize(model, verbose=0)
    assert_same_arrays(model.get_weights(), before)


def test_replicas_get_equal_weights(strategy):
    with strategy.scope():
        layer = layers.Dense(3)
        redrawn((3,), layer)
    first, second = strategy.experimental_local_results(layer.kernel.value)
    np.testing.assert_array_equal(first, second)
    assert not is_untouched(layer)
