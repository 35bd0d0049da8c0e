import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from keras_hidden.regularizers import ParameterTying, TiedModel
from tests.contract.cases.penalties import linear
from tests.support import assert_same_arrays, normal, python

X = normal(4, 3)


def network(outputs=2):
    stages = [layers.Dense(4, name="body"), layers.BatchNormalization(name="norm")]
    head = layers.Dense(outputs, name="head")
    return keras.Sequential([keras.Input((3,)), *stages, head])


@keras.saving.register_keras_serializable(package="tests")
class Subclassed(keras.Model):
    def build(self, input_shape):
        self.shift = self.add_weight(shape=input_shape[1:])

    def call(self, x):
        return x + self.shift


def subclassed():
    model = Subclassed()
    model(X)
    return model


def penalty(model, x=X):
    model(x)
    return float(sum(model.losses))


def distance(first, second):
    pairs = zip(first.trainable_weights, second.trainable_weights, strict=True)
    return pytest.approx(sum(np.sum((a.numpy() - b.numpy()) ** 2) for a, b in pairs))


def tied_layers(tied):
    return {weight.path.split("/")[-2] for weight, _ in tied.pairs()}


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def test_worked_example_of_one_weight():
    weight = tf.Variable([1.0, 2.0])
    with tf.GradientTape() as tape:
        loss = ParameterTying([0, 4], 1.0)(weight)
    assert loss == 5
    assert tape.gradient(loss, weight).numpy().tolist() == [2, -4]


def test_a_number_ties_every_entry_and_survives_saving(tmp_path):
    norm = layers.LayerNormalization(gamma_regularizer=ParameterTying(3, 1.0))
    assert (
        penalty(reloaded(keras.Sequential([keras.Input((3,)), norm]), tmp_path)) == 12
    )


def test_a_large_array_points_to_the_tied_model():
    with pytest.warns(UserWarning, match="TiedModel"):
        ParameterTying(np.zeros((1025, 1024)))


@pytest.mark.parametrize(("live", "after"), [(False, [0, 4]), (True, [0.5, 3])])
def test_worked_example_trains_one_side_or_both(live, after):
    model, target = linear([1, 2]), linear([0, 4])
    tied = TiedModel(model, target, 1.0, live=live)
    tied.compile(keras.optimizers.SGD(0.25), "mse", jit_compile=True)

    history = tied.fit(np.zeros((1, 1)), np.zeros((1, 2)), verbose=0)

    assert history.history["loss"] == [5]
    assert tied.jit_compile is True
    assert model.get_weights()[0].tolist() == [[0.5, 3]]
    assert target.get_weights()[0].tolist() == [after]


def test_a_copy_stays_put_and_a_live_target_is_followed():
    model, target = network(), network()
    copied, live = (TiedModel(model, target, 1.0, live=x) for x in (False, True))
    before = distance(model, target)
    target.set_weights([weight + 1 for weight in target.get_weights()])
    assert penalty(copied) == before
    assert penalty(live) == distance(model, target)


def test_a_base_inside_the_model_is_tied_to_itself_once_it_is_unfrozen():
    base = network()
    base.trainable = False
    model = keras.Sequential([keras.Input((3,)), base, layers.Dense(1)])
    tied = TiedModel(model, base, 1.0)
    model.set_weights([weight + 1 for weight in model.get_weights()])
    assert penalty(tied) == 0
    base.trainable = True
    assert penalty(tied) == pytest.approx(12 + 4 + 4 + 4 + 8 + 2)
    assert len(tied.trainable_weights) == len(model.trainable_weights)


def test_layers_are_matched_in_place_or_to_a_part():
    model, other = network(2), network(5)
    with pytest.raises(ValueError, match=r"head/kernel.*\(4, 5\).*`layers=`"):
        TiedModel(model, other)
    with pytest.raises(ValueError, match="6 weights to train, `model` 2"):
        TiedModel(other.get_layer("body"), model)
    in_place = TiedModel(model, other, layers=["body", "norm"])
    assert tied_layers(in_place) == {"body", "norm"}
    head = network(2).get_layer("head")
    part = TiedModel(model, head, 1.0, layers="head")
    assert penalty(part) == distance(model.get_layer("head"), head)


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("make", [network, subclassed])
def test_reloads_with_its_tie_and_its_optimizer(make, live, tmp_path):
    tied = TiedModel(make(), make(), 0.5, live=live)
    tied.compile("adam", "mse", run_eagerly=True)
    tied.fit(X, tied(X), verbose=0)

    loaded = reloaded(tied, tmp_path)

    assert_same_arrays(loaded.get_weights(), tied.get_weights())
    assert penalty(loaded) == penalty(tied) > 0
    assert len(loaded.trainable_weights) == len(tied.trainable_weights)
    assert loaded.optimizer.iterations.numpy() == 1


@pytest.mark.parametrize("order", [1, pytest.param(-1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("make", [network, subclassed])
def test_two_live_branches_stay_tied_once_after_reloading(make, order, tmp_path):
    first, second = make(), make()
    tied = TiedModel(first, second, 1.0, live=True)
    x = keras.Input((3,))
    joint = keras.Model(x, [tied(x), tied(x + 1), second(x)][::order])

    loaded = reloaded(joint, tmp_path)

    assert len(loaded.weights) == len(joint.weights) == 2 * len(first.weights)
    assert penalty(loaded) == distance(first, second)


@pytest.mark.slow
def test_reloads_in_a_new_process(tmp_path):
    model, target = network(), network()
    TiedModel(model, target, 1.0).save(tmp_path / "tied.keras")
    script = (
        "import sys, keras, keras_hidden; m = keras.saving.load_model(sys.argv[1]); "
        "m(keras.ops.ones((1, 3))); print(float(m.losses[0]))"
    )
    printed = python("-c", script, tmp_path / "tied.keras")
    assert float(printed) == distance(model, target)


def test_exports_what_the_model_computes(tmp_path):
    tied = TiedModel(network(), network())
    tied.export(tmp_path, verbose=False)
    served = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(served.serve(X), tied.model(X), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_losses_by_output_name_and_masks_work_as_on_the_model():
    x = keras.Input((2, 3))
    pooled = layers.GlobalAveragePooling1D(name="mean")(x)
    model = keras.Model(x, [pooled, layers.Dense(1, name="steps")(x)])
    tied = TiedModel(model, model)
    tied.compile("sgd", {"steps": "mae", "mean": "mse"}, run_eagerly=True)
    labels = {"mean": np.zeros((1, 3)), "steps": np.zeros((1, 2, 1))}
    logs = tied.evaluate(np.full((1, 2, 3), 2.0), labels, verbose=0, return_dict=True)
    assert logs["mean_loss"] == 4
    mean, steps = tied(layers.Masking()(np.array([[[2.0] * 3, [0.0] * 3]])))
    assert np.ravel(mean).tolist() == [2, 2, 2]
    assert np.ravel(steps._keras_mask).tolist() == [True, False]


def test_mixed_precision_sees_small_differences_and_scales_the_loss():
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model, target = linear([1 + 2**-14]), linear([1])
    finally:
        keras.config.set_dtype_policy("float32")
    tied = TiedModel(model, target, 1.0)
    tied.compile("sgd", "mse")
    assert penalty(tied, np.ones((1, 1))) == 2**-28
    assert isinstance(tied.optimizer, keras.optimizers.LossScaleOptimizer)


@pytest.mark.slow
def test_replicas_count_the_penalty_once(strategy):
    with strategy.scope():
        tied = TiedModel(linear([1, 2]), linear([0, 4]), 1.0)
        tied.compile(keras.optimizers.SGD(0.25), "mse")
    tied.fit(np.zeros((2, 1)), np.zeros((2, 2)), verbose=0)
    assert tied.model.get_weights()[0].tolist() == [[0.5, 3]]


def test_a_custom_step_is_not_dropped_in_silence():
    class Custom(keras.Sequential):
        def train_step(self, *args):
            return {}

    model = Custom([keras.Input((3,)), layers.Dense(1)])
    with pytest.warns(UserWarning, match="`train_step` of Custom"):
        TiedModel(model, model)
