"""Several workers and devices, and the other backend, each in a process of its own."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import python

pytestmark = pytest.mark.slow

TWO_SERVICE_WORKERS = """
import keras, numpy as np, tensorflow as tf, keras_hidden as kh
service = tf.data.experimental.service
dispatcher = service.DispatchServer()
config = service.WorkerConfig(dispatcher.target.split("://")[1])
workers = [service.WorkerServer(config) for _ in range(2)]
distribute = service.distribute("parallel_epochs", dispatcher.target)
"""


def test_a_tf_data_service_gives_each_worker_and_epoch_its_own_draws():
    script = """
layer = kh.augment.Compose([kh.augment.RandAugment(), kh.augment.GaussianNoise(20.0)])
stream = layer.stream(np.full((8, 8, 8, 3), 99, "uint8"), batch_size=4)
served = stream.apply(distribute)
images = [bytes(x) for _ in range(2) for batch in served for x in batch.numpy()]
print(len(images), len(set(images)))
"""
    assert python("-c", TWO_SERVICE_WORKERS + script).split() == ["32", "32"]


def test_a_tf_data_service_gives_each_worker_its_own_order_of_uda_examples():
    script = """
x = np.arange(32, dtype="uint8").reshape(32, 1, 1, 1)
flip = kh.augment.RandomFlip()
uda = kh.training.UDA(keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(2)]))
stream = uda.stream((x, x), x, augment=flip, batch_size=32, ratio=1)
served = stream.apply(distribute)
batches = [inputs for _ in range(2) for inputs, _ in served]
for name in ("labeled", "unlabeled"):
    print(len({bytes(batch[name].numpy()) for batch in batches}))
"""
    assert python("-c", TWO_SERVICE_WORKERS + script).split() == ["4", "4"]


def test_two_workers_learn_and_end_with_the_same_weights():
    with socket.socket() as one, socket.socket() as two:
        for free in (one, two):
            free.bind(("127.0.0.1", 0))
        workers = [f"127.0.0.1:{free.getsockname()[1]}" for free in (one, two)]

    def work(index):
        options = ("--workers", *workers, "--index", index, "--steps", 100)
        return python("examples/multi_worker.py", *options, timeout=300)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(work, (0, 1))
    assert first == second
    assert float(re.search(r"accuracy ([\d.]+)%", first)[1]) > 70


def test_a_worker_refuses_to_train_for_no_steps():
    options = ("--workers", "127.0.0.1:0", "--index", 0, "--steps", 0)
    with pytest.raises(AssertionError, match="--steps must be at least 1, not 0"):
        python("examples/multi_worker.py", *options, timeout=300)


def test_data_parallel_on_jax_trains_as_one_device_does():
    script = """
import keras, numpy as np, keras_hidden as kh
from keras import layers
x = np.random.default_rng(0).uniform(0, 255, (32, 8, 8, 3)).astype("float32")

def weights():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([
        keras.Input((8, 8, 3)), kh.augment.RandomFlip(), layers.Rescaling(1 / 255),
        layers.Conv2D(4, 3), kh.layers.BatchRenormalization(), layers.Flatten(),
        kh.layers.ScheduledDropout(0.5), kh.layers.WeightNormalization(layers.Dense(2)),
    ])
    model.compile("sgd", "mse")
    hooks = [kh.callbacks.LSUV(x), kh.callbacks.CurriculumDropout()]
    model.fit(x, np.ones((32, 2)), 16, 2, callbacks=hooks, shuffle=False, verbose=0)
    return model.weights

alone = weights()
keras.distribution.set_distribution(keras.distribution.DataParallel())
for one, two in zip(alone, spread := weights(), strict=True):
    np.testing.assert_allclose(one.numpy(), two.numpy(), atol=1e-3)
print(len(spread[0].value.devices()))
"""
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    assert python("-c", script, KERAS_BACKEND="jax", **flags).split()[-1] == "2"


def test_the_contracts_first_three_points_hold_on_jax():
    # On JAX, a test's "graph" or `False` form is its XLA form again.
    chosen = "(test_1_ or test_2_ or test_3_) and not graph and not False"
    output = python("-m", "pytest", "tests/contract", "-k", chosen, KERAS_BACKEND="jax")
    assert " passed" in output
