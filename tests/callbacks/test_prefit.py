import functools

import keras
import pytest
from keras import layers

import keras_hidden as kh
from keras_hidden.callbacks import Prefit
from tests.support import assert_same_arrays, normal

X, Y = normal(32, 6, scale=3), normal(32, 2, seed=1)


def new_model():
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(2)])
    model.compile(keras.optimizers.SGD(0.0), "mse", run_eagerly=True)
    return model


def fit(model, callback, **options):
    model.fit(X, Y, callbacks=[callback], verbose=0, **options)


def test_it_leaves_the_weights_that_the_function_does(capsys):
    model, expected = new_model(), new_model()
    callback = Prefit(kh.prefit.active_fraction, (X, Y), fraction=0.5, seed=3)

    fit(model, callback, epochs=2)

    kh.prefit.active_fraction(expected, (X, Y), fraction=0.5, seed=3, verbose=0)
    assert_same_arrays(model.get_weights(), expected.get_weights())
    assert capsys.readouterr().out == "active_fraction: initialized 2 layers.\n"
    assert callback.report[1].method == "least squares"


def test_it_skips_a_run_that_has_begun_before(capsys):
    runs = []
    model, callback = new_model(), Prefit(runs.append)

    fit(new_model(), Prefit(runs.append), initial_epoch=1, epochs=2)
    fit(model, callback)
    fit(new_model(), callback)
    fit(model, Prefit(runs.append))

    assert runs == [model]
    assert capsys.readouterr().out.splitlines() == [
        "append: skipped, because the run resumes after epoch 1.",
        "append: done.",
        "append: skipped, because this callback has run before.",
        "append: skipped, because the optimizer has taken 1 step.",
    ]


def test_it_takes_a_function_of_your_own_and_keeps_its_result(capsys):
    def count(model, data, factor, samples):
        return len(data) * factor * samples

    callback = Prefit(functools.partial(count, factor=2), X, samples=0.5, verbose=0)
    fit(new_model(), callback)

    assert callback.report == 32
    assert not capsys.readouterr().out


def test_a_used_callback_warns_on_a_new_model():
    callback = Prefit(lambda model: None, verbose=0)
    fit(new_model(), callback)
    with pytest.warns(UserWarning, match="another model"):
        fit(new_model(), callback)
