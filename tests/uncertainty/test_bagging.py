import functools
import random
import signal
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from sklearn import metrics

from keras_hidden.uncertainty import bagging
from tests.core.storing import fail_to_sync
from tests.support import ROOT, assert_same_arrays, normal
from tests.uncertainty.models import Subclassed, assert_sums_up, classifier, net

X = normal(600, 6)
Y = X[:, :3].argmax(1)


def build_model():
    return classifier(loss="sparse_categorical_crossentropy")


def bag(build=build_model, data=(X[:20], Y[:20]), members=2, **options):
    return bagging(build, data, members, **{"verbose": 0, "seed": 0, **options})


class Tally(keras.Model):
    """Counts how often it is trained on each example, and adds up their weights."""

    def __init__(self):
        super().__init__()
        self.head = layers.Dense(1)
        self.seen = self.add_weight(shape=(2, 20), initializer="zeros", trainable=False)

    def call(self, x):
        return self.head(x)

    def compute_loss(self, x, y, y_pred, sample_weight, training=True):
        rows = keras.ops.one_hot(keras.ops.cast(x[:, 0], "int32"), 20)
        weights = keras.ops.stack([keras.ops.ones_like(sample_weight), sample_weight])
        self.seen.assign_add(weights @ rows)
        return keras.ops.mean(y_pred**2) * 0


@functools.cache
def trained():
    return bag(data=(X, Y), members=3, batch_size=200, epochs=2)


def test_each_member_draws_n_examples_of_which_63_percent_are_distinct():
    draws = trained().out_of_bag.draws
    assert draws.sum(1).tolist() == [600] * 3
    np.testing.assert_allclose((draws > 0).mean(1), 1 - (1 - 1 / 600) ** 600, atol=0.04)
    assert len(np.unique(draws, axis=0)) == 3


def test_out_of_bag_uses_only_members_that_missed_the_example():
    out = trained().out_of_bag
    passes = np.array([model(X) for model in trained().members])
    missed = out.draws == 0
    np.testing.assert_array_equal(out.rows, np.flatnonzero(missed.any(0)))
    for index, row in enumerate(out.rows[:40]):
        assert_sums_up(out.prediction[index], passes[missed[:, row], row])
    y, mean = Y[out.rows], out.prediction.mean
    assert out.scores["accuracy"] == pytest.approx(np.mean(mean.argmax(1) == y))
    expected = metrics.log_loss(y, mean)
    assert out.scores["negative_log_likelihood"] == pytest.approx(expected, 1e-5)


def test_members_train_on_their_draws_with_the_weights_of_a_dataset():
    def build():
        model = Tally()
        model.compile("sgd", "mse")
        return model

    x = np.arange(20, dtype="float32")[:, None]
    data = tf.data.Dataset.from_tensor_slices((x, x, x[:, 0] + 1)).batch(8)
    ensemble = bag(build, data, epochs=2)
    for model, draws in zip(ensemble.members, ensemble.out_of_bag.draws, strict=True):
        np.testing.assert_array_equal(
            model.seen, [2 * draws, 2 * draws * (x[:, 0] + 1)]
        )
        assert model.optimizer.iterations == 6
    assert ensemble.built


def test_a_seed_repeats_everything_and_leaves_the_global_generator_alone():
    before = random.getstate()
    first = bag(epochs=2, batch_size=5)
    assert random.getstate() == before
    keras.utils.set_random_seed(7)
    assert_same_arrays(bag(epochs=2, batch_size=5).get_weights(), first.get_weights())


def test_each_member_has_callbacks_of_its_own():
    stop = keras.callbacks.EarlyStopping("loss", min_delta=1e9, patience=2)
    ensemble = bag(epochs=9, callbacks=[stop])
    assert [len(model.history.epoch) for model in ensemble.members] == [3, 3]


def test_several_inputs_and_outputs_with_text():
    def build():
        inputs = [keras.Input((), dtype="string"), keras.Input((6,))]
        words = layers.TextVectorization(vocabulary=["a"], output_mode="count")
        hidden = layers.Concatenate()([words(inputs[0]), inputs[1]])
        heads = [layers.Dense(1, name="size"), layers.Dense(1, "sigmoid", name="kind")]
        model = keras.Model(inputs, [head(hidden) for head in heads])
        model.compile("sgd", ["mse", "binary_crossentropy"])
        return model

    x, y = [np.array(["a", "b a"] * 10), X[:20]], [X[:20, 0], Y[:20] % 2]
    out = bag(build, (x, y)).out_of_bag
    expected = metrics.mean_squared_error(y[0][out.rows], out.prediction[0].mean)
    assert out.scores[0]["mean_squared_error"] == pytest.approx(expected, 1e-5)
    assert "accuracy" in out.scores[1]


def test_shared_weights_and_optimizers_are_refused():
    dense, optimizer = layers.Dense(1), keras.optimizers.SGD()

    def with_one_optimizer():
        model = Subclassed(layers.Dense(1))
        model.compile(optimizer, "mse")
        return model

    for build in (lambda: net(dense, loss="mse"), with_one_optimizer):
        with pytest.raises(ValueError, match="share trainable weights or an optimizer"):
            bag(build)


def test_equal_starts_get_a_warning():
    def build():
        start = keras.initializers.GlorotUniform(seed=1)
        return net(layers.Dense(1, kernel_initializer=start), loss="mse")

    with pytest.warns(UserWarning, match="same weights"):
        bag(build, epochs=0)


def test_empty_data_and_nan_get_a_message():
    with pytest.raises(ValueError, match=r"`data`.* at least 1"):
        bag(data=(X[:0], Y[:0]))
    x = np.concatenate([X[:10], X[:10] * np.nan])
    with pytest.raises(ValueError, match="`data` contains NaN"):
        bag(lambda: net(layers.Dense(1), loss="mse"), (x, Y[:20]))


def with_dropout(rate=0.5, dtype=None):
    stages = (
        layers.Dense(8, dtype=dtype),
        layers.Dropout(rate),
        layers.Dense(3, "softmax"),
    )
    model = keras.Sequential([keras.Input((6,)), *stages])
    model.compile("adam", "sparse_categorical_crossentropy", jit_compile=False)
    return model


def resumable(build=with_dropout, **options):
    return bag(build, **{"epochs": 3, "batch_size": 5, **options})


@functools.cache
def unbroken():
    return resumable()


def assert_same_ensembles(first, second):
    assert_same_arrays(first.get_weights(), second.get_weights())
    assert first.out_of_bag.scores == second.out_of_bag.scores


def in_last_epoch_of_second_member(action):
    epochs = []

    def count(epoch, logs):
        epochs.append(epoch)
        if len(epochs) == 6:
            action()

    return keras.callbacks.LambdaCallback(on_epoch_begin=count)


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_ensemble_of_an_unbroken_one(tmp_path):
    script = f"""
from tests.uncertainty.test_bagging import in_last_epoch_of_second_member, resumable
stall = in_last_epoch_of_second_member(lambda: input("stalled\\n"))
resumable(directory={str(tmp_path)!r}, callbacks=[stall])
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, **pipes) as process:
        assert process.stdout.readline() == b"stalled\n"
        with pytest.raises(RuntimeError, match=f"{tmp_path} is in use"):
            resumable(directory=tmp_path)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    fits = []
    watch = keras.callbacks.LambdaCallback(on_train_begin=fits.append)
    resumed = resumable(directory=tmp_path, callbacks=[watch])
    assert len(fits) == 1
    assert_same_ensembles(resumed, unbroken())
    first, expected = resumed.members[0], unbroken().members[0]
    assert first.history.history == expected.history.history
    assert_same_arrays(first.optimizer.variables, expected.optimizer.variables)


@pytest.mark.slow
def test_a_directory_outlives_a_full_disk_and_damage_and_refuses_others(
    tmp_path, monkeypatch
):
    def shuffled():
        data = tf.data.Dataset.from_tensor_slices((X[:20], Y[:20]))
        return data.shuffle(20, seed=random.getrandbits(16)).batch(5)

    def run(build=lambda: with_dropout(dtype="bfloat16"), **change):
        options = {"data": shuffled(), "directory": tmp_path, "seed": None}
        return resumable(build, **options | change)

    with monkeypatch.context() as patch:
        fail_to_sync(patch, after=4)
        with pytest.raises(OSError, match=r"Make room.*member-1\.npz"):
            run()
    whole, path = run(), tmp_path / "member-0.npz"
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match=r"member-0\.npz is damaged.*Delete it"):
        run()
    path.unlink()
    for member, expected in zip(run(members=3).members, whole.members, strict=False):
        assert_same_arrays(member.get_weights(), expected.get_weights())
    for change, what in [
        ({"build": lambda: with_dropout(0.1, "bfloat16")}, "rate is 0.5"),
        ({"data": shuffled().take(2)}, "data is"),
        ({"epochs": 4}, "epochs is 3"),
        ({"class_weight": {0: 2.0}}, "class_weight is None"),
        ({"callbacks": [keras.callbacks.EarlyStopping("loss")]}, "EarlyStopping"),
    ]:
        with pytest.raises(ValueError, match=f"another bagging: .*{what}"):
            run(**change)


@pytest.mark.slow
def test_members_keep_their_backups_checkpoints_and_logs_apart(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    writers = [
        keras.callbacks.BackupAndRestore(tmp_path / "backup"),
        keras.callbacks.ModelCheckpoint(tmp_path / "last.keras"),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    with pytest.raises(KeyboardInterrupt):
        resumable(callbacks=[*writers, in_last_epoch_of_second_member(interrupt)])
    other_draws = resumable(callbacks=writers[:1], seed=1)
    assert other_draws.members[1].history.epoch == [0, 1, 2]
    resumed = resumable(callbacks=writers)
    assert resumed.members[1].history.epoch == [2]
    assert_same_ensembles(resumed, unbroken())
    for index, member in enumerate(resumed.members):
        saved = keras.saving.load_model(tmp_path / f"member-{index}-last.keras")
        assert_same_arrays(saved.get_weights(), member.get_weights())
        log = (tmp_path / f"member-{index}-log.csv").read_text()
        assert (
            float(log.splitlines()[-1].split(",")[1])
            == member.history.history["loss"][-1]
        )
