"""Mistakes in how a model is trained, and the range test."""

import random

import keras
import numpy as np
import pytest
from keras import layers, optimizers
from matplotlib import pyplot

import keras_hidden as kh
from tests.advice import zoo
from tests.advice.support import (
    SPARSE,
    TARGET,
    TRAIN,
    VALID,
    X,
    Y,
    accuracy,
    diagnose,
    net,
    only,
    problems,
    run,
)
from tests.support import assert_same_arrays


def fit(model, data=TRAIN, epochs=4):
    model.steps_per_execution = 15
    return model.fit(*data, epochs=epochs, verbose=0)


def state(model):
    return [v.numpy() for v in (*model.variables, *model.optimizer.variables)]


class Fading(optimizers.schedules.LearningRateSchedule):
    """It has no config."""

    def __call__(self, step):
        return 1e-3 * 0.5 ** keras.ops.cast(step, "float32")


@pytest.mark.parametrize(
    ("problem", "optimizer"),
    [
        ("learning_rate_too_high", lambda: optimizers.Adam(3.0)),
        ("learning_rate_too_low", lambda: optimizers.Adam(Fading())),
    ],
)
def test_a_wrong_rate_is_found_on_a_copy_and_its_line_helps(problem, optimizer):
    model = net(optimizer=optimizer(), hidden=[layers.Dense(16, "relu")])
    history = fit(model)
    before, seeds = state(model), random.getstate()
    finding = only(problem, model, TRAIN, history)
    assert_same_arrays(state(model), before)
    assert random.getstate() == seeds and accuracy(model) < 0.6
    run(finding, model=model)
    fit(model, epochs=20)
    assert accuracy(model) > 0.8


def test_ruined_weights_come_after_their_cause():
    model, data = net(1, None, "mse", optimizers.SGD(3.0)), (X, TARGET)
    cause, effect = diagnose(model, data, fit(model, data)).findings
    assert (cause.problem, effect.problem) == ("learning_rate_too_high", "non_finite")
    assert "already ruined" in effect.message
    run(effect, model=model)
    assert fit(model, data).history["loss"][-1] < 0.2


def test_a_model_that_has_converged_on_noisy_labels_is_not_slow():
    noisy = np.where(np.random.default_rng(1).random(600) < 0.5, Y, np.roll(Y, 1))
    model = keras.Sequential([keras.Input((8,)), layers.Dense(4, "softmax")])
    model.compile(optimizers.Adam(0.02), SPARSE)
    fit(model, (X, noisy), 10)
    model.optimizer.learning_rate = 1e-6
    assert problems(model, (X, noisy), fit(model, (X, noisy))) == []


@pytest.mark.slow
def test_a_penalty_that_outweighs_the_loss_is_the_cause():
    dense = layers.Dense(16, "relu", kernel_regularizer=keras.regularizers.L2(5.0))
    model = net(optimizer=optimizers.Adam(0.005), hidden=[dense])
    finding = only("slow_learning", model, TRAIN, fit(model, epochs=8))
    run(finding, model=model)
    assert "penalties" in finding.message and model.losses == []


def test_frozen_layers_are_a_mistake_until_they_have_learned():
    model = net()
    model.layers[0].trainable = False
    finding = only("frozen_model", model, TRAIN)
    assert finding.layers == (model.layers[0].name,)
    run(finding, model=model)
    assert len(model.trainable_weights) == 4
    model.train_on_batch(X, Y), model.train_on_batch(*TRAIN)
    model.layers[0].trainable = False
    model.compile("adam", SPARSE)
    assert problems(model, TRAIN) == []
    model.train_on_batch(X, Y)
    model.layers[0].trainable = True
    assert "compiled again" in only("frozen_model", model, TRAIN).message
    model.trainable = False
    assert "No weight is trainable" in only("frozen_model", model, TRAIN).message


def test_frozen_vectors_that_were_given_are_no_mistake():
    vectors = keras.initializers.Constant(X[:9])
    for start, expected in [(vectors, []), ("uniform", ["frozen_model"])]:
        table = layers.Embedding(9, 8, start, trainable=False)
        model = keras.Sequential(
            [keras.Input((2,)), table, layers.Flatten(), layers.Dense(1)]
        )
        model.compile("adam", "mse")
        assert problems(model, (np.c_[Y, Y[::-1]][:99], TARGET[:99])) == expected


@pytest.mark.slow
def test_stale_statistics_and_overconfidence_are_mended_after_training():
    norm = layers.BatchNormalization(momentum=0.9999)
    model = net(optimizer=optimizers.Adam(0.008), hidden=[layers.Rescaling(1, 3), norm])
    history = fit(model, epochs=8)
    finding = only("stale_batch_statistics", model, TRAIN, history)
    run(finding, model=model, data=TRAIN)
    assert accuracy(model) > 0.85 and problems(model, TRAIN, history) == []
    noisy = VALID[0], (VALID[1] + (np.arange(120) % 5 < 2)) % 4
    finding = only("overconfident", model, TRAIN, validation_data=noisy)
    calibrated, _ = run(finding, model=model, validation_data=noisy)
    assert problems(calibrated, TRAIN, validation_data=noisy) == []


class Generative(keras.Model):
    def __init__(self, depth=1):
        super().__init__()
        hidden = [layers.Dense(16, "relu") for _ in range(depth)]
        self.generator = keras.Sequential(
            [keras.Input((3,)), *hidden, layers.Dense(8, "tanh")]
        )
        self.critic = keras.Sequential([keras.Input((8,)), layers.Dense(1)])


def test_the_parts_of_a_model_without_a_call_are_checked():
    x, history = np.tanh(X), {"d_loss": [0.7, 0.7, 0.7], "g_loss": [0.7, 0.8, 0.7]}
    report = diagnose(Generative(), x, history)
    assert report.findings == [] and len(report.layers) == 3
    pixels = 127.5 * (x + 1)
    (scaled,) = run(only("loss_mismatch", Generative(), pixels), data=pixels)
    np.testing.assert_allclose(scaled, x, atol=0.02)
    deep = Generative(40)
    finding = only("vanishing_signal", deep, x)
    assert finding.message.startswith("In model.generator")
    assert problems(*run(finding, model=deep, data=x)) == []
    assert problems(Generative().critic, x, history | {"g_loss": [1, np.nan]}) == [
        "non_finite"
    ]


def test_layers_of_one_name_are_told_apart_by_their_blocks():
    blocks = [keras.Sequential([layers.Dense(8, name="inner")], name=n) for n in "ab"]
    table = diagnose(keras.Sequential(blocks), X).table()
    assert "a/inner" in table and "b/inner" in table


def test_large_outputs_are_measured_on_few_examples():
    sizes = []

    def watch(x):
        sizes.append(x.shape[0] or 0)
        return x

    stages = [
        layers.Embedding(9, 2),
        layers.Lambda(watch),
        layers.Dense(30_000, "softmax"),
    ]
    model = keras.Sequential([keras.Input((64,)), *stages])
    model.compile("adam", SPARSE)
    tokens = np.random.default_rng(0).integers(0, 9, (99, 65))
    assert problems(model, (tokens[:, :-1], tokens[:, 1:])) == [] and max(sizes) == 2


def test_progress_is_shown(capsys):
    kh.diagnose(net(), X)
    assert "check" in capsys.readouterr().out


def test_the_range_test_follows_gradient_descent_on_a_parabola():
    dense = layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((1,)), dense])
    model.compile(optimizers.SGD(Fading()), "mse")
    x = np.tile([[1.0], [-1.0]], (8, 1))
    before = state(model)
    found = kh.find_learning_rate(
        model, (x, 3 * x), rates=(1e-4, 100), steps=60, verbose=0
    )
    assert_same_arrays(state(model), before)
    rates = np.geomspace(1e-4, 100, 60)
    errors = 3 * np.cumprod([1, *(1 - 2 * rates)])
    count = len(found.losses)
    np.testing.assert_allclose(found.rates, rates[:count])
    np.testing.assert_allclose(
        found.losses[:35], errors[:35] ** 2, rtol=1e-3, atol=1e-6
    )
    # Descent diverges above a rate of 1.
    assert 0.01 <= found.learning_rate < 0.5 and str(found.learning_rate) in repr(found)
    ax = found.plot()
    assert (
        ax.get_xscale() == "log" and ax.lines[-1].get_xdata()[0] == found.learning_rate
    )
    pyplot.close(ax.figure)


def test_the_range_test_suggests_nothing_where_nothing_is_learned():
    batches = ((X[i : i + 16], np.roll(Y, 1)[i : i + 16]) for i in range(0, 480, 16))
    found = kh.find_learning_rate(
        net(), batches, rates=(1e-9, 1e-7), steps=50, verbose=0
    )
    assert found.learning_rate is None and len(found.losses) == 30


@pytest.mark.parametrize("has_labels", [False, True])
def test_a_users_step_gets_its_batch_as_in_fit(has_labels):
    class Own(keras.Sequential):
        def train_step(self, data):
            x, y = data if has_labels else (data, data)
            return super().train_step((x, y))

    model = Own([keras.Input((8,)), layers.Dense(8)])
    model.compile("sgd", "mse")
    found = kh.find_learning_rate(model, (X, X) if has_labels else X, verbose=0)
    assert found.losses.min() < 0.1 * found.losses[0]


def test_units_that_died_of_a_faint_start_are_put_down_to_that():
    faint = [
        layers.Dense(16, "relu", kernel_initializer=zoo.noise(0.01)) for _ in range(4)
    ]
    model = net(hidden=faint)
    faint[0].bias.assign(np.full(16, -9.0))
    assert problems(model, TRAIN) == ["dead_units"]
    assert problems(model, TRAIN, {"loss": [1.4]}) == ["vanishing_signal"]


@pytest.mark.parametrize("second_scale", [1, 100])
def test_noise_is_prescribed_only_for_features_of_one_scale(second_scale):
    x = (X.reshape(600, 4, 2) * [3, 3 * second_scale] + [0, 1000]).astype("float32")
    norm = layers.Normalization(mean=x.mean((0, 1)), variance=x.var((0, 1)))
    stages = [norm, layers.Conv1D(4, 2), layers.Flatten(), layers.Dense(4, "softmax")]
    model = keras.Sequential([keras.Input((4, 2)), *stages])
    model.compile("adam", SPARSE)
    history = {"loss": [1.4, 0.8, 0.5, 0.4], "val_loss": [1.0, 0.7, 1.1, 1.2]}
    (model,) = run(only("overfitting", model, (x, Y), history), model=model)
    first = model.layers[0]
    assert isinstance(first, kh.augment.GaussianNoise) == (second_scale == 1)
    if second_scale == 1:
        assert np.std(first(x, training=True) - x) == pytest.approx(1.5, rel=0.1)


def test_an_ensemble_of_members_that_are_not_compiled_is_measured():
    members = [
        keras.Sequential([keras.Input((8,)), layers.Dense(4, "softmax")]) for _ in "ab"
    ]
    report = diagnose(kh.uncertainty.Ensemble(members), X)
    assert (
        report.findings == []
        and [row.gradient.size > 0 for row in report.layers] == [True] * 2
    )
