"""Checks the package on the device at hand, such as a GPU, against the CPU.

    python examples/benchmarks/device_check.py
    KERAS_BACKEND=jax python examples/benchmarks/device_check.py

1. Every layer and augmentation runs compiled on the device, and uncompiled on the CPU,
   from the same weights and seeds. Outputs and gradients must agree. TF32 is off.
2. A small net with the main techniques must learn on the device.
3. RandAugment is timed inside a model, beside Keras's layer and torchvision.

It needs Pillow, and on JAX no TensorFlow. It exits with 1 if anything fails.
"""

import argparse
import importlib.util
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import augmentation_in_model
import keras
import numpy as np
from keras import layers, ops, tree

import keras_hidden as kh
from keras_hidden import augment as A
from keras_hidden import layers as L

IS_JAX = keras.backend.backend() == "jax"
RANDOM = np.random.default_rng(0)
MAPS = RANDOM.normal(size=(8, 8, 8, 4)).astype("float32")
SEQUENCES, VECTORS = MAPS[:, 0], MAPS[:, 0, 0]
IMAGES = RANDOM.integers(0, 256, (16, 24, 24, 3), "uint8")
LABELED = (IMAGES, np.eye(4, dtype="float32")[np.arange(16) % 4])
# Sums run in another order on a GPU. A pixel may round the other way, and a warp that
# samples nearest may take a neighbour where it lands on the edge between two.
TOLERANCE, SHARE_OF_PIXELS = 1e-3, 0.005


def convolution() -> layers.Layer:
    return layers.Conv2D(4, 3, activation="tanh")


CASES: list[tuple[Callable[[], layers.Layer], Any]] = [
    (L.BatchInstanceNormalization, MAPS),
    (L.BatchRenormalization, MAPS),
    (L.InstanceNormalization, MAPS),
    (L.MeanOnlyBatchNormalization, MAPS),
    (L.SwitchableNormalization, MAPS),
    (L.ScaleNorm, VECTORS),
    (L.GraphNorm, SEQUENCES),
    (L.ScalarBias, VECTORS),
    (L.ScalarMultiplier, VECTORS),
    (lambda: L.FixupBlock(4, num_branches=4), MAPS),
    (lambda: L.LayerScale(0.5), MAPS),
    (lambda: L.StochasticDepth(0.5), MAPS),
    (lambda: L.DropBlock(0.25, 3), MAPS),
    (lambda: L.ScheduledDropout(0.5), MAPS),
    (lambda: L.MaxPoolingDropout1D(2, rate=0.5), SEQUENCES),
    (lambda: L.MaxPoolingDropout2D(2, rate=0.5), MAPS),
    (lambda: L.MaxPoolingDropout3D(2, rate=0.5), MAPS.reshape(2, 4, 8, 8, 4)),
    (
        lambda: L.WordDropout(layers.Embedding(9, 4), 0.5),
        RANDOM.integers(0, 9, (8, 8), "int32"),
    ),
    (lambda: L.WeightNormalization(convolution()), MAPS),
    (lambda: L.SpectralNormalization(convolution()), MAPS),
    (lambda: L.DropConnect(layers.Dense(4), 0.5), VECTORS),
    (lambda: L.Shakeout(convolution(), 0.5), MAPS),
    (lambda: L.ContractivePenalty(layers.Dense(4, "tanh"), 1.0), VECTORS),
    (lambda: L.LSTM(4), SEQUENCES),
    (lambda: L.LSTM(4, normalization="layer", recurrent_dropout=0.5), SEQUENCES),
    (lambda: L.GRU(4, normalization="batch", dropout=0.5), SEQUENCES),
    (lambda: layers.RNN(L.LSTMCell(4, normalization="batch")), SEQUENCES),
    (lambda: layers.RNN(L.GRUCell(4, recurrent_dropout=0.5)), SEQUENCES),
    (A.RandAugment, IMAGES),
    (lambda: A.RandAugment(interpolation="bilinear"), IMAGES),
    (A.TrivialAugment, IMAGES),
    (A.AutoAugment, IMAGES),
    (A.AugMix, IMAGES),
    (A.RandomFlip, IMAGES),
    (lambda: A.RandomCrop(16), IMAGES),
    (lambda: A.RandomResizedCrop(16), IMAGES),
    (lambda: A.Resize(16), IMAGES),
    (lambda: A.RandomAffine(30), IMAGES),
    (A.RandomPerspective, IMAGES),
    (A.RandomElastic, IMAGES),
    (A.RandomQuarterTurn, IMAGES),
    (lambda: A.ScaleJitter(16), IMAGES),
    (lambda: A.PolicyOp("Rotate", 20), IMAGES),
    (lambda: A.Lambda(ops.sqrt), IMAGES),
    (lambda: A.SpecAugment(2, 2, roles="series"), SEQUENCES),
    (lambda: A.ColorJitter(0.4, 0.4, 0.4, 0.1), IMAGES),
    (A.RandomSharpness, IMAGES),
    (lambda: A.GaussianBlur(1.0), IMAGES),
    (lambda: A.FancyPCA(covariance="imagenet"), IMAGES),
    (lambda: A.GaussianNoise(0.1), MAPS),
    (A.SaltAndPepper, IMAGES),
    (lambda: A.Cutout(8), IMAGES),
    (A.RandomErasing, IMAGES),
    (A.Normalize, IMAGES),
    (A.SamplePairing, IMAGES),
    (A.MixUp, LABELED),
    (A.CutMix, LABELED),
    (lambda: A.Compose([A.RandomFlip(), A.Cutout(8)]), IMAGES),
    (lambda: A.OneOf([A.RandomFlip(), A.Cutout(8)]), IMAGES),
]


def prepare_device() -> str:
    """Turns TF32 off, and names the device."""
    if IS_JAX:
        import jax

        jax.config.update("jax_default_matmul_precision", "highest")
        return jax.devices()[0].device_kind
    import tensorflow as tf

    tf.config.experimental.enable_tensor_float_32_execution(False)
    return tf.config.list_logical_devices()[-1].name


def results(model: keras.Model, inputs: Any, trainable: Any, others: Any) -> Any:
    """The outputs in both modes, the new state, and the gradients by the weights."""

    def total(weights: Any) -> Any:
        y, _, losses = model.stateless_call(
            weights, others, inputs, training=True, return_losses=True
        )
        return ops.sum(ops.sin(y)) + sum(losses)

    found = [
        model.stateless_call(trainable, others, inputs, training=training)
        for training in (True, False)
    ]
    if not trainable:
        return found
    if IS_JAX:
        import jax

        return found, jax.grad(total)(trainable)
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(trainable)
        value = total(trainable)
    return found, tape.gradient(value, trainable, unconnected_gradients="zero")


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    if IS_JAX:
        import jax

        return jax.jit(function)
    import tensorflow as tf

    return tf.function(function, jit_compile=True, autograph=False)


def disagreement(layer: layers.Layer, inputs: Any) -> float:
    """The largest difference between the device and the CPU; above 1 is too large."""
    symbols = tree.map_structure(
        lambda x: keras.Input(x.shape[1:], dtype=x.dtype.name), inputs
    )
    model = keras.Model(symbols, layer(symbols))
    # Moved off their start, which for some layers is 0.
    weights = [
        (v.numpy() + RANDOM.normal(0, 0.1, v.shape)).astype(v.dtype)
        for v in model.trainable_variables
    ]
    arguments = (inputs, weights, [v.numpy() for v in model.non_trainable_variables])

    def run(function: Callable[..., Any], form: str) -> list[np.ndarray]:
        os.environ["KERAS_HIDDEN_KERNELS"] = form
        found = function(*tree.map_structure(ops.convert_to_tensor, arguments))
        return list(map(ops.convert_to_numpy, tree.flatten(found)))

    # The form for accelerators, even on a machine without one.
    on_device = run(compiled(lambda *given: results(model, *given)), "batched")
    with keras.device("cpu:0"):
        on_cpu = run(lambda *given: results(model, *given), "looped")
    gaps = []
    for found, expected in zip(on_device, on_cpu, strict=True):
        difference = np.abs(found.astype("float64") - expected)
        if expected.dtype == "uint8":
            gaps.append(np.mean(difference > 1) / SHARE_OF_PIXELS)
        else:
            gaps.append(difference.max() / max(np.abs(expected).max(), 1) / TOLERANCE)
    return float(np.max(gaps))


def check_layers(only: list[str] | None) -> list[str]:
    """Gives the names of those that fail, or that have no case."""
    failed, missing = (
        [],
        {
            name
            for package in (L, A)
            for name in set(package.__all__) - {"Augmentation"}
            if isinstance(kind := getattr(package, name), type)
            and issubclass(kind, layers.Layer)
        },
    )
    print("| Layer | Share of the tolerance | Seconds |\n|---|--:|--:|")
    for make, inputs in CASES:
        start, layer = time.perf_counter(), make()
        is_cell = type(layer) is layers.RNN
        missing.discard(name := type(layer.cell if is_cell else layer).__name__)
        if only and name not in only:
            continue
        try:
            gap = disagreement(layer, inputs)
        except Exception as error:
            gap = np.nan
            print(f"{name} raised {error!r}", file=sys.stderr)
        if not gap <= 1:
            failed.append(name)
        print(f"| {name} | {gap:.3f} | {time.perf_counter() - start:.1f} |", flush=True)
    os.environ.pop("KERAS_HIDDEN_KERNELS", None)
    return failed + sorted(missing)


def stripes(count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy images of level or upright stripes, and which of the two."""
    labels = np.arange(count) % 2
    waves = np.sin(np.arange(size) + RANDOM.uniform(0, 7, (count, 1)))
    images = np.where(labels[:, None, None], waves[:, None], waves[:, :, None])
    noise = RANDOM.normal(0, 20, (count, size, size, 3))
    return (128 + 70 * images[..., None] + noise).clip(0, 255).astype("uint8"), labels


def train() -> float:
    """The held-out accuracy of a net with LSUV, RandAugment and Curriculum Dropout."""
    x, y = stripes(768, 16)
    model = keras.Sequential(
        [
            keras.Input(x.shape[1:], dtype="uint8"),
            A.Compose([A.RandAugment(), A.Normalize()]),
            layers.Conv2D(8, 3, activation="relu"),
            layers.GlobalAveragePooling2D(),
            L.ScheduledDropout(0.2),
            layers.Dense(2, "softmax"),
        ]
    )
    optimizer = keras.optimizers.Adam(0.01)
    model.compile(optimizer, "sparse_categorical_crossentropy", jit_compile=True)
    callbacks = [kh.callbacks.LSUV(x, verbose=0), kh.callbacks.CurriculumDropout()]
    model.fit(x[:512], y[:512], epochs=8, callbacks=callbacks, verbose=0)
    guesses = kh.uncertainty.mc_predict(model, x[512:], verbose=0).mean.argmax(1)
    return float(np.mean(guesses == y[512:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--layers", nargs="+", help="check only the layers of these names")
    add("--size", type=int, default=224, help="the side of the images that are timed")
    add("--seconds", type=float, default=2.0, help="the length of a timed round")
    installed = list(filter(importlib.util.find_spec, augmentation_in_model.LIBRARIES))
    add("--libraries", nargs="+", choices=installed, default=installed)
    options, start = parser.parse_args(), time.perf_counter()
    keras.utils.set_random_seed(0)
    print(
        f"Keras {keras.__version__} on {keras.backend.backend()}, {prepare_device()}\n"
    )

    failed = check_layers(options.layers)
    print(f"\nHeld-out accuracy after training: {(accuracy := train()):.1%}\n")
    if accuracy < 0.9:
        failed.append("training")
    augmentation_in_model.compare(
        stripes(32, options.size)[0], options.libraries, 3, options.seconds
    )
    print(f"\nThe check took {time.perf_counter() - start:.0f} s.")
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}")
    print("All agree.")


if __name__ == "__main__":
    main()
