import functools

import keras
import numpy as np

from keras_hidden.layers import GRU, LSTM, GRUCell, LSTMCell, WordDropout
from tests.contract.kinds import LayerCase
from tests.layers.recurrent.recurrent_reference import Reference


def matches_with_the_dropped_units_held_at_zero(layer, x, y):
    kept = y[:, 0] != 0
    assert 0.5 < kept.mean() < 0.95
    np.testing.assert_allclose(y, Reference(layer, memory=kept)(x), atol=1e-4)


def matches(layer, x, y):
    np.testing.assert_allclose(y, Reference(layer)(x), atol=1e-4)


def in_rnn(kind, units, **fixed):
    def make(seed=None, **common):
        cell = kind(units, seed=seed, **fixed, **common)
        rnn = keras.layers.RNN(cell, return_sequences=True, **common)
        rnn.supports_masking = True
        return rnn

    return make


def of_cell(reference):
    return lambda rnn, x, y: reference(rnn.cell, x, y)


def word_dropout(dtype=None, **options):
    embedding = keras.layers.Embedding(20, 3, dtype=dtype)
    return WordDropout(embedding, 0.25, dtype=dtype, **options)


def word_ids(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 20, shape, dtype="int32")


def words_are_dropped_or_rescaled(layer, x, y):
    kept = y.any(-1, keepdims=True)
    assert 0.6 < kept.mean() < 0.9
    table = layer.layer.embeddings.numpy()
    np.testing.assert_allclose(y, table[x] * kept / 0.75, rtol=1e-6)


CASES = [
    LayerCase(
        export="layers.LSTM",
        make=functools.partial(
            LSTM,
            8,
            normalization="layer",
            recurrent_dropout=0.25,
            recurrent_dropout_method="rnndrop",
            return_sequences=True,
        ),
        shape=(5, 3),
        reference=matches_with_the_dropped_units_held_at_zero,
        random=True,
        free_axes=(0,),
        masks=True,
        refusals=[
            (lambda: LSTM(4, normalization="Layer"), "Did you mean 'layer'"),
            (lambda: LSTM(1, normalization="layer"), "units=1.*constant"),
            (lambda: LSTM(4, recurrent_dropout=1.0), "recurrent_dropout=1.0"),
            (lambda: LSTM(4, recurrent_dropout_method="moon"), "'rnndrop'.*'moon'"),
            (lambda: LSTM(4, dropout=0.1, use_cudnn=True), "use_cudnn=True"),
            (lambda: LSTM(4, initial_state_noise=0.1), "unless.*'batch'"),
            (lambda: LSTM(4).build((2, 3)), r"sequences.shape=\(2, 3\)"),
            (
                lambda: LSTM(4, dropout=0.1)(np.ones((2, 3, 4)), np.ones((2, 4))),
                "`initial_state` must be 2 tensors",
            ),
        ],
    ),
    LayerCase(
        export="layers.GRU",
        make=functools.partial(GRU, 4, normalization="batch", return_sequences=True),
        shape=(5, 3),
        reference=matches,
        free_axes=(0,),
        masks=True,
        refusals=[
            (lambda: GRU(0), "units=0"),
            (lambda: GRU(4, epsilon=0), "epsilon=0"),
            (lambda: GRU(4, momentum=1.5), "momentum=1.5"),
            (lambda: GRU(4, output_dropout=-0.1), "output_dropout=-0.1"),
            (lambda: GRU(4, normalization="batch", statistics_steps=0), "steps=0"),
        ],
    ),
    LayerCase(
        export="layers.LSTMCell",
        make=in_rnn(
            LSTMCell,
            8,
            normalization="layer",
            recurrent_dropout=0.25,
            recurrent_dropout_method="rnndrop",
        ),
        shape=(5, 3),
        reference=of_cell(matches_with_the_dropped_units_held_at_zero),
        random=True,
        masks=True,
        refusals=[
            (lambda: LSTMCell(4, dropout=1.0), "dropout=1.0"),
            (lambda: LSTMCell(4).build((2, 5, 3)), r"\(2, 5, 3\).*RNN"),
            (lambda: LSTMCell(4)(np.ones((2, 3)), np.ones((2, 4))), "`states` must"),
            (lambda: LSTMCell.from_layer(LSTM(4)), "a built LSTM"),
        ],
    ),
    LayerCase(
        export="layers.GRUCell",
        make=in_rnn(GRUCell, 4, normalization="batch"),
        shape=(5, 3),
        reference=of_cell(matches),
        masks=True,
        refusals=[
            (lambda: GRUCell(0), "units=0"),
            (lambda: GRUCell(4, statistics_steps=9), "unless.*'batch'"),
        ],
    ),
    LayerCase(
        export="layers.WordDropout",
        make=word_dropout,
        shape=(16,),
        data=word_ids,
        reference=words_are_dropped_or_rescaled,
        random=True,
        free_axes=(0,),
        refusals=[
            (lambda: WordDropout(keras.layers.Dense(2), 0.1), "an Embedding layer"),
            (lambda: WordDropout(keras.layers.Embedding(4, 2), 1), "rate=1"),
        ],
    ),
]
