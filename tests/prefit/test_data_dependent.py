import sys

import keras
import numpy as np
import pytest
from keras import layers

import keras_hidden as kh
from tests.prefit.models import KINDS, chain, of_kind, outputs, padded_ids
from tests.support import assert_same_arrays, normal

X = normal(256, 6, scale=3, mean=1)


def run(model, data, **options):
    return kh.prefit.data_dependent(model, data, seed=0, verbose=0, **options)


def within(model, data, **options):
    return run(model, data, between_layers=False, **options)


def relu_chain(depth, wrap=lambda layer: layer, width=24):
    hidden = [wrap(layers.Dense(width, "relu")) for _ in range(depth)]
    return chain((6,), *hidden, wrap(layers.Dense(12, "softmax")))


def change_rates(weights, x):
    """`rms(dW) / rms(W)` in a ReLU chain, averaged over many noises on the logits."""
    inputs = [x]
    for kernel, bias in weights[:-1]:
        inputs.append(np.maximum(inputs[-1] @ kernel + bias, 0))
    errors = normal(20, len(x), weights[-1][0].shape[1]).astype("float64")
    rates = []
    for (kernel, _), below in zip(weights[::-1], inputs[::-1], strict=True):
        rates.append(np.sqrt(np.mean((below.T @ errors) ** 2) / np.mean(kernel**2)))
        errors = errors @ kernel.T * (below > 0)
    return np.array(rates)


@pytest.mark.parametrize("kind", KINDS)
def test_every_unit_gets_the_mean_and_a_deviation_of_one(kind):
    model, x, units = of_kind(kind)
    within(model, x, mean=0.3)
    np.testing.assert_allclose(units().mean(0), 0.3, atol=1e-4)
    np.testing.assert_allclose(units().std(0), 1, atol=1e-4)


def test_pca_takes_the_top_eigenvectors_over_the_roots_of_their_eigenvalues():
    x = X @ normal(6, 6, seed=1)
    model = chain((6,), layers.Dense(3))

    within(model, x, method="pca")

    values, vectors = np.linalg.eigh(np.cov(x.T, bias=True))
    expected = (vectors / np.sqrt(values))[:, :2:-1]
    np.testing.assert_allclose(abs(model.get_weights()[0]), abs(expected), atol=1e-5)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "transposed"])
def test_pca_decorrelates_the_units_that_share_their_inputs(kind):
    model, x, units = of_kind(kind)

    report = within(model, x, method="pca")

    count = report[0].units
    groups = np.arange(count) // (2 if kind in ("grouped", "depthwise") else count)
    together = groups[:, None] == groups
    correlations = np.corrcoef(units().T)[together]
    np.testing.assert_allclose(correlations, np.eye(count)[together], atol=1e-4)
    assert report[0].units_from_data == count


def test_pca_of_more_features_than_examples_is_the_same():
    x = normal(20, 50)
    model = chain((50,), layers.Dense(2))
    within(model, x, method="pca")
    scores = np.linalg.svd(x - x.mean(0))[0][:, :2] * 20**0.5
    np.testing.assert_allclose(abs(np.array(model(x)) - 0.1), abs(scores), atol=1e-3)


@pytest.mark.parametrize("method", ["pca", "kmeans"])
def test_units_that_the_data_cannot_supply_are_random(method):
    x = np.eye(4)[np.arange(256) % 4]
    model = chain((4,), layers.Dense(10))

    report = within(model, x, method=method)

    assert report[0].units_from_data == {"pca": 3, "kmeans": 4}[method]
    y = np.array(model(x))
    np.testing.assert_allclose(y.std(0), 1, atol=1e-4)
    assert len(np.unique(y.round(2), axis=1).T) == 10


def test_kmeans_gives_each_cluster_a_unit():
    ids = np.arange(256) % 4
    x = normal(4, 6, scale=10)[ids] + normal(256, 6, scale=0.1, seed=1)
    x[:, 3:] = 0
    model, again = chain((6,), layers.Dense(4)), chain((6,), layers.Dense(4))

    within(model, x, method="kmeans")
    within(again, x, method="kmeans")

    winners = np.argmax(model(x), axis=1)
    assert sorted(winners[:4]) == [0, 1, 2, 3]
    np.testing.assert_array_equal(winners, winners[ids])
    assert_same_arrays(model.get_weights(), again.get_weights())


def test_kmeans_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.cluster", None)
    with pytest.raises(ImportError, match="`kmeans` extra"):
        kh.callbacks.Prefit(kh.prefit.data_dependent, X, method="kmeans")


def test_padding_enters_neither_directions_nor_statistics():
    ids, real = padded_ids()
    model = chain((6,), layers.Embedding(50, 4, mask_zero=True), layers.Dense(3))
    run(model, ids, method="pca")
    y = np.array(model(ids))[real]
    np.testing.assert_allclose(np.cov(y.T, bias=True), np.eye(3), atol=1e-4)


@pytest.mark.parametrize("normalized", [False, True])
def test_between_layers_equalizes_the_rates_and_keeps_the_output(normalized):
    wrap = kh.layers.WeightNormalization if normalized else lambda layer: layer
    model = relu_chain(7, wrap)

    def gap():
        plain = [layer.fold() if normalized else layer for layer in model.layers]
        rates = change_rates([layer.get_weights() for layer in plain], X)
        return rates.max() / rates.min()

    within(model, X)
    before, gap_before = np.array(model(X)), gap()
    report = run(model, X)

    np.testing.assert_allclose(model(X), before, atol=1e-4)
    np.testing.assert_allclose([row.change_rate for row in report], 1, atol=1e-3)
    assert gap_before > 4 and gap() < 1.5


def test_between_layers_keeps_the_output_of_a_convolutional_chain():
    stages = [layers.Conv2D(4, 3, activation="relu"), layers.MaxPooling2D()]
    stages += [layers.Conv2D(4, 2, activation="relu"), layers.Flatten()]
    model, x = chain((8, 8, 2), *stages, layers.Dense(3)), normal(32, 8, 8, 2)
    within(model, x)
    before = outputs(model, x)

    report = run(model, x)

    after = outputs(model, x)
    np.testing.assert_allclose(after[0], report[0].scale * before[0], atol=1e-4)
    np.testing.assert_allclose(after[-1], before[-1], atol=1e-4)
    assert abs(report[0].scale - 1) > 0.1


@pytest.mark.parametrize("kind", ["residual", "tanh", "normalized"])
def test_between_layers_also_levels_what_is_no_relu_chain(kind):
    x = inputs = keras.Input((6,))
    x = layers.Dense(16)(x)
    for _ in range(5):
        y = layers.Dense(16, "tanh" if kind == "tanh" else "relu")(x)
        y = layers.BatchNormalization()(y) if kind == "normalized" else y
        x = x + y if kind == "residual" else y
    model = keras.Model(inputs, layers.Dense(4)(x))

    rates = [row.change_rate for row in run(model, X)]

    assert max(rates) / min(rates) < 1.5
    assert 0.1 < np.std(model(X, training=True)) < 3


def test_a_chain_too_deep_to_balance_stays_finite_and_warns():
    model = relu_chain(80)
    with pytest.warns(UserWarning, match="still differ by a factor"):
        run(model, X)
    assert all(np.isfinite(y).all() for y in outputs(model, X))
    assert np.std(model(X)) > 0.01


def test_a_tiny_layer_scale_does_not_shrink_the_kernel_before_it():
    def fitted(scale):
        keras.utils.set_random_seed(0)
        inputs = keras.Input((8,))
        stem, branch = layers.Dense(8, "relu"), layers.Dense(8)
        x = stem(inputs)
        x = x + kh.layers.LayerScale(scale)(branch(x))
        model = keras.Model(inputs, layers.Dense(3)(x))
        kh.prefit.data_dependent(model, normal(256, 8), seed=0, verbose=0)
        return np.std(branch.kernel.numpy())

    assert fitted(1e-5) == pytest.approx(fitted(1.0), rel=0.5)
