"""Every form of `data` that `fit` takes, handed to every function that takes it."""

import functools

import h5py
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers, tree

import keras_hidden as kh
from keras_hidden._core.data.source import Source
from tests.support import assert_same_arrays

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(3, 2, (16, 3)).astype("float32")
IMAGES = RANDOM.integers(0, 256, (16, 4, 4, 3)).astype("float32")
TEXTS = np.array([f"word{i} and some more" for i in range(16)], object)
LABELS = np.arange(16) % 2


class Halves(keras.utils.PyDataset):
    def __init__(self, x, y):
        super().__init__()
        self.batches = [(x[:8], y[:8]), (x[8:], y[8:])]

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.batches[index]


class Loader:
    """As PyTorch's: it can be read again, and its batches are lists."""

    def __init__(self, x, y):
        self.batches = Halves(x, y).batches

    def __iter__(self):
        return map(list, self.batches)


def memmap(x, y, folder):
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r"), y


def hdf5(x, y, folder):
    return h5py.File(folder / "x.h5", "w").create_dataset("x", data=x), y


FORMS = {
    "weights": lambda x, y, _: (x, y, np.ones(len(y), "float32")),
    "tensors": lambda x, y, _: (tf.constant(x), tf.constant(y)),
    "lists": lambda x, y, _: (x.tolist(), y.tolist()),
    "list_of_inputs": lambda x, y, _: ([x], y),
    "dict": lambda x, y, _: ({"images": x}, y),
    "pandas": lambda x, y, _: (
        {1: pd.Series, 2: pd.DataFrame}.get(x.ndim, np.asarray)(x),
        pd.Series(y, index=range(100, 116)),
    ),
    "memmap": memmap,
    "hdf5": hdf5,
    "dataset": lambda x, y, _: tf.data.Dataset.from_tensor_slices((x, y)).batch(8),
    "py_dataset": lambda x, y, _: Halves(x, y),
    "generator": lambda x, y, _: (batch for batch in Halves(x, y).batches),
    "loader": lambda x, y, _: Loader(x, y),
}


def net(x=TABLE):
    """The same weights each time. Its input has the name that the dicts use."""
    keras.utils.set_random_seed(0)
    inputs = keras.Input(x.shape[1:], name="images")
    hidden = layers.Flatten()(inputs)
    hidden = kh.layers.WeightNormalization(layers.Dense(4, "relu"))(hidden)
    hidden = layers.Dropout(0.5)(layers.BatchNormalization()(hidden))
    model = keras.Model(inputs, layers.Dense(2, "softmax")(hidden))
    model.compile("sgd", "sparse_categorical_crossentropy", run_eagerly=True)
    return model


def prefit(name, **options):
    def run(data):
        getattr(kh.prefit, name)(model := net(), data, seed=0, verbose=0, **options)
        return model.get_weights()

    return run


def callback(make):
    def run(data):
        model = net()
        history = model.fit(TABLE, LABELS, callbacks=[make(data)], verbose=0).history
        return model.get_weights(), list(history.values())

    return run


def joined(stream):
    """The inputs and labels of a whole pass."""
    batches = [tree.flatten(batch)[:2] for batch in stream.as_numpy_iterator()]
    return [np.concatenate(column) for column in zip(*batches, strict=True)]


def bagging(data):
    ensemble = kh.uncertainty.bagging(
        lambda: keras.models.clone_model(net()),
        data,
        2,
        batch_size=16,
        seed=0,
        verbose=0,
    )
    return ensemble.get_weights()


def fancy_pca(data):
    (layer := kh.augment.FancyPCA()).adapt(data, verbose=0)
    return layer.covariance


def preview(data):
    figure = kh.augment.RandomFlip(seed=0).preview(data, count=1, draws=1)
    return np.array(figure.axes[0].images[0].get_array())


def uda(data):
    noise = kh.augment.GaussianNoise(0.1)
    stream = kh.training.UDA(net()).stream(data, TABLE, noise, batch_size=8, ratio=1)
    return np.sort(
        np.concatenate([tree.flatten(x["labeled"])[0] for x, *_ in stream]), 0
    )


def search(function, **options):
    def run(data):
        def build_model():
            return net(IMAGES)

        result = function(
            build_model, data, ops=["Invert"], seed=0, verbose=0, **options
        )
        return [trial.error is None for trial in result.history]

    return run


ON_TABLES = {
    **{
        name: prefit(name)
        for name in ("lsuv", "weight_norm", "active_fraction", "reinitialize")
    },
    "data_dependent": prefit("data_dependent", between_layers=False),
    "batch_statistics": prefit("batch_statistics", batch_size=8),
    "LSUV": callback(lambda data: kh.callbacks.LSUV(data, seed=0, verbose=0)),
    "SignalMonitor": callback(kh.callbacks.SignalMonitor),
    "normalize_inputs": lambda data: kh.retrofit.normalize_inputs(net(), data)(TABLE),
    "diagnose": lambda data: [
        row.output.mean for row in kh.diagnose(net(), data).layers
    ],
    "mc_predict": lambda data: (
        kh.uncertainty.mc_predict(net(), data, 2, 0, 8, verbose=0).mean
    ),
    "calibrate": lambda data: (
        kh.uncertainty.calibrate(net(), data, verbose=0).temperature
    ),
    "predict_uncertainty": lambda data: (
        kh.uncertainty.Ensemble([net(), net()])
        .predict_uncertainty(data, verbose=0)
        .mean
    ),
    "bagging": bagging,
    "UDA.stream": uda,
}
ON_IMAGES = {
    "stream": lambda data: joined(kh.augment.Resize(2).stream(data)),
    "preview": preview,
    "FancyPCA.adapt": fancy_pca,
}
SEARCHES = {
    "auto_augment": search(kh.search.auto_augment, trials=1, epochs=1),
    "fast_auto_augment": search(
        kh.search.fast_auto_augment, trials=1, epochs=1, folds=1, draws=1
    ),
    "population_based_augment": search(
        kh.search.population_based_augment, population=2, epochs=2, interval=1
    ),
}
FUNCTIONS = {
    **{name: (TABLE, run) for name, run in ON_TABLES.items()},
    **{name: (IMAGES, run) for name, run in (ON_IMAGES | SEARCHES).items()},
    "EDA.stream": (
        TEXTS,
        lambda data: joined(kh.text.EDA(synonyms={}).stream(data, probability=0)),
    ),
}
SLOW = {"bagging", *SEARCHES}
COMMON = ("pandas", "dataset", "generator")


@functools.cache
def from_arrays(name):
    x, run = FUNCTIONS[name]
    return run((x, LABELS))


def cases():
    for name in FUNCTIONS:
        for form in FORMS:
            if name != "EDA.stream" or form not in ("memmap", "hdf5", "dict"):
                is_slow = name in SLOW or form not in COMMON
                marks = [pytest.mark.slow] if is_slow else []
                yield pytest.param(name, form, marks=marks)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "form"), list(cases()))
def test_the_result_is_that_of_plain_arrays(name, form, tmp_path):
    x, run = FUNCTIONS[name]
    data = FORMS[form](x, LABELS, tmp_path)
    if form == "dict" and name in ON_IMAGES:
        data = {"images": x, "labels": LABELS}
    found, expected = map(tree.flatten, (run(data), from_arrays(name)))
    assert len(found) == len(expected) > 0
    if name == "batch_statistics":  # Only the first mean is the same for any batches.
        found, expected = found[:6], expected[:6]
    for ours, theirs in zip(found, expected, strict=True):
        if np.asarray(theirs).dtype == object:
            np.testing.assert_array_equal(ours, theirs)
        else:
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


def test_a_frame_of_mixed_columns_becomes_floats():
    frame = pd.DataFrame({"count": [1, 2], "share": [0.5, 0.25], "flag": [True, False]})
    (inputs,) = Source(frame).inputs()
    assert (inputs.dtype, inputs.tolist()) == ("float32", [[1, 0.5, 1], [2, 0.25, 0]])


def test_a_generator_that_is_used_up_is_named():
    stream = kh.augment.RandomFlip().stream(iter([IMAGES, IMAGES]))
    assert len(list(stream)) == 2
    with pytest.raises(tf.errors.OpError, match="only once"):
        list(stream)


def test_an_endless_generator_serves_a_sample():
    def endless():
        while True:
            yield TABLE, LABELS

    assert len(kh.prefit.lsuv(net(), endless(), samples=40, verbose=0)) == 2


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("photos", "from_directory"),
        (None, "must be an array"),
        ([[1.0, 2.0], [3.0]], "differ in length"),
        ((TABLE, LABELS[:3]), "a row for each of its 16"),
        (iter(()), "is empty"),
    ],
)
def test_what_is_no_data_is_refused(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kh.diagnose(net(), data)


@pytest.mark.slow
def test_tensors_and_loaders_of_pytorch_are_streamed():
    import torch

    tensors = torch.tensor(IMAGES), torch.tensor(LABELS)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*tensors), 8)
    for data in (tensors, loader):
        assert_same_arrays(ON_IMAGES["stream"](data), from_arrays("stream"))
