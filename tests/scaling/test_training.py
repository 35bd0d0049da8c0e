"""Several workers and devices, and the other backend, each in a process of its own."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import free_ports, python

pytestmark = pytest.mark.slow


def test_two_workers_learn_and_end_with_the_same_weights():
    workers = [f"127.0.0.1:{port}" for port in free_ports(2)]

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
