import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import keras_hidden as kh
from tests.layers.recurrent.recurrent_reference import (
    MASK,
    Reference,
    assert_close,
    built,
    each_kind,
    randomize,
)
from tests.support import assert_same_arrays, normal

X = normal(5, 4, 3)
RNNDROP = {"recurrent_dropout": 0.5, "recurrent_dropout_method": "rnndrop"}


def cell_of(layer):
    return getattr(kh.layers, f"{type(layer).__name__}Cell").from_layer(layer)


def stepped(cell, x, mask=None, states=None, **options):
    states, outputs = states or cell.get_initial_state(x.shape[0]), []
    for t in range(x.shape[1]):
        if mask is not None:
            options["mask"] = mask[:, t]
        output, states = cell(x[:, t], states, **options)
        outputs.append(output)
    return ops.stack(outputs, axis=1)


@each_kind
@pytest.mark.parametrize("normalization", [None, "layer", "batch"])
def test_steps_equal_the_formula_in_training_and_at_inference(kind, normalization):
    layer = built(kind, X, normalization=normalization)
    cell, reference = cell_of(layer), Reference(layer)
    assert_close(stepped(cell, X, training=True), reference(X))

    # The moving statistics are now those of that one batch.
    x = normal(*X.shape, seed=1)
    expected = Reference(layer, reference.moments)(x)
    layer(X, training=True)
    rnn = layers.RNN(cell, return_sequences=True)
    for y in (stepped(cell, x), stepped(cell_of(layer), x), stepped(layer.cell, x)):
        assert_close(y, expected, 1e-3)
    assert_close(rnn(x), expected, 1e-3)


@each_kind
@pytest.mark.parametrize(
    "method",
    ["variational", "variational_tied", "rnndrop_scaled", "semeniuta_per_sequence"],
)
def test_steps_hold_the_masks_that_the_layer_draws_for_a_sequence(kind, method):
    rates = {"dropout": 0.3, "recurrent_dropout": 0.3, "output_dropout": 0.3}
    layer = built(kind, X, recurrent_dropout_method=method, seed=1, **rates)
    cell = cell_of(layer)
    rnn = layers.RNN(cell_of(layer), return_sequences=True)
    for training in (True, True, False):
        expected = layer(X, training=training)
        assert_close(stepped(cell, X, training=training), expected)
        assert_close(rnn(X, training=training), expected)


def test_semeniuta_masks_differ_by_step():
    options = {"recurrent_dropout": 0.5, "recurrent_dropout_method": "semeniuta"}
    cell = kh.layers.GRUCell(32, dropout=0.1, **options)
    y = np.array(stepped(cell, np.ones((2, 2, 9), "float32"), training=True))
    assert 0 < (y[:, 1] == 0).sum() < (y[:, 0] == 0).sum()


def test_a_compiled_loop_holds_its_masks_after_a_reset_and_warns_without():
    cell = cell_of(built("LSTM", X, 16, **RNNDROP))

    def decode(resets):
        if resets:
            cell.reset_dropout_mask()
        return tf.scan(
            lambda states, x: cell(x, states, training=True)[1],
            tf.transpose(X, (1, 0, 2)),
            cell.get_initial_state(len(X)),
        )[0]

    decode = tf.function(decode, autograph=False)
    with pytest.warns(UserWarning, match="reset_dropout_mask"):
        decode(False)
    first, second = (np.array(decode(True)) == 0 for _ in range(2))
    assert first.any() and (first == first[0]).all() and (first != second).any()


def test_a_subclass_sees_each_step_and_holds_its_masks():
    class Doubling(kh.layers.LSTMCell):
        def call(self, inputs, states, training=False):
            assert len(inputs.shape) == 2
            return super().call(2 * inputs, states, training)

    rnn = layers.RNN(Doubling(16, **RNNDROP), return_sequences=True)
    run = tf.function(lambda: rnn(X, training=True), autograph=False)
    rnn.build(X.shape)
    first, second = (np.array(run()) == 0 for _ in range(2))
    assert first.any() and (first == first[:, :1]).all() and (first != second).any()


@each_kind
def test_padding_enters_no_statistic_of_a_step(kind):
    mask = np.arange(4) < np.array([[4], [2], [3], [4], [0]])
    layer = built(kind, X, normalization="batch", zero_output_for_mask=True)
    cell, x = cell_of(layer), np.where(mask[..., None], X, 900)
    assert_close(
        stepped(cell, x, mask, training=True), layer(X, mask=mask, training=True)
    )
    assert_close(cell.get_weights(), layer.get_weights())
    # At inference the padding may lie anywhere, since each example has its own step.
    assert_close(stepped(cell, X, MASK), layer(X, mask=MASK))


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize(("backwards", "sequences"), [(False, False), (True, True)])
def test_stacked_cells_equal_stacked_layers_under_a_mask(backwards, sequences):
    stack = [
        built("LSTM", X, 3, normalization="batch"),
        randomize(layers.SimpleRNN(3, return_sequences=True)),
        built("GRU", X, 3, normalization="batch"),
    ]
    stack[1].build(X.shape)
    cells = [cell_of(stack[0]), stack[1].cell, cell_of(stack[2])]
    rnn = layers.RNN(cells, sequences, return_state=True, go_backwards=backwards)
    run = tf.function(lambda x: rnn(x, mask=MASK, training=True), autograph=False)
    rnn.build(X.shape)
    y, *states = run.get_concrete_function(tf.TensorSpec((5, None, 3)))(tf.constant(X))

    expected, mask = (X[:, ::-1], MASK[:, ::-1]) if backwards else (X, MASK)
    for layer in stack:
        expected = layer(expected, mask=mask, training=True)
    assert_close(y, expected if sequences else expected[:, -1], 1e-3)
    assert_close(states[0][-1][:, 0], MASK.sum(1))
    for index in (0, 2):
        assert_close(cells[index].get_weights(), stack[index].get_weights(), 1e-3)


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_a_stateful_cell_counts_its_steps_across_calls(policy):
    x = normal(2, 300, 1)
    layer = built("GRU", x, 2, normalization="batch", dtype=policy)
    for term in ("input_gates", "input_candidate"):
        norm = getattr(layer, f"{term}_norm")
        norm.moving_count.assign(np.ones((300, 1)))
        norm.moving_mean.assign(normal(*norm.moving_mean.shape, scale=20))
    rnn = layers.RNN(cell_of(layer), True, stateful=True, dtype=policy)
    run = tf.function(rnn, autograph=False)
    rnn.build((2, None, 1))
    chunks = [run(chunk) for chunk in np.split(x, 4, axis=1)]
    expected = ops.cast(tf.function(layer, autograph=False)(x), "float32")
    assert_close(ops.cast(ops.concatenate(chunks, axis=1), "float32"), expected, 0.05)


def test_both_directions_draw_their_own_masks():
    cell = kh.layers.LSTMCell(16, seed=1, **RNNDROP)
    both = layers.Bidirectional(layers.RNN(cell), merge_mode=None)
    forward, backward = (np.array(y) == 0 for y in both(X, training=True))
    assert forward.any() and backward.any() and (forward != backward).any()


class Decoder(keras.Model):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def call(self, x):
        return stepped(
            self.cell, x, states=self.cell.get_initial_state(ops.shape(x)[0])
        )


@pytest.mark.parametrize("form", ["stack", "decoder"])
def test_mc_predict_samples_a_mask_per_sequence(form):
    cell = kh.layers.LSTMCell(8, normalization="layer", **RNNDROP)
    if form == "stack":
        rnn = layers.RNN([layers.GRUCell(2), cell], return_sequences=True)
        model = keras.Sequential([keras.Input(X.shape[1:]), rnn])
    else:
        model = Decoder(cell)
    before = model(X), model.get_weights()
    options = {"outputs": "regression", "return_samples": True, "verbose": 0}
    result = kh.uncertainty.mc_predict(model, X, 6, 0, **options)
    dropped = result.samples == 0
    assert 0.35 < dropped.mean() < 0.65
    assert (dropped == dropped[:, :, :1]).all() and result.variance.mean() > 0
    assert_same_arrays([model(X), *model.get_weights()], [before[0], *before[1]])


def test_prefit_estimates_the_statistics_of_stacked_cells():
    cell = kh.layers.LSTMCell(2, normalization="batch")
    model = keras.Sequential(
        [keras.Input((4, 3)), layers.RNN([cell, layers.GRUCell(2)])]
    )
    kh.prefit.batch_statistics(model, X, verbose=0)
    expected = (X @ cell.kernel.numpy()).mean(0)
    assert_close(cell.input_norm.moving_mean[:4], expected)


def test_a_cell_takes_the_weights_of_keras_own_layer():
    layer = layers.GRU(4, "relu", dropout=0.5, reset_after=False, return_sequences=True)
    expected = layer(X)
    cell = kh.layers.GRUCell.from_layer(layer)
    assert_close(stepped(cell, X), expected)
    assert cell.dropout == 0.5
    assert not keras.tree.is_nested(cell(X[:, 0], expected[:, 0])[1])


def test_the_cell_of_a_layer_refuses_what_it_would_get_wrong():
    layer = built("LSTM", X, normalization="batch")
    with pytest.raises(ValueError, match="counts the steps"):
        layer.cell(X[:, 0], layer.get_initial_state(5))
    with pytest.raises(ValueError, match="from_layer"):
        stepped(layer.cell, X, training=True)
