"""Small trained models. Each recipe gives a model and a list of its inputs."""

import functools

import keras
import numpy as np
from keras import layers

import keras_hidden as kh
from keras_hidden._core.model import walk
from keras_hidden._core.model.layer_kinds import DropRate
from tests.contract import cases, kinds, test_wrappers
from tests.released import documents
from tests.support import normal, pixels

IMAGES = pixels(2, 8, 8, 3).astype("float32")


def unsettled(model):
    """Moves the weights off their starts, where a failure to load would not show."""
    for index, weight in enumerate(model.trainable_weights):
        weight.assign_add(normal(*weight.shape, scale=0.1, seed=index))
    return model


def side_by_side(chosen):
    """A branch per case. Its statistics and its schedules have begun to move."""
    data = [case.batch(2) for case in chosen]
    inputs = [keras.Input(x.shape[1:], dtype=x.dtype.name) for x in data]
    outputs = [case.new()(x) for case, x in zip(chosen, inputs, strict=True)]
    model = unsettled(keras.Model(inputs, outputs))
    drops = any(isinstance(layer, DropRate) for layer in walk.all_layers(model))
    if drops or model.trainable_weights:
        flat = keras.ops.concatenate([layers.Flatten()(y) for y in outputs], axis=1)
        trainer = keras.Model(inputs, layers.Dense(1)(flat))
        trainer.compile("adam", "mse", run_eagerly=True)
        callbacks = [kh.callbacks.CurriculumDropout(gamma=0.5)] * drops
        trainer.fit(data, np.ones(2), epochs=3, callbacks=callbacks, verbose=0)
    return model, data


def mixer(case):
    inputs = [keras.Input((8, 8, 3)), keras.Input((), dtype="int64")]
    return keras.Model(inputs, case.make()(*inputs)), [IMAGES, np.arange(2)]


@functools.cache
def wrapper(name):
    case = test_wrappers.WRAPPERS[name]
    model = test_wrappers.compiled(case)
    test_wrappers.fit(case, model, 16)
    return model, [IMAGES]


def augmenters():
    """What CycleGAN and TANDA have learned, and options that follow the epoch."""
    learned = ("learned-training.CycleGAN", "learned-training.TANDA")
    stages = [
        *(wrapper(name)[0].augmenter() for name in learned),
        kh.augment.AutoAugment(documents.SCHEDULE),
        kh.augment.GaussianNoise(lambda epoch: min(epoch, 3)),
        kh.augment.Compose([kh.augment.RandomCrop(6), layers.Rescaling(1 / 255)]),
    ]
    return keras.Sequential([keras.Input((8, 8, 3)), *stages]), [IMAGES]


def values():
    """Initializers, regularizers and the loss."""
    starts, penalties = kh.initializers, kh.regularizers
    stages = [
        layers.SimpleRNN(
            4,
            kernel_initializer=starts.Saxe(2.0, gates=1),
            recurrent_initializer=starts.PositiveDefinite(seed=1),
            bias_regularizer=penalties.ParameterTying([1, 2, 3, 4], 0.5),
        ),
        layers.Dense(4, kernel_initializer=starts.He(0.2, mode="fan_out")),
        layers.Dense(4, kernel_initializer=starts.Fixup(16, 3)),
        layers.Dense(
            3,
            kernel_initializer=starts.Xavier("sigmoid"),
            kernel_regularizer=penalties.ElasticNet(0.1, 0.25),
        ),
    ]
    model = unsettled(keras.Sequential([keras.Input((5, 3)), *stages]))
    model = kh.retrofit.add_regularizer(model, keras.regularizers.L2(0.01))
    model.compile("sgd", kh.losses.JensenShannon(from_logits=True))
    model.optimizer.build(model.trainable_weights)
    return model, [normal(2, 5, 3)]


def joined():
    """An ensemble of a model with a fixed tie, and one with a live tie."""

    def net():
        stages = [keras.Input((3,)), layers.Dense(2, "softmax")]
        return unsettled(keras.Sequential(stages))

    members = [
        kh.regularizers.TiedModel(net(), net(), 0.5, live=live)
        for live in (False, True)
    ]
    ensemble, x = kh.uncertainty.Ensemble(members, outputs="softmax"), normal(2, 3)
    ensemble(x)
    return ensemble, [x]


def calibrated():
    """A softmax and a sigmoid, with a temperature each."""
    x = keras.Input((3,))
    outputs = [layers.Dense(2, name)(x) for name in ("softmax", "sigmoid")]
    model, x = unsettled(keras.Model(x, outputs)), normal(40, 3)
    best = [np.array(y) > 0.5 for y in model(x)]
    labels = [y ^ (np.arange(40) % 8 == 0)[:, None] for y in best]
    return kh.uncertainty.calibrate(model, (x, labels), verbose=0), [x[:2]]


def retrofitted():
    """Edits inside attention, and dropout that is added there."""
    inputs = keras.Input((5, 4))
    x = layers.MultiHeadAttention(2, 2, dropout=0.25)(inputs, inputs)
    x = layers.Attention(use_scale=True, dropout=0.5)([x, inputs])
    x = layers.AdditiveAttention(dropout=0.5)([x, inputs])
    model = kh.retrofit.replace_dropout(keras.Model(inputs, x))
    model = kh.retrofit.wrap(model, kh.layers.WeightNormalization)
    model = kh.retrofit.add_dropout(model, 0.5, layers="query", verbose=0)
    return unsettled(model), [normal(2, 5, 4)]


def scheduled():
    """Keras's recurrent layers and cells, as `replace_dropout` leaves them."""
    rates = {"dropout": 0.25, "recurrent_dropout": 0.5}
    cells = (layers.LSTMCell, layers.GRUCell, layers.SimpleRNNCell)
    plain = (layers.LSTM, layers.GRU, layers.SimpleRNN)
    convolutional = (layers.ConvLSTM1D, layers.ConvLSTM2D, layers.ConvLSTM3D)

    def converted(layer, shape):
        layer.build(shape)
        return kh.layers.with_scheduled_dropout(layer)

    x = keras.Input((3, 2))
    outputs = [layers.RNN([converted(k(2, **rates), (None, 2)) for k in cells])(x)]
    outputs += [converted(kind(2, **rates), x.shape)(x) for kind in plain]
    for rank, kind in enumerate(convolutional, 1):
        maps = layers.Reshape((3, *[1] * rank, 2))(x)
        outputs.append(converted(kind(2, 1, **rates), maps.shape)(maps))
    return unsettled(keras.Model(x, outputs)), [normal(2, 3, 2)]


def for_classes(wanted):
    """Named recipes that may hold these classes. A contract case is recipe enough."""
    families = {}
    for case in cases.ALL:
        if (name := case.export.split(".")[-1]) not in wanted:
            continue
        if isinstance(case, kinds.LayerCase):
            families.setdefault(case.family, []).append(case)
        elif isinstance(case, kinds.MixerCase):
            yield name, functools.partial(mixer, case)
        elif isinstance(case, kinds.WrapperCase):
            yield name, functools.partial(wrapper, case.id)
    for family, chosen in families.items():
        yield family, functools.partial(side_by_side, chosen)
    for recipe in (values, joined, scheduled, augmenters, retrofitted, calibrated):
        yield recipe.__name__, recipe
