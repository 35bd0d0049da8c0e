"""`with_scheduled_dropout`, which `retrofit.replace_dropout` uses."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_hidden as kh
from keras_hidden._core.model import walk
from keras_hidden._core.model.layer_kinds import DropRate
from keras_hidden.layers import with_scheduled_dropout
from tests.support import normal

RATES = {"dropout": 0.5, "recurrent_dropout": 0.25}
X = normal(4, 3, 5)


def halved(x):
    return x / 2


def built(layer, shape=X.shape):
    layer.build(shape)
    return layer


def rates_of(layer):
    return {x.name: x for x in walk.all_layers(layer) if isinstance(x, DropRate)}


@pytest.mark.parametrize(
    "make, shape",
    [
        (lambda **options: layers.LSTM(2, **options), X.shape),
        (lambda **options: layers.GRU(2, halved, **options), X.shape),
        (lambda **options: layers.SimpleRNN(2, stateful=True, **options), X.shape),
        (lambda **options: layers.ConvLSTM1D(2, 2, **options), (4, 3, 4, 2)),
        (lambda **options: layers.ConvLSTM2D(2, 2, **options), (4, 2, 3, 3, 2)),
    ],
    ids=["LSTM", "GRU", "SimpleRNN", "ConvLSTM1D", "ConvLSTM2D"],
)
def test_the_copy_predicts_the_same_and_drops_at_its_current_rates(make, shape):
    x = normal(*shape)
    stock = make(name="given", trainable=False, **RATES)
    stock(x)
    layer = with_scheduled_dropout(stock)

    assert (layer.name, layer.trainable, layer.built) == ("given", False, True)
    assert {name: x.rate for name, x in rates_of(layer).items()} == RATES
    assert with_scheduled_dropout(layer) is None
    np.testing.assert_allclose(layer(x), stock(x), atol=1e-6)
    for source in rates_of(layer).values():
        source.current_rate.assign(0.0)
    np.testing.assert_allclose(layer(x, training=True), stock(x), atol=1e-6)
    rates_of(layer)["recurrent_dropout"].current_rate.assign(0.5)
    assert not np.allclose(layer(x, training=True), stock(x))


def test_a_mask_is_inverted_and_lasts_for_a_sequence():
    options = {"kernel_initializer": "identity", "recurrent_initializer": "zeros"}
    stock = layers.SimpleRNN(5, None, dropout=0.5, return_sequences=True, **options)
    y = np.array(with_scheduled_dropout(built(stock))(np.ones(X.shape), training=True))
    assert np.unique(y).tolist() == [0, 2]
    assert (y == y[:, :1]).all()


@pytest.mark.slow
def test_layers_and_cells_follow_a_schedule_and_reload(tmp_path):
    kinds = (layers.LSTMCell, layers.GRUCell, layers.SimpleRNNCell)
    cells = [with_scheduled_dropout(built(kind(4, **RATES), (4, 4))) for kind in kinds]
    lstm = built(layers.LSTM(2, return_sequences=True, **RATES))
    both = layers.Bidirectional(with_scheduled_dropout(lstm))
    model = keras.Sequential([keras.Input(X.shape[1:]), both, layers.RNN(cells)])
    model.compile("sgd", "mse")
    halving = kh.callbacks.DropoutScheduler(lambda step, rate: rate / 2)
    model.fit(X, X[:, 0, :4], callbacks=[halving], verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")

    np.testing.assert_array_equal(loaded(X), model(X))
    sources = [x for x in walk.all_layers(loaded) if isinstance(x, DropRate)]
    rates = sorted(float(source.current_rate.numpy()) for source in sources)
    assert rates == [0.125] * 5 + [0.25] * 5


def test_mc_predict_samples_the_chosen_rate_alone():
    stock = layers.GRU(2, return_sequences=True, **RATES)
    layer = with_scheduled_dropout(built(stock))
    model = keras.Sequential([keras.Input(X.shape[1:]), layer])
    result = kh.uncertainty.mc_predict(
        model, X, samples=8, layers="recurrent_dropout", outputs="regression"
    )
    # The first state is 0, so only input dropout could vary the first output.
    assert result.variance[:, 0].max() < 1e-9 < result.variance[:, 1].mean()


def test_nothing_to_schedule_gives_none_and_another_class_is_named():
    class Own(layers.LSTM):
        pass

    wrapped = kh.layers.WeightNormalization(layers.GRU(2, **RATES))
    for layer in (layers.LSTM(2), kh.layers.LSTM(2, **RATES), layers.Dense(2), wrapped):
        assert with_scheduled_dropout(built(layer)) is None
    with pytest.raises(NotImplementedError, match="Own 'mine'"):
        with_scheduled_dropout(built(Own(2, dropout=0.1, name="mine")))
