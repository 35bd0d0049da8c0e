"""Retrofits reach into attention, users' layer classes and subclassed models."""

import copy
import functools
import pickle

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_hidden as kh
from keras_hidden import retrofit
from keras_hidden._core.model.layer_kinds import DropRate
from keras_hidden._core.model.walk import all_layers
from tests.retrofit import tutorials
from tests.retrofit.tutorials import Backbone, Linear, Net, in_a_graph, trained
from tests.support import assert_same_arrays, normal

X, Y = normal(8, 5, 6), normal(8, 2, seed=1)
pytestmark = pytest.mark.filterwarnings("error:.*out of reach")


def count(model, kind):
    return sum(isinstance(layer, kind) for layer in all_layers(model))


def reloaded(model, tmp_path):
    model.save(tmp_path / "model.keras")
    return keras.saving.load_model(tmp_path / "model.keras", tutorials.CLASSES)


def kernels(model):
    return [w.numpy() for w in model.weights if w.name == "kernel"]


@pytest.mark.parametrize("make", [in_a_graph, Net, Backbone])
@pytest.mark.slow
def test_a_chain_of_retrofits_reaches_everything_trains_and_reloads(make, tmp_path):
    model = trained(make)
    before, expected = model.get_weights(), model(X)
    new = retrofit.replace_dropout(model)
    new = retrofit.add_regularizer(new, keras.regularizers.L2(0.5))
    new = retrofit.wrap(new, kh.layers.WeightNormalization)
    new = retrofit.freeze_batch_norm(new)
    new = retrofit.add_dropout(new, 0.5, layers="head", verbose=0)
    penalty = 0.5 * sum((kernel**2).sum() for kernel in kernels(model))
    for one in (new, reloaded(new, tmp_path)):
        assert isinstance(one, type(model))
        assert type(one).__name__ == type(model).__name__
        # A convolution, four projections, and two dense layers in and after the block.
        assert count(one, kh.layers.WeightNormalization) == 9
        assert count(one, kh.layers.ScheduledDropout) == 4
        assert count(one, layers.Dropout) == 0
        assert len(one.trainable_weights) == len(model.trainable_weights) + 9 - 2
        np.testing.assert_allclose(one(X), expected, atol=1e-5)
        assert float(sum(one.losses)) == pytest.approx(penalty, rel=1e-5)
    assert new.built and new.get_build_config() == model.get_build_config()
    assert not set(map(id, all_layers(new))) & set(map(id, all_layers(model)))
    start = kernels(new)
    one.run_eagerly = True
    one.fit(X, Y, epochs=2, callbacks=[kh.callbacks.CurriculumDropout(1.0)], verbose=0)
    assert all((a != b).any() for a, b in zip(start, kernels(one), strict=True))
    for layer in filter(lambda x: isinstance(x, DropRate), all_layers(one)):
        assert layer.current_rate.numpy() == pytest.approx(
            layer.rate * (1 - np.exp(-1))
        )
    assert_same_arrays(model.get_weights(), before)


@pytest.mark.parametrize("make", [in_a_graph, Net, Backbone])
def test_folding_gives_the_very_classes_back(make):
    model = trained(make)
    folded = retrofit.fold(retrofit.wrap(model, kh.layers.DropConnect))
    assert list(map(type, all_layers(folded))) == list(map(type, all_layers(model)))
    assert [x.name for x in all_layers(folded)][:3] == [
        x.name for x in all_layers(model)
    ][:3]
    np.testing.assert_allclose(folded(X), model(X), atol=1e-5)


def test_normalization_is_replaced_inside_a_class_and_a_part_saves_alone(tmp_path):
    with pytest.warns(UserWarning, match="trained batch statistics"):
        new = retrofit.replace_normalization(trained(Backbone), "layer", verbose=0)
    assert type(new.residual.steps["norm"]) is layers.LayerNormalization
    part = keras.Model(new.input, new.residual.output)
    np.testing.assert_allclose(reloaded(part, tmp_path)(X), part(X), atol=1e-6)


def test_attention_is_wrapped_whole_and_the_result_pickles_and_clones():
    inputs = keras.Input((5, 6))
    outputs = layers.MultiHeadAttention(2, 4)(inputs, inputs)
    model = keras.Model(inputs, layers.Dense(1)(outputs))
    new = retrofit.wrap(model, kh.layers.SpectralNormalization)
    for one in (pickle.loads(pickle.dumps(new)), copy.deepcopy(new)):
        np.testing.assert_allclose(one(X), new(X), atol=1e-6)
    assert count(keras.models.clone_model(new), kh.layers.SpectralNormalization) == 5
    attention = retrofit.fold(new).layers[1]
    assert type(attention) is layers.MultiHeadAttention
    query = attention.query_dense.kernel.numpy().reshape(6, -1)
    assert np.linalg.norm(query, 2) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("make", "is_list"),
    [
        (lambda: layers.MultiHeadAttention(1, 6, dropout=0.5), False),
        (lambda: layers.GroupQueryAttention(6, 2, 1, dropout=0.5), False),
        (lambda: layers.Attention(use_scale=True, dropout=0.5), True),
        (lambda: layers.AdditiveAttention(dropout=0.5), True),
    ],
)
def test_attention_dropout_follows_the_rate_in_its_weight(make, is_list, tmp_path):
    inputs = keras.Input((5, 6))
    masked = layers.Masking()(inputs)
    arguments = [[masked, masked]] if is_list else [masked, masked]
    model = keras.Model(inputs, make()(*arguments))
    for weight in model.weights:
        weight.assign_add(ops.full(weight.shape, 0.3))
    new = reloaded(retrofit.replace_dropout(model), tmp_path)
    x = X * (np.arange(5) < 4)[:, None].astype("float32")
    np.testing.assert_allclose(new(x), model(x), atol=1e-5)
    assert not np.allclose(new(x, training=True), model(x), atol=1e-2)
    (dropout,) = [x for x in all_layers(new) if isinstance(x, DropRate)]
    dropout.rate = 0.0
    np.testing.assert_allclose(new(x, training=True), model(x), atol=1e-5)


def test_recurrent_dropout_is_reached_in_both_directions_and_in_a_cell():
    stages = [
        layers.Bidirectional(layers.LSTM(3, return_sequences=True, dropout=0.25)),
        layers.RNN(layers.GRUCell(2, recurrent_dropout=0.5)),
    ]
    model = keras.Sequential([keras.Input((5, 6)), *stages])
    new = retrofit.replace_dropout(model)
    rates = [x.rate for x in all_layers(new) if isinstance(x, DropRate)]
    assert sorted(rates) == [0.25, 0.25, 0.5]
    np.testing.assert_allclose(new(X), model(X), atol=1e-6)


def test_what_was_changed_after_construction_is_copied_too():
    model = trained(Net)
    model.temperature, model.hidden.activation = 3.0, keras.activations.relu
    model.blocks[0].trainable = False
    new = retrofit.replace_dropout(model)
    np.testing.assert_allclose(new(X), model(X), atol=1e-6)
    assert len(new.trainable_weights) == len(model.trainable_weights)
    assert type(new.blocks[0].steps["drop"]) is layers.SpatialDropout1D


def test_a_gan_keeps_its_class_its_arguments_and_its_own_compile():
    model = tutorials.gan()
    new = retrofit.wrap(model, kh.layers.SpectralNormalization, layers=model.critic)
    assert type(new) is tutorials.GAN and new.latent == 3
    assert count(new, kh.layers.SpectralNormalization) == 2
    assert new.generator is not model.generator
    assert_same_arrays(new.generator.get_weights(), model.generator.get_weights())
    assert new.critic_optimizer is not model.critic_optimizer
    assert new.critic_optimizer.learning_rate.numpy() == 0.25
    expected = np.mean((1 - np.asarray(new.critic(X[:4, 0]))) ** 2)
    assert new.train_on_batch(X[:4, 0]) == pytest.approx(expected, rel=1e-4)


def test_a_graph_with_a_train_step_of_its_own_keeps_its_class():
    class Own(keras.Model):
        def __init__(self, inputs, outputs, factor, **kwargs):
            super().__init__(inputs, outputs, **kwargs)
            self.factor = factor

    inputs = keras.Input((6,))
    model = Own(inputs, layers.Dropout(0.5)(layers.Dense(2)(inputs)), 7)
    new = retrofit.replace_dropout(model)
    assert type(new) is Own and new.factor == 7 and count(new, DropRate) == 1


def test_a_matrix_of_the_users_own_is_penalized_but_named_by_wrap(tmp_path):
    stages = [Linear(3, name="own"), layers.Dense(2, kernel_initializer="zeros")]
    model = keras.Sequential([keras.Input((6,)), *stages])
    new = retrofit.add_regularizer(model, keras.regularizers.L2(0.5))
    new = reloaded(retrofit.add_regularizer(new, keras.regularizers.L1(2.0)), tmp_path)
    w = stages[0].w.numpy()
    assert float(sum(new.losses)) == pytest.approx(
        0.5 * (w**2).sum() + 2 * abs(w).sum()
    )
    with pytest.warns(UserWarning, match=r"\['own'\] are out of reach"):
        retrofit.wrap(model, kh.layers.WeightNormalization)


class Autoencoder(keras.Layer):
    def build(self, shape):
        self.first, self.last = layers.Dense(4, name="tied"), layers.Dense(2)
        self.first.build(shape)
        self.last.build(shape)
        self.matrix = self.first.kernel

    def call(self, x):
        return self.last(self.first(x) @ ops.transpose(self.matrix))


class AlwaysOn(layers.Dropout):
    def call(self, x):
        return super().call(x, training=True)


def wrap(model, layers=None):
    return retrofit.wrap(model, kh.layers.WeightNormalization, layers)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (Autoencoder, wrap),
        (lambda: layers.SpectralNormalization(layers.Dense(2, name="tied")), wrap),
        (lambda: kh.layers.ContractivePenalty(layers.Dense(2, name="tied")), wrap),
        (lambda: AlwaysOn(1e-9, name="tied"), retrofit.replace_dropout),
        (lambda: layers.GaussianDropout(0.1, name="tied"), retrofit.replace_dropout),
    ],
)
def test_what_is_out_of_reach_is_named_and_works_as_before(make, change):
    stages = [make(), layers.Dropout(0.5), layers.Dense(2)]
    model = keras.Sequential([keras.Input((6,)), *stages])
    with pytest.warns(UserWarning, match=r"\['tied'\] are out of reach"):
        new = change(model)
    np.testing.assert_allclose(new(X[:, 0]), model(X[:, 0]), atol=1e-5)
    with pytest.raises(ValueError, match=r"\['tied'\] are out of reach"):
        change(model, layers="tied")


class Forgetful(keras.Model):
    """Keeps none of its arguments, and reaches its layers in roundabout ways."""

    def __init__(self, width, depth=1, activation="relu"):
        super().__init__()
        self.stack = []
        self.head = head = layers.Dense(2)
        self.stack.extend(layers.Dense(width) for _ in range(depth))
        self.gain = self.add_weight((), "ones")
        self.activation = keras.activations.get(activation)
        self.finish = lambda x: head(x) * self.gain
        self.run = functools.partial(self.through, self.stack)
        self.seeds = keras.random.SeedGenerator(1)

    def through(self, stack, x):
        for layer in stack:
            x = self.activation(layer(x))
        return x

    def call(self, x):
        return self.finish(self.run(ops.mean(x, 1)))


class Stack(keras.Sequential):
    def __init__(self, width):
        super().__init__([layers.Flatten(), layers.Dense(width), layers.Dense(2)])


@pytest.mark.parametrize("make", [lambda: Forgetful(3, 2, "tanh"), lambda: Stack(3)])
def test_a_model_that_keras_cannot_make_again_is_copied_all_the_same(make):
    model = trained(make)
    expected, new = model(X), wrap(model)
    assert count(new, kh.layers.WeightNormalization) == len(kernels(model))
    folded = retrofit.fold(new)
    assert [w.shape for w in folded.weights] == [w.shape for w in model.weights]
    for weight in model.weights:
        weight.assign(ops.zeros(weight.shape))
    np.testing.assert_allclose(new(X), expected, atol=1e-5)
    new = retrofit.add_dropout(new, 0.1, verbose=0)
    np.testing.assert_allclose(new(X), expected, atol=1e-5)
    assert isinstance(new, type(model)) and np.isfinite(new.train_on_batch(X, Y))


def test_a_file_from_mixed_precision_runs_without_it(tmp_path):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = trained(Net)
    finally:
        keras.config.set_dtype_policy("float32")
    new = wrap(model)
    assert new(X).dtype == "float16"
    np.testing.assert_allclose(reloaded(new, tmp_path)(X), model(X), atol=0.02)


def test_a_tied_model_is_refused():
    tied = kh.regularizers.TiedModel(trained(in_a_graph), trained(in_a_graph), 0.5)
    with pytest.raises(TypeError, match="then tie the result"):
        wrap(tied)


def test_a_file_whose_class_has_changed_says_so(tmp_path):
    class Other(keras.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)

    retrofit.wrap(trained(Net), kh.layers.DropConnect, "head").save(
        tmp_path / "m.keras"
    )
    with pytest.raises(ValueError, match=r"retrofitted at \['head'\]"):
        keras.saving.load_model(tmp_path / "m.keras", {"Net": Other})


def test_a_subclassed_models_inputs_are_standardized():
    x = normal(64, 5, 6, mean=50, scale=10)
    new = retrofit.normalize_inputs(trained(Net), x)
    (norm,) = [one for one in all_layers(new) if isinstance(one, layers.Normalization)]
    np.testing.assert_allclose(np.ravel(norm.mean), x.mean((0, 1)), rtol=1e-5)
    assert new(x).shape == (64, 2)


def test_word_dropout_wraps_an_embedding_and_acts_only_in_training():
    stages = [keras.Input((40,), dtype="int32"), keras.layers.Embedding(50, 3)]
    model, words = keras.Sequential(stages), np.arange(1, 41)[None]
    chosen = {"layers": model.layers[0]}
    new = retrofit.wrap(model, lambda one: kh.layers.WordDropout(one, 0.5), **chosen)
    np.testing.assert_array_equal(new(words), model(words))
    dropped = ~np.array(new(words, training=True)).any(-1)
    assert 5 < dropped.sum() < 35
