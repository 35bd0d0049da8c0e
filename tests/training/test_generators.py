"""Smart Augmentation, GMCEM and CycleGAN."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from keras_hidden import augment
from keras_hidden.training import GMCEM, CycleGAN, SmartAugmentation
from keras_hidden.training._shared._networks import Discriminator
from tests.support import pixels
from tests.training.planted import LOSS, classifier, compiled, entropies, squares

X, Y = squares(64)


def pointwise(*kernel):
    layer = layers.Conv2D(1, 1, use_bias=False)
    model = keras.Sequential([keras.Input((None, None, len(kernel))), layer])
    layer.kernel.assign(np.reshape(kernel, (1, 1, -1, 1)))
    return model


def changed(model, step):
    before = model.get_weights()
    step()
    return any((a != b).any() for a, b in zip(before, model.get_weights(), strict=True))


def test_a_blend_is_of_two_other_images_of_the_class_and_the_loss_weighs_both_parts():
    x, y, model = pixels(7, 8, 8, 1), np.array([0, 1, 0, 1, 0, 1, 2]), classifier()
    trainer = compiled(SmartAugmentation(model, pointwise(0.5, 0.5)), 0.0)
    logs = trainer.train_on_batch(x, y, return_dict=True)
    blends = np.array(
        [(x[y == c].sum(0) - one) / 2 for one, c in zip(x, y, strict=True)]
    )[:6]
    error = np.mean(((blends - x[:6]) / 255) ** 2)
    entropy = np.r_[entropies(model, x, y), entropies(model, blends, y[:6])].mean()
    expected = {
        "loss": 0.3 * error + 0.7 * entropy,
        "blend_error": error,
        "blended": 6 / 7,
    }
    assert logs == pytest.approx(expected, rel=1e-4)
    with pytest.warns(UserWarning, match="larger batch"):
        trainer.fit(x, y, batch_size=2, verbose=0)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_the_classifiers_loss_alone_teaches_the_blender_to_keep_the_class(is_frozen):
    model, blender = classifier(), pointwise(-0.3, -0.3)
    model.fit(X, Y, epochs=5, verbose=0)
    model.trainable, blender.trainable = False, not is_frozen
    trainer = compiled(SmartAugmentation(model, blender, alpha=0), 0.05)
    if is_frozen:
        with pytest.warns(UserWarning, match="trainable weights"):
            trainer.fit(X, Y, epochs=10, verbose=0)
    else:
        trainer.fit(X, Y, epochs=10, verbose=0)
    assert (blender.get_weights()[0].sum() > 0) != is_frozen


def test_each_of_gmcems_steps_changes_its_own_network_alone():
    trainer = compiled(GMCEM(classifier(layers.BatchNormalization())))
    x, y = tf.constant(X / 128 - 1, "float32"), tf.constant(Y)
    steps = {
        trainer.discriminator: lambda: trainer._discriminator.learn(
            x, trainer._fakes(y)[0]
        ),
        trainer.model: lambda: trainer._learn(x, y, None),
        trainer.generator: lambda: trainer._train_generator(y),
    }
    for owner, step in steps.items():
        assert [changed(net, step) for net in steps] == [net is owner for net in steps]


@pytest.mark.slow
@pytest.mark.parametrize("has_signal", [True, False])
def test_gmcems_fakes_come_to_show_the_class_that_was_asked_for(has_signal):
    trainer = compiled(GMCEM(classifier(), noise=4, learning_rate=2e-3, seed=0), 0.003)
    labels = Y if has_signal else np.random.default_rng(0).permutation(Y)
    trainer.fit(np.tile(X, (60, 1, 1, 1)), np.tile(labels, 60), epochs=2, verbose=0)
    corners = trainer.generate(Y, seed=0).reshape(64, 2, 4, 2, 4).mean((2, 4))
    assert (np.mean(corners.reshape(64, 4).argmax(1) == Y) > 0.9) == has_signal


@pytest.mark.parametrize(("factor", "error"), [(1.0, 0.0), (0.5, 0.75)])
def test_the_cycle_loss_is_that_of_both_round_trips(factor, error):
    judges = {name: pointwise(1.0) for name in ("discriminator", "style_discriminator")}
    gan = compiled(CycleGAN(pointwise(factor), pointwise(factor), **judges), 0.0, None)
    sides = X, pixels(64, 8, 8, 1)
    logs, units = (
        gan.train_on_batch(*sides, return_dict=True),
        np.array(sides) / 127.5 - 1,
    )
    cycle = 2 * error * np.abs(units).mean()
    assert logs["cycle_error"] == pytest.approx(cycle, abs=1e-5)
    assert logs["loss"] == pytest.approx(
        10 * cycle + 2 * np.mean((factor * units - 1) ** 2)
    )
    judged = np.mean((units - 1) ** 2 + (factor * units) ** 2) / 2
    assert logs["discriminator_loss"] == pytest.approx(judged, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("has_signal", [True, False])
def test_cycle_gan_learns_a_tint_and_keeps_the_content(has_signal, monkeypatch):
    if not has_signal:
        monkeypatch.setattr(Discriminator, "cost", lambda self, fakes: 0 * fakes)
    grey, gan = X.repeat(3, 3), CycleGAN(learning_rate=2e-3)
    red = (squares(50, seed=1)[0] * [1, 0.4, 0.4]).astype("uint8")
    gan.compile(keras.optimizers.Adam(2e-3, beta_1=0.5))
    gan.fit(np.tile(grey, (100, 1, 1, 1)), red, batch_size=16, verbose=0)
    styled = np.asarray(gan.augmenter(probability=1.0)(grey), float)
    assert (np.abs(styled - X * [1, 0.4, 0.4]).mean() < 8) == has_signal
    assert abs(np.corrcoef(styled.mean(3).ravel(), X.ravel())[0, 1]) > 0.9


def test_the_translator_becomes_a_frozen_augmentation_that_keeps_labels(tmp_path):
    gan = CycleGAN(pointwise(-1.0))
    gan.build((None, 8, 8, 1))
    restyle = gan.augmenter(seed=0)
    gan.forward.set_weights([np.zeros((1, 1, 1, 1))])
    x, y = next(
        augment.Compose([restyle]).stream((X, Y), batch_size=64).as_numpy_iterator()
    )
    inverted = (x == 255 - X).all((1, 2, 3))
    assert 0.3 < inverted.mean() < 0.7 and (x == X)[~inverted].all() and (y == Y).all()

    model = keras.Sequential([keras.Input((8, 8, 1)), restyle, classifier()])
    model.compile("adam", LOSS, jit_compile=True)
    assert not changed(restyle, lambda: model.fit(X, Y, verbose=0))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras").layers[0]
    assert loaded.get_weights()[0].item() == -1 and gan.forward.trainable


class Negate(keras.Layer):
    def call(self, x):
        return -x


class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.inner = layers.Conv2D(1, 1, use_bias=False)

    def call(self, x):
        return -self.inner(x)


@pytest.mark.parametrize(
    "make",
    [
        lambda: keras.Sequential([pointwise(1.0), Negate()]),
        lambda: keras.Sequential(
            [
                pointwise(1.0),
                layers.Lambda(lambda x: keras.ops.negative(x), lambda s: s),
            ]
        ),
        Subclassed,
    ],
    ids=["own-layer", "lambda", "subclassed"],
)
def test_the_augmenter_copies_a_translator_that_no_file_could_hold(make):
    gan = CycleGAN(make())
    gan.build((None, 8, 8, 1))
    gan.forward.set_weights([np.ones((1, 1, 1, 1))])
    restyle = gan.augmenter(probability=1.0)
    gan.forward.set_weights([np.zeros((1, 1, 1, 1))])
    np.testing.assert_array_equal(restyle(X), 255 - X)


def test_cycle_gan_refuses_labels_and_a_loss():
    with pytest.raises(ValueError, match="two collections"):
        compiled(CycleGAN(), loss=None).fit(X, Y, verbose=0)
    with pytest.raises(ValueError, match="its own loss"):
        compiled(CycleGAN(), loss="mae").fit(X, X, verbose=0)
