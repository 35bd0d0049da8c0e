"""The data gives no gradient, so each step in the window halves the one weight."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, optimizers

import keras_hidden as kh
from keras_hidden.callbacks import RegularizationWindow

ZEROS = np.zeros((8, 1), "float32")


def dense(**options):
    return layers.Dense(1, use_bias=False, kernel_initializer="ones", **options)


def net(*stages):
    return keras.Sequential([keras.Input((1,)), *stages])


def compiled(model, optimizer=None, **options):
    model.compile(optimizer or optimizers.SGD(1.0), "mse", **options)
    return model


def decayed(**options):
    return compiled(net(dense()), optimizers.SGD(1.0, weight_decay=0.5), **options)


def penalized(**options):
    stage = dense(kernel_regularizer=keras.regularizers.L2(0.25))
    return compiled(net(stage), **options)


def tied(**options):
    zero = net(layers.Dense(1, use_bias=False, kernel_initializer="zeros"))
    return compiled(kh.regularizers.TiedModel(net(dense()), zero, 0.25), **options)


def contractive(**options):
    return compiled(net(kh.layers.ContractivePenalty(dense(), 0.25)), **options)


def fit(model, *callbacks, epochs=3, **options):
    """Four steps an epoch."""
    options |= {"batch_size": 2, "callbacks": list(callbacks), "verbose": 0}
    return model.fit(ZEROS, ZEROS, epochs=epochs, **options).history


def halvings(model):
    return -np.log2(model.trainable_weights[0].numpy().item())


class Interruption(keras.callbacks.Callback):
    def on_train_batch_begin(self, batch, logs=None):
        if self.model.optimizer.iterations.numpy() == 4:
            raise KeyboardInterrupt


@pytest.mark.parametrize("make", [decayed, penalized, tied, contractive])
def test_worked_example_shrinks_within_the_window_alone(make):
    model, seen = make(jit_compile=True), []
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: seen.append(halvings(model))
    )
    history = fit(model, RegularizationWindow(start=2, end=5, unit="step"), watch)
    assert seen == [0, 0, 1, 2, *[3] * 8]
    assert history["regularized"] == [1, 0, 0]
    assert model.jit_compile is True


@pytest.mark.parametrize(
    "options", [{"steps_per_execution": 4}, {"run_eagerly": True}], ids=str
)
def test_edges_are_exact_however_steps_are_run(options):
    model = decayed(**options)
    fit(model, RegularizationWindow(start=0.25, end=1.5))
    assert halvings(model) == 5


def test_neither_an_edge_nor_a_second_fit_traces_again():
    model, traces = penalized(), []
    model.layers[0].activation = lambda x: traces.append(None) or x
    window = RegularizationWindow(end=2)
    fit(model, window, epochs=1)
    count = len(traces)
    fit(model, window)
    assert (len(traces), halvings(model)) == (count, 8)


@pytest.mark.parametrize("make", [decayed, penalized, tied, contractive])
def test_a_checkpoint_from_outside_the_window_is_whole_and_goes_on(make, tmp_path):
    path, window = tmp_path / "model.keras", {"start": 1.5, "end": 2.25}
    model = make(run_eagerly=True)
    checkpoint = keras.callbacks.ModelCheckpoint(path)
    fit(model, RegularizationWindow(**window), checkpoint, epochs=1)

    loaded = keras.saving.load_model(path)

    fit(loaded, RegularizationWindow(**window), epochs=2)
    assert halvings(loaded) == 3
    fit(loaded, epochs=1)
    assert halvings(loaded) == 7


def test_a_backup_resumes_the_window(tmp_path):
    def run(model, *more):
        backup = keras.callbacks.BackupAndRestore(tmp_path / "backup")
        fit(model, RegularizationWindow(end=6, unit="step"), backup, *more)
        return model

    with pytest.raises(KeyboardInterrupt):
        run(decayed(run_eagerly=True), Interruption())
    assert halvings(run(decayed(run_eagerly=True))) == 6


@pytest.mark.parametrize("window", [{"end": 1.5}, {"end": 6, "unit": "step"}], ids=str)
def test_initial_epoch_places_a_new_optimizer(window):
    model = decayed(run_eagerly=True)
    fit(model, RegularizationWindow(**window), initial_epoch=1)
    assert halvings(model) == 2


def test_an_interrupted_fit_leaves_no_window_behind():
    model = penalized()
    with pytest.raises(KeyboardInterrupt):
        fit(model, RegularizationWindow(end=0.5), Interruption())
    fit(model, epochs=1)
    assert halvings(model) == 2 + 4


def test_validation_loss_follows_the_window():
    model = penalized()
    window = RegularizationWindow(start=1, end=2)
    history = fit(model, window, validation_data=(ZEROS, ZEROS))
    assert history["val_loss"] == [0, 0.25 / 256, 0]
    assert model.evaluate(ZEROS, ZEROS, verbose=0) == 0.25 / 256


def test_activity_regularizers_are_confined_and_other_losses_are_not():
    class Divergence(layers.Layer):
        def call(self, x):
            self.add_loss(keras.ops.ones(()))
            return x

    stage = layers.Identity(activity_regularizer=lambda x: 2 * len(x) + 0 * x[0, 0])
    model = compiled(net(dense(), stage, Divergence()), run_eagerly=True)
    assert fit(model, RegularizationWindow(end=1), epochs=2)["loss"] == [3, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda o: optimizers.LossScaleOptimizer(optimizers.SGD(**o)), 4),
        (
            lambda o: optimizers.MultiOptimizer(
                optimizers.OptimizerMap(optimizers.SGD(**o))
            ),
            4,
        ),
        (lambda o: optimizers.AdamW(**o, gradient_accumulation_steps=2), 2),
        (
            lambda o: optimizers.Muon(1.0, adam_weight_decay=0.5, exclude_layers=["."]),
            4,
        ),
    ],
    ids=["loss_scale", "multi", "accumulation", "muon"],
)
def test_decay_is_found_in_any_optimizer(make, expected):
    optimizer = make({"learning_rate": 1.0, "weight_decay": 0.5})
    model = compiled(net(dense()), optimizer)
    fit(model, RegularizationWindow(start=1, end=2))
    assert halvings(model) == expected


def test_a_model_that_the_first_step_builds_is_confined_from_that_step():
    def unbuilt(**options):
        stage = dense(kernel_regularizer=keras.regularizers.L2(0.25))
        return compiled(keras.Sequential([stage]), **options)

    model = unbuilt()
    fit(model, RegularizationWindow(start=2))
    assert halvings(model) == 4
    with pytest.raises(ValueError, match="needs a built model"):
        fit(unbuilt(run_eagerly=True), RegularizationWindow(start=2))


@pytest.mark.slow
def test_replicas_share_the_window(strategy):
    with strategy.scope():
        model = decayed()
    fit(model, RegularizationWindow(start=1, end=2))
    assert (halvings(model), model.optimizer.weight_decay) == (4, 0.5)


def test_data_of_unknown_length_needs_steps():
    data = (
        tf.data.Dataset.from_tensors((ZEROS, ZEROS)).repeat(4).filter(lambda *_: True)
    )
    model, options = decayed(run_eagerly=True), {"verbose": 0, "shuffle": False}
    with pytest.raises(ValueError, match="steps_per_epoch"):
        model.fit(data, callbacks=[RegularizationWindow(end=1)], **options)
    model.fit(data, callbacks=[RegularizationWindow(end=3, unit="step")], **options)
    assert halvings(model) == 3


def test_a_window_that_cannot_work_is_refused():
    class Idle(keras.Sequential):
        def train_step(self, data):
            return {"loss": keras.ops.zeros(())}

    with pytest.raises(ValueError, match="nothing to confine"):
        fit(compiled(net(dense())), RegularizationWindow(end=1))
    with pytest.raises(ValueError, match="one RegularizationWindow"):
        fit(decayed(), RegularizationWindow(end=1), RegularizationWindow(start=2))
    idle = Idle([keras.Input((1,)), dense(kernel_regularizer="l2")])
    with pytest.raises(ValueError, match="makes none"):
        fit(compiled(idle), RegularizationWindow(end=1))
