"""`mc_predict` on stochastic depth: ours, Keras's, keras-hub's and the user's."""

import importlib

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_hidden as kh
from keras_hidden._core.model.branch_dropping import foreign_depth_rate
from tests.real_models.models import convnext, hub
from tests.support import normal, python
from tests.uncertainty.models import Subclassed, net, values
from tests.uncertainty.test_mc_layers import assert_samples_and_is_left_alone

ONES = np.ones((200, 2, 3), "float32")
ConvNeXtDepth = importlib.import_module(
    keras.applications.ConvNeXtTiny.__module__
).StochasticDepth


class DropPath(layers.Layer):
    """As in tutorials, with options for the forms that are not our formula."""

    def __init__(self, drop_prob, seeded=False, per_batch=False, rescales=True):
        super().__init__()
        self.drop_prob, self.per_batch, self.rescales = drop_prob, per_batch, rescales
        self.generator = keras.random.SeedGenerator(1) if seeded else None

    def call(self, x, training=None):
        if not training:
            return x
        shape = (1 if self.per_batch else ops.shape(x)[0], *[1] * (len(x.shape) - 1))
        draws = keras.random.uniform(shape, seed=self.generator)
        kept = x * ops.cast(draws >= self.drop_prob, x.dtype)
        return kept / (1 - self.drop_prob) if self.rescales else kept


class StochasticDepth(layers.Layer):
    """As in TensorFlow Addons: it adds the shortcut, and rescales at inference."""

    survival_probability = 0.75

    def call(self, pair, training=None):
        kept = ops.cast(keras.random.uniform(()) < 0.75, "float32")
        return pair[0] + (kept if training else 0.75) * pair[1]


FORMS = {
    "ours": lambda: kh.layers.StochasticDepth(0.5),
    "convnext": lambda: ConvNeXtDepth(0.5),
    "efficientnet": lambda: layers.Dropout(0.5, noise_shape=(None, 1, 1)),
    "unseeded": lambda: DropPath(0.5),
    "seeded": lambda: DropPath(0.5, seeded=True),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("xla", [False, True])
def test_each_form_drops_examples_by_itself_and_statistics_stay_fixed(xla):
    inputs = keras.Input((2, 3))
    branches = [Subclassed(make())(inputs) for make in [*FORMS.values()] * 2]
    norm = layers.BatchNormalization(epsilon=1e-9)
    model = keras.Model(inputs, norm(ops.stack(branches, 1)))
    model.compile(jit_compile=xla)

    passes = values(model, ONES)

    assert set(np.unique(passes)) == {0, 2}
    np.testing.assert_array_equal(passes.min((3, 4)), passes.max((3, 4)))
    masks = np.moveaxis(passes[..., 0, 0] == 0, 1, 2).reshape(-1, len(ONES))
    np.testing.assert_allclose(masks.mean(1), 0.5, atol=0.15)
    assert np.abs(np.corrcoef(masks) - np.eye(len(masks))).max() < 0.35
    assert_samples_and_is_left_alone(model, ONES)


def test_drop_block_is_sampled():
    model = net(kh.layers.DropBlock(0.3, 2), shape=(2, 3))
    assert_samples_and_is_left_alone(model, ONES)


def test_convnexts_layer_is_sampled_in_half_precision():
    model = net(ConvNeXtDepth(0.5, dtype="mixed_float16"), shape=(2, 3))
    assert set(np.unique(values(model, ONES))) == {0, 2}


def test_other_forms_are_sampled_as_they_were_trained_and_have_no_stand_in():
    inputs = keras.Input((2, 3))
    forms = [DropPath(0.5, per_batch=True), DropPath(0.5, rescales=False)]
    outputs = [layer(inputs) for layer in forms]
    forms.append(StochasticDepth())
    model = keras.Model(inputs, ops.stack([*outputs, forms[-1]([inputs, inputs])], 1))

    passes = values(model, ONES, samples=30)

    results = [set(np.unique(passes[:, :, index])) for index in range(3)]
    assert results == [{0, 2}, {0, 1}, {1, 2}]
    assert not passes[:, :, 0].std(1).any()
    assert [foreign_depth_rate(layer) for layer in forms] == [None] * 3


def test_the_rate_of_a_foreign_layer_is_read_without_moving_its_generator():
    seeded = DropPath(0.25, seeded=True)
    before = seeded.generator.state.numpy()
    foreign = [seeded, DropPath(0.0), ConvNeXtDepth(0.1)]
    assert list(map(foreign_depth_rate, foreign)) == [0.25, 0, 0.1]
    np.testing.assert_array_equal(seeded.generator.state, before)
    others = [FORMS["ours"](), FORMS["efficientnet"](), layers.Dense(2)]
    assert list(map(foreign_depth_rate, others)) == [None] * 3


def test_layers_chooses_among_foreign_layers_and_a_new_rate_is_seen():
    model = net(ConvNeXtDepth(0.5), ConvNeXtDepth(0.75, name="last"), shape=(2, 3))
    assert values(model, ONES, layers="last").max() == 4
    model.layers[-1].drop_path_rate = 0.5
    assert values(model, ONES, layers="last").max() == 2
    with pytest.raises(ValueError, match="Nothing in the model is random"):
        values(net(ConvNeXtDepth(0.0)))


ON_JAX = """
import importlib, keras, numpy as np, keras_hidden as kh
module = importlib.import_module(keras.applications.ConvNeXtTiny.__module__)
model = keras.Sequential([keras.Input((1,)), module.StochasticDepth(0.5)])
model.compile(jit_compile=True)
options = dict(outputs="regression", return_samples=True, verbose=0)
first, again = (
    kh.uncertainty.mc_predict(model, np.ones((64, 1)), 4, 0, **options).samples
    for _ in range(2)
)
print(np.array_equal(first, again), len(np.unique(first, axis=0)))
"""


@pytest.mark.slow
def test_a_layer_without_a_generator_is_sampled_compiled_on_jax():
    assert python("-c", ON_JAX, KERAS_BACKEND="jax").split() == ["True", "4"]


@pytest.mark.slow
def test_convnext_is_sampled_as_it_trains():
    model, x, _ = convnext()
    x = x[:1].astype("float32")
    assert_samples_and_is_left_alone(model, x.repeat(32, 0))
    # Three of its blocks can drop, so a pass has one of eight results.
    trained = np.asarray(model(x.repeat(256, 0), training=True))
    passes = values(model, x.repeat(32, 0)).reshape(-1, 1, 3)
    assert np.median(np.abs(passes - trained).max(-1).min(-1)) < 1e-6
    np.testing.assert_allclose(passes.std(0)[0], trained.std(0), rtol=0.35)


def hub_model(name):
    models, shape = hub().models, {"image_shape": (32, 32, 3)}
    dino = {"patch_size": 16, "num_layers": 2, "hidden_dim": 8, "num_heads": 2}
    dino |= {"intermediate_dim": 8, "drop_path_rate": 0.5, **shape}
    if name == "swin":
        sizes = {"embed_dim": 8, "depths": (2,), "num_heads": (2,), "window_size": 4}
        return models.SwinTransformerBackbone(**sizes, drop_path=0.5, **shape)
    if name == "mit":
        return models.MiTBackbone(
            layerwise_depths=[2],
            num_layers=1,
            layerwise_num_heads=[1],
            layerwise_sr_ratios=[1],
            max_drop_path_rate=0.5,
            layerwise_patch_sizes=[7],
            layerwise_strides=[4],
            hidden_dims=[8],
            **shape,
        )
    return getattr(models, f"{name}Backbone")(**dino)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:The .*layers:UserWarning")
@pytest.mark.parametrize("name", ["swin", "mit", "DINOV2", "DINOV3"])
def test_the_models_of_keras_hub_are_sampled(name):
    model, x = hub_model(name), normal(16, 32, 32, 3)
    x = dict.fromkeys(model.input, x) if isinstance(model.input, dict) else x
    assert_samples_and_is_left_alone(model, x)


@pytest.mark.slow
def test_keras_hubs_layer_that_does_not_rescale_has_no_stand_in():
    kind = hub().src.models.mobilenetv5.mobilenetv5_layers.DropPath
    assert foreign_depth_rate(kind(0.5)) == 0.5
    plain = kind(0.5, scale_by_keep=False)
    assert foreign_depth_rate(plain) is None
    assert set(np.unique(values(net(plain, shape=(2, 3)), ONES))) == {0, 1}
