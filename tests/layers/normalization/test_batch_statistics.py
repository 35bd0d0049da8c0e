"""The layers with moving averages: what they share, and each paper's own claims."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_hidden.layers import (
    BatchInstanceNormalization,
    BatchRenormalization,
    MeanOnlyBatchNormalization,
    SwitchableNormalization,
)
from tests.layers.normalization import formulas as formulas
from tests.support import assert_same_arrays, normal

X = normal(4, 5, 3, scale=2, mean=1)
MEAN, VARIANCE = (part.ravel() for part in formulas.moments(X, "batch"))
# By layer: the default momentum, and the statistics of X.
AVERAGES = {
    MeanOnlyBatchNormalization: (0.9, [MEAN]),
    BatchRenormalization: (0.99, [MEAN, np.sqrt(VARIANCE + 1e-5)]),
    BatchInstanceNormalization: (0.9, [MEAN, VARIANCE]),
    SwitchableNormalization: (0.9, [MEAN, VARIANCE]),
}
each = pytest.mark.parametrize("kind", AVERAGES)
NO_SCHEDULE = {"warmup_steps": 0, "r_max_step": 0, "d_max_step": 0}


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def built(kind, shape=X.shape, **options):
    layer = kind(**options)
    layer.build(shape)
    return layer


def averages(layer):
    return [variable.numpy() for variable in layer._moving_statistics()]


@each
def test_a_training_step_moves_the_averages_by_the_momentum(kind):
    layer, (momentum, statistics) = kind(), AVERAGES[kind]
    layer(X, training=True)
    for start, (average, value) in enumerate(
        zip(averages(layer), statistics, strict=True)
    ):
        close(average, momentum * start + (1 - momentum) * value)


@each
def test_forced_measuring_leaves_the_statistics_that_inference_then_uses(kind):
    layer = built(kind)
    assert layer._uses_batch_statistics()
    layer.momentum, layer._force_batch_statistics = 0.0, True
    measured = layer(X, training=False)
    layer._force_batch_statistics = False

    close(averages(layer), AVERAGES[kind][1])
    close(measured, kind()(X, training=True))
    close(layer(X[:1]), measured[:1])


@each
def test_a_frozen_layer_trains_as_it_predicts(kind):
    layer = kind(trainable=False)
    np.testing.assert_array_equal(layer(X, training=True), layer(X))


@each
def test_a_batch_without_usable_data_leaves_the_averages(kind):
    layer = kind(momentum=0)
    layer(X, training=True)
    before = averages(layer)
    layer(X[:0], training=True)
    layer(X + 1, mask=np.zeros((4, 5), bool), training=True)
    layer(X * np.inf, training=True)
    assert_same_arrays(averages(layer), before)


def test_replicas_average_their_statistics(strategy):
    with strategy.scope():
        layer = built(BatchRenormalization, momentum=0)
    halves = strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(X[context.replica_id_in_sync_group :: 2])
    )
    step = tf.function(lambda x: layer(x, training=True), autograph=False)
    strategy.run(step, (halves,))
    close(layer.moving_mean, MEAN)
    assert layer.steps.numpy() == 1


@pytest.mark.parametrize(
    ("kind", "formula"),
    [
        (MeanOnlyBatchNormalization, formulas.mean_only),
        (BatchRenormalization, formulas.batch),
        (SwitchableNormalization, formulas.switchable),
    ],
)
def test_vectors_are_normalized_too(kind, formula):
    close(kind()(X[:, 0], training=True), formula(X[:, 0]))


def test_renormalization_within_its_limits_trains_as_it_predicts():
    layer = BatchRenormalization(r_max=1e6, d_max=1e6, momentum=0.5, **NO_SCHEDULE)
    layer(3 * X - 7, training=True)
    mean, stddev = averages(layer)
    close(layer(X), (X - mean) / stddev)
    close(layer(X, training=True), (X - mean) / stddev)


@pytest.mark.parametrize(
    ("x", "r", "d"), [(10 * X + 40, 3, 5), (X / 100 - 40, 1 / 3, -5)]
)
def test_renormalization_clips_at_the_papers_limits(x, r, d):
    y = BatchRenormalization(**NO_SCHEDULE)(x, training=True)
    close(y, r * formulas.batch(x) + d)


def test_renormalizations_corrections_pass_no_gradient():
    x = tf.constant(X)
    layers = [
        BatchRenormalization(**NO_SCHEDULE),
        keras.layers.BatchNormalization(epsilon=1e-5),
    ]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        losses = [layer(x, training=True) * normal(4, 5, 3, seed=1) for layer in layers]
    ours, stock = (tape.gradient(loss, x) for loss in losses)
    close(ours, stock * np.sqrt(VARIANCE + 1e-5))


@pytest.mark.parametrize(
    ("step", "r", "d"),
    [
        (0, 1, 0),
        (5_000, 1, 0),
        (22_500, 2, 4.375),
        (25_000, 1 + 8 / 7, 5),
        (40_000, 3, 5),
        (10**9, 3, 5),
    ],
)
def test_renormalization_follows_the_papers_schedule(step, r, d):
    layer, x = built(BatchRenormalization), 10 * X + 40
    layer.steps.assign(step)
    close(layer.limits, (r, d))
    close(layer(x, training=True), r * formulas.batch(x) + d)


def test_renormalizations_schedule_runs_compiled_and_survives_a_reload(tmp_path):
    layer = BatchRenormalization(warmup_steps=2, r_max_step=10, d_max_step=12)
    model = keras.Sequential([keras.Input((5, 3)), layer])
    model.compile("sgd", "mse", jit_compile=True)
    model.fit(X, X, batch_size=1, verbose=0)
    model.save(tmp_path / "model.keras")

    model = keras.saving.load_model(tmp_path / "model.keras")
    close(model.layers[0].limits, (1.5, 1))
    model(X, training=True)
    close(model.layers[0].limits, (1.75, 1.5))


def test_measuring_neither_corrects_nor_advances_renormalization():
    layer = BatchRenormalization(**NO_SCHEDULE)
    layer._force_batch_statistics = True
    close(layer(X), formulas.batch(X))
    assert layer.steps.numpy() == 0


def test_rho_gates_each_channel_from_instance_to_batch_normalization():
    layer, rho = built(BatchInstanceNormalization), np.array([0, 0.3, 1])
    layer.rho.assign(rho)
    close(layer(X, training=True), formulas.batch_instance(X, rho=rho))
    by_averages = formulas.standardized(X, *averages(layer))
    close(layer(X), rho * by_averages + (1 - rho) * formulas.instance(X))


def test_rho_is_clipped_by_the_update_and_can_leave_its_bound():
    layer, optimizer = built(BatchInstanceNormalization), keras.optimizers.SGD(1.0)
    optimizer.apply([tf.constant([-5.0, 0.25, 5.0])], [layer.rho])
    close(layer.rho, [1, 0.75, 0])
    with tf.GradientTape() as tape:
        loss = layer(X, training=True) * X
    difference = formulas.batch(X) - formulas.instance(X)
    close(tape.gradient(loss, layer.rho), np.sum(difference * X, axis=(0, 1)))


@pytest.mark.parametrize(
    ("index", "kind"), [(0, "instance"), (1, "layer"), (2, "batch")]
)
def test_one_hot_switches_reproduce_each_normalization(index, kind):
    layer = built(SwitchableNormalization)
    layer.mean_logits.assign(50 * np.eye(3)[index])
    layer.variance_logits.assign(50 * np.eye(3)[index])
    close(layer(X, training=True), formulas.standardized(X, *formulas.moments(X, kind)))


@pytest.mark.parametrize("x", [X, X[:, 0]], ids=["maps", "vectors"])
def test_switchable_mixes_means_and_variances_apart(x):
    layer = built(SwitchableNormalization, x.shape)
    logits = {
        "mean_logits": normal(x.ndim, seed=1),
        "variance_logits": normal(x.ndim, seed=2),
    }
    for name, value in logits.items():
        close(getattr(layer, name), np.ones(x.ndim))
        getattr(layer, name).assign(value)
    close(layer(x, training=True), formulas.switchable(x, **logits))
    close(layer(x), formulas.switchable(x, moving=averages(layer), **logits))
