import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import keras_hidden as kh
from tests.prefit.models import KINDS, chain, of_kind, outputs, padded_ids
from tests.support import assert_same_arrays, normal

X = normal(200, 5, scale=4, mean=1)
IDS = np.argmax(X[:, :3], axis=1)
ONE_HOT = np.eye(3)[IDS]


def run(model, data, **options):
    return kh.prefit.active_fraction(model, data, seed=0, verbose=0, **options)


def assert_least_squares(layer, features, targets):
    kernel = np.linalg.pinv(features) @ targets
    found, bias = layer.get_weights()
    np.testing.assert_allclose(found.reshape(kernel.shape), kernel, atol=2e-3)
    np.testing.assert_allclose(bias, (targets - features @ kernel).mean(0), atol=2e-3)


@pytest.mark.parametrize(("fraction", "threshold"), [(0.5, 6), (0.8, 3), (1, 1)])
def test_bias_is_minus_the_sorted_pre_activation_at_the_fraction(fraction, threshold):
    model, z = chain((1,), layers.Dense(1, "relu")), np.arange(1.0, 11)
    run(model, z[:, None])
    sign = np.sign(model.get_weights()[0].item())

    run(model, sign * z[:, None], fraction=fraction)

    scale = 1 / np.maximum(z - threshold, 0).std()
    found = [weight.item() for weight in model.get_weights()]
    np.testing.assert_allclose(found, [sign * scale, -threshold * scale], rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_every_unit_of_every_kind_gets_its_fraction_and_deviation(kind):
    model, x, units = of_kind(kind)
    model.add(layers.ReLU())

    run(model, x, fraction=0.3, stddev=2)

    y = units()
    np.testing.assert_allclose((y > 1e-4).mean(0), 0.3, atol=1.5 / len(y))
    np.testing.assert_allclose(y.std(0), 2, rtol=1e-4)


def test_units_stay_orthogonal():
    model = chain((5,), layers.Dense(4, "relu"))
    run(model, X)
    kernel = model.get_weights()[0]
    unit = kernel / np.linalg.norm(kernel, axis=0)
    np.testing.assert_allclose(unit.T @ unit, np.eye(4), atol=1e-5)


def test_a_rectifier_is_found_however_it_is_applied():
    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.stages = [layers.Dense(6) for _ in range(6)]
            self.after = [ops.relu, layers.LeakyReLU(0.2), layers.Activation("relu")]
            self.after += [ops.tanh, layers.BatchNormalization(), layers.ELU()]
            self.dropout = layers.Dropout(0.5)

        def call(self, x):
            for stage, after in zip(self.stages, self.after, strict=True):
                x = after(self.dropout(stage(x)))
            return x

    model = Model()
    report = run(model, X)

    methods = ["active fraction"] * 3 + ["scaled: no ReLU follows"] * 3
    assert [row.method for row in report] == methods
    leaky = model.after[1](model.stages[1](ops.relu(model.stages[0](X))))
    np.testing.assert_allclose(np.std(leaky, axis=0), 1, rtol=1e-4)
    np.testing.assert_allclose(np.mean(np.array(leaky) > 0, axis=0), 0.8, atol=0.01)


def test_it_warns_if_the_fraction_reaches_no_layer():
    stages = [layers.Dense(4), layers.BatchNormalization(), layers.ReLU()]
    with pytest.warns(UserWarning, match="`fraction` had no effect"):
        run(chain((5,), *stages, layers.Dense(2)), X)


@pytest.mark.parametrize(
    ("activation", "labels", "targets"),
    [
        ("softmax", IDS, 4 * ONE_HOT - 2),
        ("log_softmax", IDS[:, None], 4 * ONE_HOT - 2),
        (None, IDS.tolist(), 4 * ONE_HOT - 2),
        (None, ONE_HOT, 4 * ONE_HOT - 2),
        (None, 0.7 * ONE_HOT + 0.1, 2.8 * ONE_HOT - 1.6),
        ("sigmoid", IDS == 0, 4 * ONE_HOT[:, :1] - 2),
        (None, X[:, :2], X[:, :2]),
    ],
)
def test_output_layer_is_the_least_squares_fit(activation, labels, targets):
    head = layers.Dense(targets.shape[1])
    model = chain((5,), layers.Dense(8, "relu"), head, layers.Activation(activation))

    report = run(model, (X, labels))

    assert report[-1].method == "least squares"
    assert_least_squares(head, outputs(model, X)[0], targets)


def test_a_regression_loss_or_the_option_keeps_binary_labels_as_values():
    model = chain((5,), layers.Dense(3))
    run(model, (X, ONE_HOT), output_fit="values")
    assert_least_squares(model.layers[0], X, ONE_HOT)
    model.compile("sgd", "mse")
    run(model, (X, ONE_HOT))
    assert_least_squares(model.layers[0], X, ONE_HOT)


def test_labels_stay_with_their_inputs_in_a_sample():
    truth = normal(5, 2)
    dataset = tf.data.Dataset.from_tensor_slices((X, X @ truth)).shuffle(200).batch(16)
    for data in [(X, X @ truth, np.ones(200)), dataset]:
        model = chain((5,), layers.Dense(2))
        run(model, data, samples=40)
        np.testing.assert_allclose(model.get_weights()[0], truth, atol=1e-4)


def test_each_of_several_outputs_is_fitted_to_its_own_labels():
    inputs = keras.Input((5,))
    heads = [layers.Dense(3, "softmax", name="z"), layers.Dense(2, name="a")]
    model = keras.Model(inputs, [head(inputs) for head in heads])

    run(model, (X, {"a": X[:, :2], "z": IDS}))

    assert_least_squares(heads[0], X, 4 * ONE_HOT - 2)
    assert_least_squares(heads[1], X, X[:, :2])
    with pytest.raises(ValueError, match="match the model's 2 outputs"):
        run(model, (X, {"a": X[:, :2], "b": IDS}))


def test_a_convolutional_head_is_fitted_to_labels_per_pixel():
    model = chain((4, 5, 5), layers.Conv2D(3, 1, activation="softmax"))
    run(model, (X.reshape(10, 4, 5, 5), IDS.reshape(10, 4, 5)))
    assert_least_squares(model.layers[0], X, 4 * ONE_HOT - 2)


@pytest.mark.parametrize("wrap", [lambda layer: layer, layers.TimeDistributed])
def test_padding_is_left_out_of_the_fit(wrap):
    ids, real = padded_ids()
    head = layers.Dense(3, "softmax")
    model = chain((6,), layers.Embedding(50, 4, mask_zero=True), wrap(head))

    run(model, (ids, np.where(real, ids % 3, -1)))

    features = model.get_weights()[0][ids[real]]
    assert_least_squares(head, features, 4 * np.eye(3)[ids[real] % 3] - 2)


def test_with_as_many_features_as_examples_it_still_generalizes():
    x = normal(1060, 60)
    y = x[:, :1] + normal(1060, 1, scale=0.3, seed=1)
    model = chain((60,), layers.Dense(1))

    report = run(model, (x[:60], y[:60]))

    exact = x[60:] @ np.linalg.pinv(x[:60]) @ y[:60]
    error = np.mean((np.array(model(x[60:])) - y[60:]) ** 2)
    assert report[0].method == "ridge regression"
    assert error < min(np.var(y), np.mean((exact - y[60:]) ** 2))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (IDS + 1, r"from 0 to 2, .* Received: .*3\]"),
        (IDS[:5], "a row for each"),
        (X, r"shape \(200, 5\)"),
        (IDS.astype(str), "must be class ids"),
        (X[:, :3], 'output_fit="values"'),
    ],
)
def test_labels_that_do_not_fit_are_refused_and_change_nothing(labels, message):
    model = chain((5,), layers.Dense(8, "relu"), layers.Dense(3, "softmax"))
    before = model.get_weights()
    with pytest.raises(ValueError, match=message):
        run(model, (X, labels))
    assert_same_arrays(model.get_weights(), before)
    assert run(model, (X, labels), output_fit=None)[1].method.startswith("scaled")
