import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_hidden as kh
from keras_hidden import retrofit
from keras_hidden._core.model.walk import all_layers
from tests.retrofit import tutorials
from tests.support import normal

pytestmark = pytest.mark.filterwarnings("error:.*out of reach")


def places(model, suffix):
    names = [layer.name for layer in all_layers(model)]
    return sorted(name.removesuffix(suffix) for name in names if name.endswith(suffix))


def first(outputs):
    return keras.tree.flatten(outputs)[0]


def convnet():
    stages = [
        layers.Conv2D(4, 3, activation="relu", name="conv"),
        layers.Conv2D(4, 1, name="normalized"),
        layers.BatchNormalization(),
        layers.Flatten(),
        layers.Dense(16, layers.LeakyReLU(0.5), name="hidden"),
        layers.Dropout(0.1),
        layers.Dense(8, "relu", name="dropped"),
        layers.Dense(2, "softmax", name="head"),
    ]
    return keras.Sequential([keras.Input((6, 6, 3)), *stages])


def segmenter():
    inputs = keras.Input((None, None, 3))
    x = layers.Conv2D(4, 1, activation="relu", name="stem")(inputs)
    x = x + layers.Conv2D(4, 1, name="branch")(x)
    return keras.Model(inputs, ops.tanh(layers.Conv2D(1, 1, name="head")(x)))


class ActorCritic(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.policy = layers.Dense(3, name="policy")
        self.value = layers.Dense(1, name="value")
        self.first = layers.Dense(8, name="first")
        self.second = layers.Dense(8, "relu", name="second")

    def call(self, x):
        x = self.second(ops.relu(self.first(x)))
        return ops.softmax(self.policy(x)), ops.tanh(self.value(x))


def actor_critic():
    model = ActorCritic()
    model(normal(2, 5))
    return model


def tagger():
    stages = [
        layers.Embedding(9, 4, mask_zero=True),
        layers.Bidirectional(layers.GRU(3, return_sequences=True)),
        layers.TimeDistributed(layers.Dense(4, "relu"), name="each"),
        layers.Dense(2, name="head"),
    ]
    return keras.Sequential([keras.Input((5,)), *stages])


@pytest.mark.parametrize(
    ("make", "x", "dropped", "normalized"),
    [
        (
            convnet,
            normal(4, 6, 6, 3),
            ["head", "hidden"],
            ["conv", "dropped", "hidden"],
        ),
        (segmenter, normal(4, 6, 6, 3), ["head"], ["branch", "stem"]),
        (
            actor_critic,
            normal(4, 5),
            ["policy", "second", "value"],
            ["first", "second"],
        ),
        (tagger, np.array([[1, 2, 3, 0, 0]]), ["each", "head"], ["each"]),
    ],
)
def test_the_default_places(make, x, dropped, normalized, capsys, tmp_path):
    model = make()
    new = retrofit.add_dropout(model, 0.5)
    assert places(new, "_dropout") == dropped
    told = capsys.readouterr().out
    assert all(repr(name) in told for name in dropped)
    np.testing.assert_allclose(first(new(x)), first(model(x)), atol=1e-6)
    assert not np.allclose(first(new(x, training=True)), first(model(x, training=True)))
    new = retrofit.add_normalization(new, "batch")
    assert places(new, "_norm") == normalized
    new.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(
        tmp_path / "model.keras", {"ActorCritic": ActorCritic}
    )
    np.testing.assert_allclose(first(loaded(x)), first(new(x)), atol=1e-6)
    with pytest.raises(ValueError, match="no place for dropout"):
        retrofit.add_dropout(new, 0.5)
    with pytest.raises(ValueError, match="no place for normalization"):
        retrofit.add_normalization(new, "layer")


def test_normalization_comes_before_the_activation_also_inside_a_class():
    model, x = actor_critic(), normal(32, 8)
    new = retrofit.add_normalization(model, "batch", layers="second", verbose=0)
    kernel, bias = model.second.get_weights()
    z = x @ kernel + bias
    expected = np.maximum((z - z.mean(0)) / np.sqrt(z.var(0) + 1e-3), 0)
    np.testing.assert_allclose(new.second(x, training=True), expected, atol=1e-5)
    assert new.second.units == 8


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("group", layers.GroupNormalization),
        ("instance", kh.layers.InstanceNormalization),
        ("layer", layers.LayerNormalization),
        ("renorm", kh.layers.BatchRenormalization),
        ("switchable", kh.layers.SwitchableNormalization),
    ],
)
def test_each_kind_goes_on_the_channels(kind, expected):
    conv = layers.Conv2D(4, 1, data_format="channels_first", name="conv")
    model = keras.Sequential([keras.Input((3, 5, 5)), conv])
    norm = retrofit.add_normalization(model, kind, layers="conv", verbose=0).layers[1]
    assert type(norm) is expected and norm.gamma.numpy().size == 4


def test_a_frozen_base_is_left_alone_and_a_shortcut_keeps_its_input():
    base = keras.Sequential([keras.Input((6,)), layers.Dense(6), layers.Dense(6)])
    base.trainable = False
    inputs = keras.Input((6,))
    x = base(inputs)
    branch = layers.Dense(6, kernel_initializer="zeros", name="branch")
    model = keras.Model(inputs, x + branch(x))
    new = retrofit.add_dropout(model, 0.9, verbose=0)
    assert places(new, "_dropout") == ["branch"]
    x = normal(4, 6)
    np.testing.assert_allclose(new(x, training=True), model(x), atol=1e-6)


def test_a_convolution_loses_whole_channels_and_a_seed_repeats_them():
    conv = layers.Conv1D(1, 1, kernel_initializer="ones", name="conv")
    model = keras.Sequential([keras.Input((7, 4)), conv])
    one, other = (
        retrofit.add_dropout(model, 0.5, layers="conv", seed=1, verbose=0)(
            np.ones((16, 7, 4)), training=True
        )
        for _ in range(2)
    )
    np.testing.assert_array_equal(one, other)
    assert not np.ptp(one, 1).any() and np.ptp(one) > 0


def test_each_network_of_a_gan_is_traced_on_its_own():
    with pytest.warns(UserWarning, match="does not seem to pass `training=True`"):
        new = retrofit.add_dropout(tutorials.gan(), 0.3, verbose=0)
    assert [x.name for x in new.critic.layers] == ["hidden", "score_dropout", "score"]
    assert len(new.generator.layers) == 3


def test_a_vaes_mean_and_log_variance_get_no_normalization():
    inputs = keras.Input((6,))
    x = layers.Dense(8, "relu", name="encoder")(inputs)
    z = layers.Dense(2)(x) + ops.exp(layers.Dense(2)(x))
    x = layers.Dense(8, "relu", name="decoder")(z)
    model = keras.Model(inputs, layers.Dense(6)(x))
    new = retrofit.add_normalization(model, "layer", verbose=0)
    assert places(new, "_norm") == ["decoder", "encoder"]


def test_layers_go_around_a_quantized_one_inside_a_class():
    model, x = actor_critic(), normal(4, 5)
    model.quantize("int8")
    new = retrofit.add_dropout(model, 0.5, verbose=0)
    np.testing.assert_allclose(new(x)[1], model(x)[1], atol=1e-6)
    assert np.isfinite(retrofit.add_normalization(model, "layer")(x)[1]).all()
