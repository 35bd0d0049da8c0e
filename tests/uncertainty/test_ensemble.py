import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from scipy import special

from keras_hidden import retrofit
from keras_hidden.uncertainty import Ensemble
from tests.support import python
from tests.uncertainty.models import (
    Subclassed,
    X,
    assert_sums_up,
    classifier,
    mc,
    net,
)

LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def constant(*output, **options):
    bias = keras.initializers.Constant(np.array(output, "float32"))
    dense = layers.Dense(len(output), kernel_initializer="zeros", bias_initializer=bias)
    return net(dense, **options)


def mixed_members():
    """With their probabilities."""
    models = [classifier(), classifier(None, loss=LOGITS), classifier()]
    passes = [np.asarray(model(X)) for model in models]
    passes[1] = special.softmax(passes[1], -1)
    return models, np.array(passes)


def test_passes_that_contradict_each_other_give_ln_2_twice():
    ensemble = Ensemble([constant(1, 0), constant(0, 1)], outputs="softmax")
    result = ensemble.predict_uncertainty(X, verbose=0)
    np.testing.assert_allclose([result.entropy, result.mutual_information], np.log(2))


def test_members_that_agree_give_no_information():
    ensemble = Ensemble([constant(1, 2), constant(1, 2)], outputs="logits")
    assert not ensemble.predict_uncertainty(X, verbose=0).mutual_information.any()


@pytest.mark.parametrize("method", ["mean", "vote"])
def test_it_averages_probabilities_or_votes_and_never_logits(method):
    models, passes = mixed_members()
    if method == "vote":
        passes = np.eye(3)[passes.argmax(-1)]
    ensemble = Ensemble(models, method=method)
    result = ensemble.predict_uncertainty(X, return_samples=True, verbose=0)
    assert ensemble.members == models
    assert type(result) is type(mc(models[0]))
    assert_sums_up(result, passes)
    np.testing.assert_allclose(result.samples, passes, atol=1e-6)
    np.testing.assert_allclose(ensemble(X), passes.mean(0), atol=1e-6)


def test_binary_votes_and_regression():
    models = [constant(value, loss="mse") for value in (-3, 1, 5)]
    votes = Ensemble(models, method="vote", outputs="logits")
    np.testing.assert_allclose(votes(X), 2 / 3)
    np.testing.assert_allclose(votes.predict_uncertainty(X, verbose=0).mean, 2 / 3)
    result = Ensemble(models).predict_uncertainty(X, verbose=0)
    np.testing.assert_allclose([result.mean[0], result.variance[0]], [[1], [32 / 3]])


def test_an_ensemble_can_be_a_member():
    models, passes = mixed_members()
    outer = Ensemble([Ensemble(models[1:]), models[0]])
    expected = [passes[1:].mean(0), passes[0]]
    assert_sums_up(outer.predict_uncertainty(X, verbose=0), expected)


def test_mc_predict_pools_the_passes_of_all_members():
    result = mc(Ensemble(mixed_members()[0]), samples=2)
    assert len(np.unique(result.samples, axis=0)) == 6
    assert_sums_up(result, result.samples)
    with pytest.raises(ValueError, match="predict_uncertainty"):
        mc(Ensemble([constant(1), constant(2)], outputs="regression"))


def test_it_evaluates_under_xla_and_exports(tmp_path):
    models, passes = mixed_members()
    ensemble, y = Ensemble(models), np.arange(10) % 3
    ensemble.compile(loss="sparse_categorical_crossentropy", jit_compile=True)
    expected = -np.log(passes.mean(0)[np.arange(10), y]).mean()
    assert ensemble.evaluate(X, y, verbose=0) == pytest.approx(expected, 1e-5)
    assert ensemble.jit_compile is True
    ensemble.export(tmp_path, verbose=False)
    served = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(served.serve(X[:3]), passes.mean(0)[:3], atol=1e-6)


@pytest.mark.slow
def test_it_reloads_in_a_new_process(tmp_path):
    models, passes = mixed_members()
    models[1].optimizer.build(models[1].trainable_weights)
    Ensemble(models).save(tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", X)
    script = """
import keras, keras_hidden, numpy as np
model = keras.saving.load_model("model.keras", compile=False)
x = np.load("x.npy")
np.save("y.npy", [model(x), model.predict_uncertainty(x, verbose=0).mean])
"""
    python("-c", script, cwd=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), [passes.mean(0)] * 2, 1e-5)


@keras.saving.register_keras_serializable(package="tests")
class Member(Subclassed):
    def __init__(self, **kwargs):
        super().__init__(layers.Dense(3))


def test_subclassed_members_reload_with_the_options(tmp_path):
    ensemble = Ensemble([Member(), Member(), Member()], method="vote", outputs="logits")
    expected = ensemble(X)
    ensemble.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "model.keras")(X), expected
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Ensemble([classifier()] * 2), "each of them once"),
        (
            lambda: Ensemble([classifier(), classifier(units=4)]),
            "same kinds and shapes",
        ),
        (lambda: Ensemble([classifier(), classifier("sigmoid")]), "member 1"),
        (lambda: Ensemble([constant(1), constant(2)]), "Cannot tell"),
        (
            lambda: Ensemble(
                [constant(1), constant(2)], method="vote", outputs="regression"
            ),
            "method='vote'",
        ),
    ],
)
def test_members_that_do_not_fit_are_refused_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_retrofit_keeps_the_losses_that_tell_what_the_members_put_out():
    members = [
        keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)]) for _ in "ab"
    ]
    for member in members:
        member.compile("sgd", keras.losses.CategoricalCrossentropy(from_logits=True))
    ensemble, x = Ensemble(members), np.eye(2, dtype="float32")
    ensemble(x)
    copy = retrofit.add_regularizer(ensemble, "l2")
    expected = np.mean([keras.ops.softmax(member(x)) for member in members], 0)
    np.testing.assert_allclose(copy(x), expected, rtol=1e-5)
