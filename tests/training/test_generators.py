"""Smart Augmentation, GMCEM and CycleGAN."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from scipy import special

from keras_hidden import augment
from keras_hidden.training import GMCEM, CycleGAN, SmartAugmentation
from tests.support import pixels
from tests.training.planted import (
    LOSS,
    Spy,
    Twin,
    classifier,
    compiled,
    cross_entropies,
    flat,
    judge_loss,
    linear,
    linear_classifier,
    squares,
    stepped,
)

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


@pytest.mark.parametrize(
    ("alpha", "is_frozen"), [(3.0, False), (0.0, False), (3.0, True)]
)
def test_both_networks_descend_the_squared_error_and_the_classifiers_loss(
    alpha, is_frozen
):
    x, y = pixels(7, 2, 2, 1), np.array([0, 1, 0, 1, 0, 1, 2])
    model, blender = linear_classifier(), pointwise(0.3, 0.3)
    blender.trainable = not is_frozen
    kernel, shares = Twin(model.weights[0]), Twin(blender.weights[0])
    logs = stepped(SmartAugmentation(model, blender, alpha=alpha), x, y)

    # An image's partners are the two others of its class, and the last has none.
    units = x / 127.5 - 1
    partners = np.array([units[y == y[i]].sum(0) - units[i] for i in range(6)])

    def parts(kernel, shares):
        blends = (shares.mean() * partners + 1) * 127.5
        entropies = cross_entropies(kernel, np.r_[x, blends], np.r_[y, y[:6]])
        return np.mean(((blends - x[:6]) / 255) ** 2), entropies.mean()

    def loss(kernel, shares):
        return np.dot([alpha, 0.7], parts(kernel, shares))

    start, first_shares = kernel.value, shares.value
    expected = {
        "loss": kernel.descend(lambda w: loss(w, first_shares)),
        "blend_error": parts(start, first_shares)[0],
        "blended": 6 / 7,
    }
    assert logs == pytest.approx(expected, rel=1e-4)
    kernel.check()
    if not is_frozen:
        shares.descend(lambda w: loss(start, w))
    # The partners come in a random order, so only the sum of their shares is known.
    assert blender.get_weights()[0].sum() == pytest.approx(shares.value.sum(), abs=1e-5)


def test_a_batch_with_too_few_partners_gets_a_warning():
    trainer = SmartAugmentation(linear_classifier(), pointwise(0.5, 0.5))
    with pytest.warns(UserWarning, match="larger batch"):
        compiled(trainer, run_eagerly=True).fit(pixels(4, 2, 2, 1), Y[:4], verbose=0)


@pytest.mark.parametrize("has_sgd", [False, True])
def test_gmcems_three_networks_each_descend_the_papers_loss(has_sgd):
    x, y, spy = pixels(6, 2, 2, 1), Y[:6], Spy()
    generator = linear((6,), 4, before=[spy], after=[layers.Reshape((2, 2, 1))], seed=1)
    model, judge = linear_classifier(), linear((2, 2, 1), 1, seed=2)
    options = {"discriminator_optimizer": keras.optimizers.SGD(0.5)} if has_sgd else {}
    trainer = GMCEM(model, generator, judge, noise=2, learning_rate=0.1, **options)
    adams = [keras.optimizers.Adam(0.1, beta_1=0.5) for _ in range(2)]
    c, g = Twin(model.weights[0]), Twin(generator.weights[0], adams[0])
    d = Twin(judge.weights[0], keras.optimizers.SGD(0.5) if has_sgd else adams[1])

    def check_step():
        logs = stepped(trainer, x, y)
        # Two draws of noise, and then a one-hot class.
        codes, fresh = spy.seen[-2:]
        assert codes.shape == fresh.shape == (6, 6) and (codes != fresh)[:, :2].all()
        fakes, labels = codes @ g.value, codes[:, 2:].argmax(1)
        both = np.r_[flat(x), (fakes + 1) * 127.5], np.r_[y, labels]

        def generator_loss(kernel):
            fakes, labels = fresh @ kernel, fresh[:, 2:].argmax(1)
            entropies = cross_entropies(c.value, (fakes + 1) * 127.5, labels)
            return entropies.mean() - special.log_expit(fakes @ d.value).mean()

        expected = {
            "discriminator_loss": d.descend(
                lambda w: judge_loss(w, x / 127.5 - 1, fakes)
            ),
            "loss": c.descend(lambda w: cross_entropies(w, *both).mean()),
            "generator_loss": g.descend(generator_loss),
        }
        for twin in (d, c, g):
            twin.check(1e-4)
        assert logs == pytest.approx(expected, rel=1e-4)

    # Adam's first step shows only the gradient's sign, and its second also the size.
    for _ in range(2):
        trainer.reset_metrics()
        check_step()


def test_a_given_optimizer_gets_loss_scaling_once_in_half_precision():
    judge = linear((2, 2, 1), 1)
    judge.dtype_policy = "mixed_float16"
    sgd = keras.optimizers.SGD(0.01)
    for given in (sgd, keras.optimizers.LossScaleOptimizer(sgd)):
        trainer = GMCEM(keras.Sequential(), None, judge, discriminator_optimizer=given)
        assert trainer.discriminator_optimizer.inner_optimizer is sgd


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
def test_gmcems_fakes_come_to_show_the_class_that_was_asked_for():
    trainer = compiled(GMCEM(classifier(), noise=4, learning_rate=2e-3, seed=0), 0.003)
    trainer.fit(np.tile(X, (60, 1, 1, 1)), np.tile(Y, 60), epochs=2, verbose=0)
    corners = trainer.generate(Y, seed=0).reshape(64, 2, 4, 2, 4).mean((2, 4))
    assert np.mean(corners.reshape(64, 4).argmax(1) == Y) > 0.9


def test_cycle_gans_four_networks_each_descend_their_loss():
    networks = [pointwise(factor) for factor in (0.8, -0.5, 0.3, 1.4)]
    judges = {"discriminator": networks[2], "style_discriminator": networks[3]}
    gan = CycleGAN(*networks[:2], **judges, cycle_weight=2, learning_rate=0.1)
    twins = [Twin(one.weights[0], keras.optimizers.SGD(0.1)) for one in networks[:2]]
    twins += [
        Twin(one.weights[0], keras.optimizers.Adam(0.1, beta_1=0.5))
        for one in networks[2:]
    ]
    images, styled = pixels(3, 2, 2, 1), pixels(3, 2, 2, 1, seed=1) // 3
    a, b = images / 127.5 - 1, styled / 127.5 - 1

    def check_step():
        logs = stepped(gan, images, styled, rate=0.1, loss=None)
        forward, backward, judge_a, judge_b = (twin.value for twin in twins)

        def cycle(forward, backward):
            return sum(np.abs(backward * forward * x - x).mean() for x in (a, b))

        def loss(forward, backward):
            scores = judge_b * forward * a, judge_a * backward * b
            return sum(np.mean((s - 1) ** 2) for s in scores) + 2 * cycle(
                forward, backward
            )

        def judged(real, fakes):
            return lambda w: np.mean((w * real - 1) ** 2 + (w * fakes) ** 2) / 2

        twins[0].descend(lambda w: loss(w, backward))
        twins[1].descend(lambda w: loss(forward, w))
        judges_losses = [
            twins[2].descend(judged(a, backward * b)),
            twins[3].descend(judged(b, forward * a)),
        ]
        for twin in twins:
            twin.check()
        expected = {
            "loss": loss(forward, backward),
            "cycle_error": cycle(forward, backward),
            "discriminator_loss": np.mean(judges_losses),
        }
        assert logs == pytest.approx(expected, rel=1e-4)

    for _ in range(2):
        gan.reset_metrics()
        check_step()


@pytest.mark.slow
@pytest.mark.long
def test_cycle_gan_learns_a_tint_and_keeps_the_content():
    grey, gan = X.repeat(3, 3), CycleGAN(learning_rate=2e-3)
    red = (squares(50, seed=1)[0] * [1, 0.4, 0.4]).astype("uint8")
    gan.compile(keras.optimizers.Adam(2e-3, beta_1=0.5))
    gan.fit(np.tile(grey, (100, 1, 1, 1)), red, batch_size=16, verbose=0)
    styled = np.asarray(gan.augmenter(probability=1.0)(grey), float)
    assert np.abs(styled - X * [1, 0.4, 0.4]).mean() < 8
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
