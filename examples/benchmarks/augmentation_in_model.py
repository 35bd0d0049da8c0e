"""Measures RandAugment inside a model, on whichever device is there.

    python examples/benchmarks/augmentation_in_model.py
    KERAS_BACKEND=jax python examples/benchmarks/augmentation_in_model.py

The batch stays on the device, and each call waits for its result. Keras's layer runs
as a graph on TensorFlow, where it does not compile. torchvision, if it is installed,
takes the images one by one, since on a batch it draws only once.
"""

import argparse
import os
import pathlib
import statistics
import time
from collections.abc import Callable
from importlib.util import find_spec

# The frameworks share one GPU, so none may take all of its memory at the start.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import keras
import numpy as np
from augmentation import parse, usual_batch_size
from photographs import photographs

import keras_hidden as kh

# Augments the batch, and gives the name of its device when that is done.
Step = Callable[[], str]


def in_model(layer: keras.Layer, images: np.ndarray, compiles: bool) -> Step:
    inputs = keras.Input(images.shape[1:], dtype="uint8")
    model = keras.Model(inputs, layer(inputs))
    batch = keras.ops.convert_to_tensor(images)
    state = [variable.value for variable in model.non_trainable_variables]
    if keras.backend.backend() == "jax":
        import jax

        call = jax.jit(lambda s, x: model.stateless_call([], s, x, training=True))

        def jax_step() -> str:
            result, state[:] = call(state, batch)
            return str(result.block_until_ready().device)

        return jax_step

    import tensorflow as tf

    graph = tf.function(lambda x: model(x, training=True), jit_compile=compiles)

    def step() -> str:
        result = graph(batch)
        tf.test.experimental.sync_devices()
        return result.device.partition("device:")[2]

    return step


def in_torch(images: np.ndarray) -> Step:
    import torch
    from torchvision.transforms import v2

    device = "cuda" if torch.cuda.is_available() else "cpu"
    batch = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous().to(device)
    transform = v2.RandAugment(fill=128)

    def step() -> str:
        result = torch.stack([transform(image) for image in batch])
        torch.get_device_module(device).synchronize()
        return str(result.device)

    return step


LIBRARIES: dict[str, Callable[[np.ndarray], Step]] = {
    "keras_hidden": lambda images: in_model(kh.augment.RandAugment(), images, True),
    "keras": lambda images: in_model(
        keras.layers.RandAugment(factor=0.3, interpolation="nearest"), images, False
    ),
    "torchvision": in_torch,
}


def calls_per_second(step: Step, seconds: float) -> float:
    start, done = time.perf_counter(), 0
    while not done or time.perf_counter() - start < seconds:
        step()
        done += 1
    return done / (time.perf_counter() - start)


def compare(images: np.ndarray, names: list[str], turns: int, seconds: float) -> None:
    """Lets the libraries take turns, and prints a table."""
    steps = {name: LIBRARIES[name](images) for name in names}
    devices = {name: step() for name, step in steps.items()}
    rounds = [
        {name: calls_per_second(step, seconds) for name, step in steps.items()}
        for _ in range(turns)
    ]
    rates = {n: len(images) * statistics.median(r[n] for r in rounds) for n in steps}
    print("| Library | Device | Images/s |\n|---|---|--:|")
    for name, rate in rates.items():
        print(f"| {name} | {devices[name]} | {rate:,.0f} |")
    if (ours := rates.pop("keras_hidden", None)) and rates:
        best = max(rates, key=rates.__getitem__)
        print(f"\nkeras_hidden is {ours / rates[best]:.2f} times as fast as {best}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--data", type=pathlib.Path, help="a folder of JPEG photographs")
    add("--size", type=int, default=224)
    installed = list(filter(find_spec, LIBRARIES))
    add("--libraries", nargs="+", choices=installed, default=installed)
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=2.0, help="the length of a round")
    options = parse(parser)
    images = photographs(options.data, options.size, usual_batch_size(options.size))
    compare(images, options.libraries, options.rounds, options.seconds)


if __name__ == "__main__":
    main()
