"""Augmentation in tf.data."""

import threading

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_hidden as kh
from keras_hidden.augment import Compose, Cutout, RandAugment, RandomCrop, RandomFlip
from tests.augment import pillow
from tests.support import pixels, python

Dataset = tf.data.Dataset
X, Y = pixels(10, 8, 8, 3), np.arange(10)
# A crop of this image shows where it was taken: one of 62,500 places.
PLACES = np.stack(np.mgrid[:250, :250], axis=-1).astype("uint8")


def collect(stream, part=None):
    return np.concatenate([x if part is None else x[part] for x in stream])


def places(stream):
    return [tuple(np.ravel(crop)) for crop in stream]


def with_threads(stream, count):
    options = tf.data.Options()
    options.threading.private_threadpool_size = count
    return stream.with_options(options)


def test_a_seed_repeats_every_epoch_whatever_the_threads_and_no_draw_is_shared():
    data = Dataset.from_tensors(PLACES).repeat(40)
    runs = []
    for threads in (1, 8):
        tf.random.set_seed(threads)
        stream = with_threads(RandomCrop(1, seed=7).stream(data), threads)
        for _ in range(threads % 3):
            iter(stream)  # As `fit` does.
        runs.append(places(stream) + places(stream.repeat(2)))
    assert runs[0] == runs[1]
    assert len(set(runs[0])) == 120
    assert not set(runs[0]) & set(places(RandomCrop(1, seed=8).stream(data)))


def test_streams_without_a_seed_differ():
    layer, data = RandomCrop(1), Dataset.from_tensors(PLACES).repeat(3)
    assert places(layer.stream(data)) != places(layer.stream(data))


def test_a_parallel_map_never_repeats_a_draw():
    crop = Compose([RandomCrop(1)], seed=0)
    data = Dataset.from_tensors(np.stack([PLACES] * 2)).repeat(1000)
    mapped = with_threads(data.map(crop, num_parallel_calls=8), 8)
    assert len(set(places(mapped) + places(mapped))) == 2000


@pytest.mark.parametrize("how", ["map", "stream"])
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("data", [X, (X, Y), (X, Y, Y / 9), {"images": X, "id": Y}])
def test_structure_length_and_targets_are_kept(how, batched, data):
    dataset, layer = Dataset.from_tensor_slices(data), Cutout(100, fill_value=0)
    dataset = dataset.batch(4) if batched else dataset
    result = dataset.map(layer) if how == "map" else layer.stream(dataset)
    assert result.element_spec == dataset.element_spec
    assert len(result) == len(dataset)
    for actual, given in zip(result, dataset, strict=True):
        for a, b in zip(tf.nest.flatten(actual), tf.nest.flatten(given), strict=True):
            np.testing.assert_array_equal(a, b * 0 if a.dtype == tf.uint8 else b)


def test_batches_larger_than_a_chunk_and_a_short_last_one_keep_their_order(monkeypatch):
    monkeypatch.setenv("KERAS_HIDDEN_KERNELS", "xla")
    images = pixels(700, 8, 8, 3)
    result = collect(RandomFlip(seed=0).stream(images, batch_size=300))
    kept, flipped = ((result == x).all((1, 2, 3)) for x in (images, images[:, :, ::-1]))
    assert (kept ^ flipped).all() and 300 < flipped.sum() < 400


def test_arrays_are_shuffled_anew_each_epoch_with_their_labels():
    def make():
        return Cutout(2, probability=0, seed=0).stream(
            (X, Y), batch_size=4, shuffle=True
        )

    stream = make()
    assert len(stream) == 3
    orders = []
    for _ in range(2):
        images, labels = map(np.concatenate, zip(*stream, strict=True))
        np.testing.assert_array_equal(images, X[labels])
        assert sorted(labels) == list(Y)
        orders.append(list(labels))
    assert orders[0] != orders[1]
    assert orders[0] == list(collect(make(), 1))


def test_a_py_dataset_is_streamed():
    class Halves(keras.utils.PyDataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            return X[6 * index :][:6], Y[6 * index :][:6]

    stream = Cutout(100, fill_value=0).stream(Halves())
    assert len(stream) == 2 and not collect(stream, 0).any()
    np.testing.assert_array_equal(collect(stream, 1), Y)


class Growing(keras.utils.PyDataset):
    """Each batch has its own size. With a barrier, four must be loading at once."""

    barrier = None

    def __len__(self):
        return 8

    def __getitem__(self, index):
        if self.barrier:
            self.barrier.wait(timeout=60)
        return [np.full((2, 4 + index, 5, 3), index, "uint8"), np.full(2, index)]


@pytest.mark.parametrize("processes", [False, True])
def test_a_py_dataset_may_vary_in_size_and_loads_with_its_workers(processes):
    data = Growing(workers=4, use_multiprocessing=processes)
    stream = RandomFlip().stream(data)
    data.barrier = None if processes else threading.Barrier(4)
    found = [(x.shape[1], int(np.max(x)), int(y[0])) for x, y in stream]
    assert found == [(4 + index, index, index) for index in range(8)]


@pytest.mark.parametrize("kind", ["memmap", "hdf5", "large"])
def test_no_large_array_is_copied(kind, tmp_path):
    shape = (10, 1100, 1100, 3) if kind == "large" else X.shape
    if kind == "hdf5":
        images = h5py.File(tmp_path / "x.h5", "w").create_dataset("x", shape, "uint8")
    elif kind == "memmap":
        images = np.memmap(tmp_path / "x", "uint8", "w+", shape=shape)
    else:
        images = np.zeros(shape, "uint8")
    stream = RandomCrop(2).stream((images, Y), batch_size=4, shuffle=True)
    # A copy would not see this.
    images[:] = np.broadcast_to(np.uint8(Y).reshape(10, 1, 1, 1), shape)
    crops, labels = map(np.concatenate, zip(*stream, strict=True))
    assert crops[:, 0, 0, 0].tolist() == labels.tolist() != sorted(labels)


@pytest.mark.parametrize("size", [2**31, 2**63 - 1])
def test_a_huge_batch_size_gives_all_examples(size):
    streams = [
        RandomFlip().stream((X, Y), batch_size=size),
        RandomFlip().stream(Dataset.from_tensor_slices((X, Y)), batch_size=size),
        kh.text.EDA(operations=["swap"]).stream((["a b"] * 10, Y), batch_size=size),
        kh.tabular.smote_stream(X[:, 0, 0] / 1, Y // 6, k=2, batch_size=size),
    ]
    assert [[len(y) for _, y in one] for one in streams] == [[10], [10], [10], [12]]


LARGE_PHOTOGRAPH = """
import numpy as np, tensorflow as tf
from keras_hidden import augment as A

def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024

def stream(image):
    spec = tf.TensorSpec((None, None, 3), "uint8")
    data = tf.data.Dataset.from_generator(lambda: [image], output_signature=spec)
    list(layer.stream(data))

photograph = np.full((3000, 4000, 3), 9, "uint8")
layer = A.Compose([A.RandomAffine(20), A.RandomPerspective()])
stream(photograph[:9, :9])
before = peak()
layer(photograph)
stream(photograph)
print((peak() - before) / photograph.nbytes)
"""


@pytest.mark.slow
@pytest.mark.parametrize("form", ["auto", "xla"])
def test_warping_a_large_photograph_takes_a_few_times_its_size(form):
    assert float(python("-c", LARGE_PHOTOGRAPH, KERAS_HIDDEN_KERNELS=form)) < 15


def test_outside_training_shapes_stay_and_nothing_is_random():
    layer = Compose([RandomCrop(4, 2), RandomFlip(), Cutout(2)])
    stream = layer.stream((X, Y), batch_size=4, training=False)
    assert stream.element_spec == layer.stream((X, Y), batch_size=4).element_spec
    np.testing.assert_array_equal(collect(stream, 0), X[:, 2:6, 2:6])


def varied(images):
    spec = tf.TensorSpec([None, None, 3], tf.uint8)
    return Dataset.from_generator(lambda: images, output_signature=spec)


@pytest.mark.parametrize("form", ["auto", "xla"])
def test_images_of_all_sizes_equal_pillow(form, monkeypatch):
    monkeypatch.setenv("KERAS_HIDDEN_KERNELS", form)
    images = [pixels(1 + i, 1 + 7 * i % 31, 3, seed=i) for i in range(60)]
    results = RandAugment(1, 15, seed=0).stream(varied(images))
    found = set()
    for image, result in zip(images, results, strict=True):
        candidates = pillow.rand_augment_candidates(0.5, image.shape)
        explanations = pillow.explain(image, result, candidates)
        assert explanations
        found.add(explanations[0][0])
    assert len(found) >= 12


def test_images_of_all_sizes_are_batched_after_a_crop():
    images = [pixels(8 + i, 9, 3) for i in range(5)]
    stream = RandomCrop(6).stream(varied(images), batch_size=3)
    assert [tuple(batch.shape) for batch in stream] == [(3, 6, 6, 3), (2, 6, 6, 3)]


COUNT_COMPILES = """
import pathlib, sys, numpy as np, tensorflow as tf
from keras_hidden.augment import AutoAugment, Policy

def compiles():
    return len(list(pathlib.Path(sys.argv[1]).glob("*before_optimizations.txt")))

rng = np.random.default_rng(0)
images = rng.integers(0, 256, (300, 8, 8, 3), dtype="uint8")
layer = AutoAugment("svhn")
stream = layer.stream(images, batch_size=130)
list(stream)
print(compiles())

layer.policy = Policy([[("Cutout", 0.5, 3)] * 30], mapping="tpu", sampling="budget")
list(stream)
list(AutoAugment("cifar10").stream(images, batch_size=7))
print(compiles())

varied = [rng.integers(0, 256, (n, n + 1, 3), dtype="uint8") for n in range(1, 40)]
spec = tf.TensorSpec([None, None, 3], tf.uint8)
layer.policy = "svhn"
sizes = tf.data.Dataset.from_generator(lambda: varied, output_signature=spec)
list(layer.stream(sizes))
list(map(layer, varied))
print(compiles())
"""


@pytest.mark.slow
def test_batch_sizes_policies_layers_and_image_sizes_cost_no_further_compile(tmp_path):
    output = python(
        "-c",
        COUNT_COMPILES,
        tmp_path,
        XLA_FLAGS=f"--xla_dump_to={tmp_path}",
        KERAS_HIDDEN_KERNELS="xla",
    )
    assert output.split() == ["1", "1", "1"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([0, 1, 2, 7], [1, 3, 0.5, 1]),
        ([[0], [1], [2], [1]], [1, 3, 0.5, 3]),
        ([0, 1, 0.25, 1], [1, 3, 1.5, 3]),
        ([[1, 0, 0], [0, 0.5, 0.5], [1, 1, 0], [0, 0, 0]], [1, 1.75, 2, 1]),
    ],
    ids=["ids", "column", "soft-binary", "vectors"],
)
def test_class_weights_become_sample_weights(labels, expected):
    layer, options = RandomFlip(), {"class_weight": {1: 3.0, 2: 0.5}}
    data = (X[:4], np.array(labels))
    np.testing.assert_allclose(collect(layer.stream(data, **options), 2), expected)
    weighted = layer.stream((*data, np.arange(4)), **options)
    np.testing.assert_allclose(collect(weighted, 2), np.arange(4) * expected)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((X, Y[:9]), {}, r"10 examples, but data\[1\] has shape \(9,\)"),
        (X[0], {}, "rank 4"),
        (7, {}, "must be an array"),
        (X, {"batch_size": 0}, "batch_size=0"),
        (X, {"shuffle": True, "training": False}, "nothing is random"),
        (X, {"class_weight": {0: 2}}, "labels"),
        ((X, np.eye(10)), {"class_weight": {10: 2}}, "only 10 classes"),
        ((X, Y), {"class_weight": {"cat": 2}}, "'cat'"),
        (Dataset.from_tensors(X), {"batch_size": 4}, "batched already"),
        (Dataset.from_tensors(X), {"shuffle": True}, "dataset.shuffle"),
        (Dataset.from_tensor_slices(X[..., 0]).batch(2), {}, "channel axis"),
        (Dataset.from_tensors(b"").map(tf.io.decode_image), {}, "rank is unknown"),
        (Dataset.from_tensors(b"").map(tf.io.decode_png), {}, "channels must be known"),
        (Dataset.from_tensors(X), {"drop_remainder": True}, "needs `batch_size`"),
        (X, {"batch_size": 2**63}, "batch_size=9223372036854775808"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_refused_when_the_stream_is_made(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        RandomFlip().stream(data, **options)


def test_a_folder_of_images_trains_on_two_replicas(tmp_path, strategy):
    for index, image in enumerate(X):
        (tmp_path / str(index % 2)).mkdir(exist_ok=True)
        keras.utils.save_img(tmp_path / str(index % 2) / f"{index}.png", image)
    data = keras.utils.image_dataset_from_directory(
        tmp_path, image_size=(6, 6), batch_size=4, verbose=False
    )
    with strategy.scope():
        stream = Cutout(100, fill_value=0).stream(data)
        model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.0), "mse")
    history = model.fit(stream, epochs=2, shuffle=False, verbose=0)
    # All is covered, so the model predicts its bias of 0 for labels of 0 and 1.
    np.testing.assert_allclose(history.history["loss"], 0.5, atol=0.11)
