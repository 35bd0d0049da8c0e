"""What holds for each export of `kh.training`: copies, and data without examples."""

import copy
import functools
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from keras_hidden import augment, training
from tests.support import assert_same_arrays, pixels
from tests.training.planted import LOSS, linear, linear_classifier

X, Y = pixels(12, 2, 2, 1), np.arange(12) % 4


def pointwise(channels=1):
    return keras.Sequential([keras.Input((2, 2, channels)), layers.Conv2D(1, 1)])


# With the options that give the authors' settings, and with functions that no `.keras`
# file can hold.
MAKERS = {
    "AdversarialAutoAugment": lambda: (linear_classifier(), {"ops": ["Invert"]}),
    "AugMixConsistency": lambda: (
        linear_classifier(),
        {"augment": augment.RandomFlip()},
    ),
    "CycleGAN": lambda: (
        pointwise(),
        {
            "backward": pointwise(),
            "discriminator": pointwise(),
            "style_discriminator": pointwise(),
        },
    ),
    "GMCEM": lambda: (
        linear_classifier(),
        {
            "generator": linear((104,), 4, after=[layers.Reshape((2, 2, 1))]),
            "discriminator": linear((2, 2, 1), 1),
            "discriminator_optimizer": keras.optimizers.SGD(0.01, momentum=0.5),
        },
    ),
    "ISDA": lambda: (linear_classifier(), {}),
    "SmartAugmentation": lambda: (linear_classifier(), {"blender": pointwise(2)}),
    "TANDA": lambda: (
        [np.fliplr, functools.partial(np.roll, shift=1), augment.RandomFlip()],
        {"length": 2, "distance_layer": -2},
    ),
    "UDA": lambda: (linear_classifier(), {"annealing": "linear"}),
    "UncertaintySampling": lambda: (
        linear_classifier(),
        {"ops": ["Invert"], "mixup": True, "then": augment.MixUp(1.0, probability=0.5)},
    ),
}
each_model = pytest.mark.parametrize("name", training.__all__)


def make(name):
    first, options = MAKERS[name]()
    return getattr(training, name)(first, **options)


def compiled(trainer, **options):
    loss = "categorical_crossentropy" if hasattr(trainer, "model") else None
    trainer.compile(keras.optimizers.SGD(0.1, momentum=0.5), loss, **options)
    return trainer


def fit(trainer):
    data = X, np.eye(4, dtype="float32")[Y]
    if isinstance(trainer, training.CycleGAN):
        data = X, 255 - X
    if isinstance(trainer, training.UDA):
        data = dict.fromkeys(["labeled", "unlabeled", "augmented"], X), data[1]
    trainer.fit(*data, initial_epoch=1, epochs=2, shuffle=False, verbose=0)


def state(trainer):
    """All weights, and all variables of the compiled optimizer and of the others."""
    holders = [trainer, *trainer._flatten_layers()]
    values = [value for holder in holders for value in vars(holder).values()]
    optimizers = [one for one in values if isinstance(one, keras.Optimizer)]
    return [*trainer.weights, *(v for one in optimizers for v in one.variables)]


def check_copy(trainer, twin, parts=lambda trainer: trainer.weights):
    assert type(twin) is type(trainer) and twin.compiled == trainer.compiled
    for name in trainer._ARGUMENTS:
        assert getattr(twin, name) == getattr(trainer, name)
    assert_same_arrays(*([v.numpy() for v in parts(one)] for one in (trainer, twin)))
    assert not {*map(id, state(trainer))} & {*map(id, state(twin))}


# Keras says this of any model that is copied between `compile` and `fit`.
@pytest.mark.filterwarnings("ignore:Skipping variable loading")
@pytest.mark.slow
@each_model
def test_it_copies_and_pickles_fresh_compiled_and_after_fit(name):
    def copies():
        return copy.deepcopy(trainer), pickle.loads(pickle.dumps(trainer))

    trainer = make(name)
    for twin in copies():
        check_copy(trainer, twin)
    compiled(trainer, run_eagerly=True)
    for twin in copies():
        check_copy(trainer, twin)
    fit(trainer)
    for twin in copies():
        check_copy(trainer, twin, state)

    before = trainer.get_weights()
    fit(twin)
    assert_same_arrays(trainer.get_weights(), before)
    assert any((a != b).any() for a, b in zip(twin.get_weights(), before, strict=True))
    if name == "GMCEM":
        assert type(twin.discriminator_optimizer) is keras.optimizers.SGD
    if name == "UncertaintySampling":
        assert twin.then.probability == 0.5


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_copy_of_tanda_keeps_its_own_lambdas_and_its_vocabulary():
    steps = [lambda text: text.upper(), lambda text: text[::-1]]
    vectorize = layers.TextVectorization()
    vectorize.adapt(["a cat"])
    tanda = training.TANDA(steps, 1, vectorize=vectorize, recurrent=False)
    compiled(tanda, run_eagerly=True).fit(["a cat"], verbose=0)
    check_copy(tanda, twin := copy.deepcopy(tanda), state)
    assert twin.transformations == tanda.transformations == steps
    assert twin.vectorize.get_vocabulary() == vectorize.get_vocabulary()
    assert set(twin.augmenter(seed=0)("a cat", 20)) == {"A CAT", "tac a"}


@each_model
def test_data_without_examples_is_refused_by_name(name):
    trainer = compiled(make(name))
    no_batches = tf.data.Dataset.from_tensors((X, Y)).take(0)
    calls = [
        ("x", lambda: trainer.fit(X[:0], Y[:0])),
        ("x", lambda: trainer.fit([], [])),
        ("x", lambda: trainer.fit({"images": X[:0]}, Y[:0])),
        ("x", lambda: trainer.fit(no_batches)),
        ("y", lambda: trainer.fit(X, X[:0])),
        ("validation_data", lambda: trainer.fit(X, Y, validation_data=(X[:0], Y[:0]))),
        ("x", lambda: trainer.evaluate(X[:0], Y[:0])),
        ("x", lambda: trainer.predict(X[:0])),
        ("x", lambda: trainer.train_on_batch(X[:0], Y[:0])),
    ]
    for argument, call in calls:
        with pytest.raises(ValueError, match=f"`{argument}` is empty"):
            call()


@pytest.mark.filterwarnings("ignore:Your input ran out")
@pytest.mark.parametrize("metrics", [None, ["accuracy"]])
def test_a_dataset_that_turns_out_to_be_empty_is_refused(metrics):
    trainer = make("SmartAugmentation")
    trainer.compile("sgd", LOSS, metrics=metrics, run_eagerly=True)
    nothing = tf.data.Dataset.from_tensors((X, Y)).filter(lambda *_: False)
    with pytest.raises(ValueError, match="`x` is empty"):
        trainer.fit(nothing, shuffle=False, verbose=0)


def test_udas_stream_names_the_part_that_is_empty():
    no_batches = tf.data.Dataset.from_tensors((X, Y)).take(0)
    for empty in ((X[:0], Y[:0]), no_batches):
        with pytest.raises(ValueError, match="`labeled` is empty"):
            make("UDA").stream(empty, X)
        with pytest.raises(ValueError, match="`unlabeled` is empty"):
            make("UDA").stream((X, Y), empty)


def test_gmcem_generates_no_images_for_no_labels():
    assert make("GMCEM").generate([]).shape == (0, 2, 2, 1)
