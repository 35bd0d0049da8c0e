"""The contract in `fit`, files and replicas. A family's layers share one model."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.contract import cases, kinds
from tests.support import assert_same_arrays, python

pytestmark = pytest.mark.slow

FAMILIES = {}
for _case in cases.ALL:
    if isinstance(_case, kinds.LayerCase):
        FAMILIES.setdefault(_case.family, []).append(_case)
each_family = pytest.mark.parametrize("family", FAMILIES)

RELOAD = """
import sys, numpy as np, keras, keras_hidden
for folder in sys.argv[1:]:
    model = keras.saving.load_model(folder + "/model.keras")
    np.savez(folder + "/weights.npz", *model.get_weights())
    outputs = model(list(np.load(folder + "/inputs.npz").values()))
    np.savez(folder + "/outputs.npz", *keras.tree.flatten(outputs))
"""


def data(family, count):
    return [case.batch(count) for case in FAMILIES[family]]


def model_of(family):
    """A branch per layer. The last output is a head that trains all of them."""
    inputs = [keras.Input(x.shape[1:], dtype=x.dtype.name) for x in data(family, 1)]
    outputs = [c.new()(x) for c, x in zip(FAMILIES[family], inputs, strict=True)]
    flat = keras.ops.concatenate([keras.layers.Flatten()(y) for y in outputs], axis=1)
    head = keras.layers.Dense(1)(keras.ops.tanh(flat / 100))
    return keras.Model(inputs, [*outputs, head])


def fit(model, family, **options):
    trainer = keras.Model(model.inputs, model.outputs[-1])
    trainer.compile("sgd", "mse", **options)
    history = trainer.fit(data(family, 8), np.ones((8, 1)), batch_size=4, verbose=0)
    assert np.isfinite(history.history["loss"]).all()
    return trainer


@functools.cache
def trained(family):
    model = model_of(family)
    return model, fit(model, family, jit_compile=True)


@pytest.fixture(scope="module")
def reloaded(request, tmp_path_factory):
    """One new process loads the models of all selected families."""
    folders = {}
    for item in request.session.items:
        if "reloaded" in item.fixturenames:
            family = item.callspec.params["family"]
            folders[family] = folder = tmp_path_factory.mktemp(family)
            trained(family)[0].save(folder / "model.keras")
            np.savez(folder / "inputs.npz", *data(family, 3))
    python("-c", RELOAD, *folders.values())
    return folders


@each_family
def test_2_fit_stays_compiled(family):
    assert trained(family)[1].jit_compile is True


@each_family
def test_3_reloads_in_a_new_process_without_custom_objects(family, reloaded):
    model = trained(family)[0]
    weights, outputs = (
        list(np.load(reloaded[family] / name).values())
        for name in ("weights.npz", "outputs.npz")
    )
    assert_same_arrays(weights, model.get_weights())
    for actual, expected in zip(outputs, model(data(family, 3)), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@each_family
def test_3_5_exported_model_predicts_the_same_at_any_batch_size(family, tmp_path):
    model = trained(family)[0]
    model.export(tmp_path, verbose=False)
    served = tf.saved_model.load(tmp_path)
    for count in (1, 5):
        x = data(family, count)
        for actual, expected in zip(served.serve(x), model(x), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@each_family
def test_8_replicas_keep_equal_weights_and_draw_apart(family, strategy):
    with strategy.scope():
        model = model_of(family)
        # Augmentations have nothing to learn, and take long to trace for two replicas.
        if not all(case.export.startswith("augment.") for case in FAMILIES[family]):
            fit(model, family)
    for weight in model.weights:
        np.testing.assert_array_equal(
            *strategy.experimental_local_results(weight.value)
        )

    x = [tf.constant(batch) for batch in data(family, 24)]
    step = tf.function(lambda: model(x, training=True), autograph=False)
    first, second = strategy.experimental_local_results(strategy.run(step))
    for case, a, b in zip(FAMILIES[family], first, second, strict=False):
        assert np.array_equal(a, b) != case.random, case.id
