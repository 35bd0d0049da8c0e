"""Options that follow the epoch, and the callback that keeps it in step."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_hidden import augment
from keras_hidden.augment import Compose, GaussianNoise, RandAugment, SaltAndPepper
from keras_hidden.callbacks import AugmentationScheduler
from tests.support import pixels

ZEROS = np.zeros((6, 50), "float32"), np.zeros(6)


def epochs(stream, count):
    return [
        np.concatenate([keras.tree.flatten(batch)[0] for batch in stream])
        for _ in range(count)
    ]


def test_rand_augments_magnitude_follows_the_epoch_also_after_saving():
    layer = RandAugment(1, lambda epoch: min(30, 15 * epoch), ops=["Posterize"])
    config = json.loads(json.dumps(keras.saving.serialize_keras_object(layer)))
    for one in (layer, keras.saving.deserialize_keras_object(config)):
        stream = one.stream(np.full((5, 1, 1, 1), 255, "uint8"), batch_size=2)
        assert [set(x.ravel()) for x in epochs(stream, 4)] == [
            {255},
            {252},
            {240},
            {240},
        ]


def odd(epoch):
    return 0.5 * (epoch % 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: Compose([augment.Cutout(2)], probability=lambda epoch: epoch % 2 == 1),
        lambda: augment.RandomErasing(probability=odd),
        lambda: augment.RandomAffine(30, magnitude=odd, interpolation="nearest"),
        lambda: augment.RandomPerspective(odd, interpolation="nearest"),
        lambda: augment.ColorJitter(0.5, magnitude=odd),
        lambda: augment.FancyPCA(odd, covariance="imagenet"),
        lambda: augment.MixUp(odd),
        lambda: augment.CutMix(odd),
        lambda: SaltAndPepper(odd),
    ],
)
def test_a_schedule_switches_a_layer_off_and_on(make):
    x = pixels(16, 6, 6, 3)
    stream = make().stream((x, np.ones(16)), batch_size=8)
    assert [np.array_equal(one, x) for one in epochs(stream, 3)] == [True, False, True]


def test_a_ramp_fails_only_in_the_epoch_where_it_leaves_its_range():
    layer = SaltAndPepper(lambda epoch: epoch, value_range=(1, 2))
    stream = layer.stream(ZEROS)
    assert [x.all() for x in epochs(stream, 2)] == [False, True]
    with pytest.raises(
        tf.errors.InvalidArgumentError, match="`amount` fails at epoch 2"
    ):
        list(stream)
    with pytest.raises(ValueError, match=r"fails at epoch 0.*stddev=None"):
        GaussianNoise(lambda epoch: None)


def test_a_schedule_is_refused_where_there_is_no_epoch():
    layer = GaussianNoise(odd)
    model = keras.Sequential([keras.Input((50,)), layer])
    for call in (layer, lambda x: model(x, training=True)):
        with pytest.raises(ValueError, match="needs the epoch"):
            call(ZEROS[0])
    with pytest.raises(ValueError, match="never ends"):
        layer.stream(tf.data.Dataset.from_tensors(ZEROS).repeat())


def losses(data, hooks, **options):
    """Each epoch's mean input."""
    model = keras.Sequential(
        [keras.Input((50,)), keras.layers.Dense(50, kernel_initializer="identity")]
    )
    model.compile(keras.optimizers.SGD(0.0), lambda _, y: keras.ops.mean(y, axis=1))
    options = {"epochs": 5, "shuffle": False, "verbose": 0, **options}
    return model.fit(data, callbacks=hooks, **options).history["loss"]


def ramp():
    return SaltAndPepper(
        lambda epoch: epoch / 5, salt_share=1, value_range=(0, 1), seed=0
    )


@pytest.mark.slow
@pytest.mark.parametrize("repeated", [False, True])
def test_fit_gets_the_streams_own_epochs_despite_looks_and_resuming(repeated):
    expected = [x.mean() for x in epochs(ramp().stream(ZEROS, batch_size=2), 5)]
    assert expected == pytest.approx([0, 0.2, 0.4, 0.6, 0.8], abs=0.1)
    for start in (0, 3):
        layer = ramp()
        stream = layer.stream(ZEROS, batch_size=2)
        look = keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda *_, s=stream: list(s)
        )
        hooks = [AugmentationScheduler(layer if repeated else stream), look]
        options = {"steps_per_epoch": 3} if repeated else {}
        data = stream.repeat() if repeated else stream
        found = losses(data, hooks, initial_epoch=start, **options)
        assert found == pytest.approx(expected[start:], abs=1e-6)


@pytest.mark.slow
def test_a_run_resumes_from_a_backup_with_the_batches_of_an_unbroken_one(tmp_path):
    def run(stop=None):
        def crash(epoch, logs):
            if epoch == stop:
                raise KeyboardInterrupt

        stream = ramp().stream(ZEROS, batch_size=2, shuffle=True)
        hooks = [
            AugmentationScheduler(stream),
            keras.callbacks.BackupAndRestore(tmp_path),
        ]
        return losses(
            stream, [*hooks, keras.callbacks.LambdaCallback(on_epoch_begin=crash)]
        )

    unbroken = run()
    with pytest.raises(KeyboardInterrupt):
        run(stop=2)
    assert run() == unbroken[2:]


def test_the_scheduler_refuses_what_it_cannot_keep_in_step():
    member = ramp()
    stream = Compose([member]).stream(ZEROS, batch_size=2)
    with pytest.raises(ValueError, match="not one of its members"):
        losses(stream, [AugmentationScheduler(member)])
    with pytest.raises(
        ValueError, match="has 2 steps, but a pass over the stream has 3"
    ):
        losses(stream.repeat(), [AugmentationScheduler(stream)], steps_per_epoch=2)


@pytest.mark.parametrize("between", [lambda one: one, lambda one: one.prefetch(1)])
def test_a_stream_that_another_reads_follows_fit_too(between):
    data = tf.data.Dataset.from_tensor_slices(
        (np.full((4, 2, 2, 1), 255, "uint8"), np.zeros(4))
    )
    cutout = augment.Cutout(64, fill_value=0, probability=lambda epoch: epoch != 3)
    train = augment.RandomFlip().stream(between(cutout.stream(data)), batch_size=2)
    # Its loss is the mean pixel.
    model = keras.Sequential([keras.layers.GlobalAveragePooling2D()])
    model.compile("sgd", "mae")
    options = {"initial_epoch": 2, "epochs": 5, "shuffle": False, "verbose": 0}
    history = model.fit(train, callbacks=[AugmentationScheduler(train)], **options)
    assert history.history["loss"] == [0, 255, 0]
