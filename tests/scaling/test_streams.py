"""Streams under auto-sharding, on the tf.data service, and in checkpoints."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.distribute.input_ops import auto_shard_dataset  # noqa: TID251

import keras_hidden as kh
from tests.scaling import streams
from tests.scaling.streams import (
    COUNT,
    IDS,
    IMAGES,
    assert_each_once_with_fresh_draws,
    examples,
    stream,
)
from tests.support import ROOT, free_ports, python

service = tf.data.experimental.service


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    streams.write_files(folder := tmp_path_factory.mktemp("examples"))
    return folder


def order(epoch):
    return [number for number, _ in epoch]


@pytest.mark.parametrize("workers", [2, 3, 13])
def test_shards_with_seeds_of_their_own_divide_a_shuffled_stream(workers):
    flip = kh.augment.RandomFlip
    shards = [
        flip(seed=index).stream((IMAGES, IDS), batch_size=4, shuffle=True)
        for index in range(min(workers, 3))
    ]
    found = [
        number
        for index in range(workers)
        for number in order(
            examples(auto_shard_dataset(shards[index % 3], workers, index))
        )
    ]
    assert sorted(found) == list(IDS) != found


def test_more_workers_than_batches_are_refused(folder):
    with pytest.raises(tf.errors.InvalidArgumentError, match="not enough"):
        list(auto_shard_dataset(stream("arrays", folder, 0), 16, 0))


def test_unseeded_streams_have_orders_of_their_own(folder):
    tf.random.set_seed(None)
    first, second = (order(examples(stream("arrays", folder, None))) for _ in range(2))
    assert first != second


def test_a_zip_with_other_data_is_sharded_in_step_or_refused(folder):
    numbers = tf.data.Dataset.from_tensor_slices(IDS).batch(4)
    zipped = tf.data.Dataset.zip(stream("in order", folder, 0), numbers)
    pairs = [pair for index in (0, 1) for pair in auto_shard_dataset(zipped, 2, index)]
    assert sum(len(others) for _, others in pairs) == COUNT
    for (_, own), others in pairs:
        np.testing.assert_array_equal(own, others)
    with pytest.raises(tf.errors.NotFoundError, match="unshardable"):
        zipped = tf.data.Dataset.zip(stream("arrays", folder, 0), numbers)
        auto_shard_dataset(zipped, 2, 0)


def test_the_workers_of_a_smote_stream_get_each_original_row_once():
    x, y = np.arange(40.0)[:, None] ** 1.5, [0] * 30 + [1] * 10
    for policy in ("DATA", "FILE"):
        rows = []
        for index in (0, 1):
            data = kh.tabular.smote_stream(x, y, seed=0, batch_size=4)
            data = auto_shard_dataset(streams.with_policy(data, policy), 2, index)
            rows += [float(row[0]) for batch, _ in data for row in batch]
        assert len(rows) == len(set(rows)) == 60 and set(rows) > set(x[:, 0])


@pytest.mark.slow
def test_two_workers_of_a_strategy_get_each_example_once(folder):
    addresses = [f"127.0.0.1:{port}" for port in free_ports(2)]

    def work(index):
        arguments = ("-m", "tests.scaling.streams", folder, index, *addresses)
        return json.loads(python(*arguments, timeout=400))

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(work, (0, 1)))
    for case, first, second in zip(streams.SHARDED, *results, strict=True):
        print(case)
        epochs = [one + other for one, other in zip(first, second, strict=True)]
        assert_each_once_with_fresh_draws(epochs)
        assert min(map(len, first + second)) > COUNT // 3
        is_shuffled = case[0] in ("arrays", "files")
        assert (order(epochs[0]) != order(epochs[1])) == is_shuffled


WORKER = """
import sys, tensorflow as tf, keras_hidden
service = tf.data.experimental.service
config = service.WorkerConfig(sys.argv[1], heartbeat_interval_ms=50)
worker = service.WorkerServer(config)
print("ready", flush=True)
worker.join()
"""


@pytest.fixture(scope="module")
def served():
    """Has two workers in other processes serve a dataset."""
    dispatcher = service.DispatchServer()
    command = [sys.executable, "-c", WORKER, dispatcher.target.split("://")[1]]
    workers = [
        subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) for _ in range(2)
    ]
    try:
        assert [one.stdout.readline() for one in workers] == [b"ready\n"] * 2
        yield lambda data, mode: data.apply(service.distribute(mode, dispatcher.target))
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["arrays", "files", "records", "dataset"])
def test_a_distributed_epoch_has_each_example_once(served, folder, kind):
    for seed in (None, 0):
        data = served(stream(kind, folder, seed), "distributed_epoch")
        assert_each_once_with_fresh_draws([examples(data), examples(data)])


@pytest.mark.slow
def test_a_distributed_epoch_can_drop_the_remainder(served, folder):
    data = stream("arrays", folder, 0, drop_remainder=True)
    epochs = [examples(served(data, "distributed_epoch"))]
    assert_each_once_with_fresh_draws(epochs, COUNT // 4 * 4)
    data = stream("dataset", folder, 0, drop_remainder=True)
    assert {len(y) for _, y in served(data, "distributed_epoch")} == {4}


@pytest.mark.slow
def test_a_distributed_epoch_has_new_batches_each_time(served):
    tf.random.set_seed(None)
    ids = np.arange(1001)
    noise = kh.augment.GaussianNoise(1.0)
    data = noise.stream((np.zeros((1001, 1)), ids), batch_size=8, shuffle=True)
    data = served(data, "distributed_epoch")
    first, second = ({frozenset(np.array(y)) for _, y in data} for _ in range(2))
    assert sorted(one for batch in first for one in batch) == list(ids)
    assert len(first & second) < 5


@pytest.mark.slow
@pytest.mark.parametrize("seed", [None, 0])
def test_parallel_epochs_draw_anew_on_each_worker(served, folder, seed):
    data = served(stream("arrays", folder, seed), "parallel_epochs")
    found = examples(data) + examples(data)
    assert sorted(order(found)) == sorted(list(IDS) * 4)
    assert len({pixels for _, pixels in found}) == 4 * COUNT


@pytest.mark.slow
def test_each_worker_has_its_own_order_of_uda_examples(served):
    tf.random.set_seed(None)
    x = np.arange(32, dtype="uint8").reshape(32, 1, 1, 1)
    net = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(2)])
    options = {"augment": kh.augment.RandomFlip(), "batch_size": 32, "ratio": 1}
    data = served(kh.training.UDA(net).stream((x, x), x, **options), "parallel_epochs")
    batches = [inputs for _ in range(2) for inputs, _ in data]
    for name in ("labeled", "unlabeled"):
        assert len({bytes(batch[name].numpy()) for batch in batches}) == 4


@pytest.mark.slow
def test_what_a_service_cannot_do_raises(served):
    ramp = kh.augment.GaussianNoise(lambda epoch: 1.0 + epoch).stream(IMAGES)
    with pytest.raises(tf.errors.InvalidArgumentError, match="cannot follow a sched"):
        list(served(ramp, "distributed_epoch"))
    texts = kh.text.EDA(synonyms={"a": ["b"]}).stream(["a b c"] * 8)
    with pytest.raises(tf.errors.OpError, match="callback"):
        list(served(texts, "distributed_epoch"))


def resumed(data, path, steps):
    iterator = iter(data.repeat())
    tf.train.Checkpoint(iterator=iterator).read(str(path)).assert_consumed()
    return examples(next(iterator) for _ in range(steps))


def saved(data, path, before, after):
    iterator = iter(data.repeat())
    for _ in range(before):
        next(iterator)
    tf.train.Checkpoint(iterator=iterator).write(str(path))
    return examples(next(iterator) for _ in range(after))


# An epoch has 13 batches. Near its end, all that is left has been prefetched.
@pytest.mark.parametrize("kind", ["arrays", "dataset"])
def test_a_checkpoint_resumes_in_mid_epoch_and_goes_on_to_the_next(kind, tmp_path):
    first, second = (stream(kind, tmp_path, 0) for _ in range(2))
    for before in (15, 25, 26):
        expected = saved(first, tmp_path / "state", before, 30)
        assert resumed(second, tmp_path / "state", 30) == expected


@pytest.mark.slow
def test_a_checkpoint_resumes_in_another_process(folder, tmp_path):
    tf.random.set_seed(None)
    cases = [("files", 0, 30), ("records", 0, 30), ("arrays", None, 10)]
    expected = [
        saved(stream(kind, folder, seed), tmp_path / kind, 16, steps)
        for kind, seed, steps in cases
    ]
    script = f"""
import pathlib, sys
from tests.scaling.test_streams import resumed, stream
folder, states = map(pathlib.Path, sys.argv[1:])
print([resumed(stream(k, folder, seed), states / k, n) for k, seed, n in {cases}])
"""
    assert python("-c", script, folder, tmp_path).strip() == str(expected)
