"""Measures what our layers cost beside stock ones, pre-fitting, and `mc_predict`.

    python examples/benchmarks/layers.py

Each figure is the time of one training step under XLA over that of the same model
with the stock layer, or with none. The two take turns, and the median ratio is
reported. Run it on a quiet machine. docs/performance.md has the results.
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf
import uncertainty
from keras import layers

import keras_hidden as kh

FIT_STEPS = 20


def dense_net(wrap: Callable) -> tuple[list, tuple]:
    stages = [wrap(layers.Dense(512, "relu")) for _ in range(3)]
    return keras.tree.flatten(stages), (256, 512)


def conv_net(wrap: Callable) -> tuple[list, tuple]:
    stages = [
        wrap(layers.Conv2D(32, 3, padding="same", activation="relu")) for _ in "abc"
    ]
    return [*stages, layers.GlobalAveragePooling2D()], (32, 16, 16, 32)


def normalized_net(normalization: Callable) -> tuple[list, tuple]:
    """Pointwise layers between the normalizations, so that they do not hide them."""
    stages = []
    for _ in range(3):
        stages += [layers.Dense(32), normalization(), layers.ReLU()]
    return [*stages, layers.GlobalAveragePooling1D()], (32, 256, 32)


def recurrent_net(make: Callable) -> tuple[list, tuple]:
    return [make()], (32, 50, 64)


def transformer(make: Callable) -> tuple[list, tuple]:
    """Three blocks of ViT-Tiny, with `make()` at the end of each of their branches."""
    x = inputs = keras.Input((64, 192))
    for _ in range(3):
        branch = layers.LayerNormalization()(x)
        x = x + make()(layers.MultiHeadAttention(3, 64)(branch, branch))
        branch = layers.Dense(768, "gelu")(layers.LayerNormalization()(x))
        x = x + make()(layers.Dense(192)(branch))
    return [keras.Model(inputs, x), layers.GlobalAveragePooling1D()], (16, 64, 192)


def resnet_stage(make: Callable) -> tuple[list, tuple]:
    """Two blocks of ResNet-50's third group.

    As in DropBlock's paper, `make()` follows each convolution and each shortcut.
    """
    x = inputs = keras.Input((14, 14, 1024))
    for _ in range(2):
        branch = x
        for filters, size in ((256, 1), (256, 3), (1024, 1)):
            branch = layers.Conv2D(filters, size, padding="same", use_bias=False)(
                branch
            )
            branch = layers.BatchNormalization()(branch)
            branch = make()(layers.ReLU()(branch) if filters == 256 else branch)
        x = layers.ReLU()(make()(x) + branch)
    return [keras.Model(inputs, x), layers.GlobalAveragePooling2D()], (8, 14, 14, 1024)


def comparisons() -> dict[str, tuple[Callable, Callable, Callable]]:
    """By name: the net, and what it takes for our layer and for the stock one."""
    result = {}
    for name in ("WeightNormalization", "SpectralNormalization"):
        for kind, net in (("Dense", dense_net), ("Conv2D", conv_net)):
            result[f"{name}({kind})"] = (
                net,
                lambda layer, name=name: getattr(kh.layers, name)(layer),
                lambda layer: layer,
            )
    for name in (
        *("InstanceNormalization", "MeanOnlyBatchNormalization"),
        *("BatchRenormalization", "BatchInstanceNormalization"),
        *("SwitchableNormalization", "ScaleNorm", "GraphNorm"),
    ):
        result[name] = (
            normalized_net,
            lambda name=name: getattr(kh.layers, name)(),
            layers.BatchNormalization,
        )
    for kind in ("LSTM", "GRU"):
        for normalization in ("layer", "batch"):
            result[f"{kind}(normalization={normalization!r})"] = (
                recurrent_net,
                lambda k=kind, n=normalization: getattr(kh.layers, k)(
                    128, normalization=n
                ),
                lambda k=kind: getattr(layers, k)(128),
            )
    result["DropConnect(Dense)"] = (
        dense_net,
        kh.layers.DropConnect,
        lambda layer: [layer, layers.Dropout(0.5)],
    )
    for name, net, make in (
        ("StochasticDepth in blocks of ViT", transformer, kh.layers.StochasticDepth),
        ("LayerScale in blocks of ViT", transformer, kh.layers.LayerScale),
        ("DropBlock in blocks of ResNet", resnet_stage, kh.layers.DropBlock),
    ):
        result[name] = (net, functools.partial(make, 0.1), layers.Identity)
    return result


def training_step(stages: list, shape: tuple, xla: bool) -> Callable[[], None]:
    model = keras.Sequential([keras.Input(shape[1:]), *stages, layers.Dense(1)])
    model.compile(keras.optimizers.SGD(1e-4), "mse", jit_compile=xla)
    rng = np.random.default_rng(0)
    batch = tuple(
        keras.ops.array(rng.normal(size=s), "float32") for s in (shape, (shape[0], 1))
    )
    model.train_on_batch(*batch)
    assert model.jit_compile == xla
    # `train_on_batch` would add its own overhead to both sides, and flatter ours.
    return lambda: float(model.train_function([batch])["loss"])


def short_fit(dropout: type, callbacks: list, xla: bool) -> Callable[[], object]:
    """A callback acts between the steps, so its cost shows in `fit` only."""
    model = keras.Sequential([keras.Input((16, 16, 3))])
    for filters in (16, 32):
        model.add(layers.Conv2D(filters, 3, activation="relu"))
        model.add(layers.MaxPooling2D())
        model.add(dropout(0.25))
    for stage in (layers.Flatten(), layers.Dense(64, "relu"), dropout(0.5)):
        model.add(stage)
    model.add(layers.Dense(1))
    model.compile(keras.optimizers.SGD(1e-4), "mse", jit_compile=xla)
    x = np.random.default_rng(0).normal(size=(32, 16, 16, 3)).astype("float32")
    data = tf.data.Dataset.from_tensors((x, x[:, 0, 0, :1])).repeat(FIT_STEPS)

    def fit() -> object:
        return model.fit(data, callbacks=callbacks, shuffle=False, verbose=0)

    fit()
    assert model.jit_compile == xla
    return fit


def timed(function: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        function()
    return (time.perf_counter() - start) / repeats


def compare_layers(only: str, rounds: int, xla: bool) -> None:
    print("| Layer | Ours, ms | Stock, ms | Ratio |\n|---|--:|--:|--:|")

    def compare(name: str, pair: list[Callable], repeats: int, steps: int) -> None:
        times = [[timed(run, repeats) / steps for run in pair] for _ in range(rounds)]
        ours, stock = np.median(times, axis=0) * 1000
        ratio = statistics.median(a / b for a, b in times)
        print(f"| {name} | {ours:.1f} | {stock:.1f} | {ratio:.2f} |", flush=True)

    for name, (net, *parts) in comparisons().items():
        if only in name:
            compare(name, [training_step(*net(part), xla) for part in parts], 3, 1)
    if only in (name := "ScheduledDropout with CurriculumDropout"):
        # So slow a curve that the callback assigns a new rate at every step.
        curriculum = kh.callbacks.CurriculumDropout(gamma=1e-4)
        ours = short_fit(kh.layers.ScheduledDropout, [curriculum], xla)
        compare(name, [ours, short_fit(layers.Dropout, [], xla)], 1, FIT_STEPS)


def time_prefitting(only: str, depths: list[int], resnet: bool) -> None:
    rng = np.random.default_rng(0)
    x, images = rng.normal(size=(256, 64)), rng.normal(size=(64, 64, 64, 3))
    labels = np.arange(256) % 10

    def deep(depth: int, wrap: Callable) -> keras.Model:
        stages = [wrap(layers.Dense(64, "relu")) for _ in range(depth - 1)]
        return keras.Sequential([keras.Input((64,)), *stages, wrap(layers.Dense(10))])

    def plain(layer: keras.Layer) -> keras.Layer:
        return layer

    def then_batch_norm(layer: keras.Layer) -> keras.Layer:
        return keras.Sequential([layer, layers.BatchNormalization()])

    wrappers = {
        "reinitialize": plain,
        "lsuv": plain,
        "active_fraction": plain,
        "data_dependent": plain,
        "weight_norm": lambda layer: kh.layers.WeightNormalization(layer),
        "batch_statistics": then_batch_norm,
    }
    columns = " | ".join(f"{depth} layers, s" for depth in depths)
    print(f"\n| Function | {columns} | Ratio | ResNet50, s |")
    print("|---|--:|--:|--:|--:|")
    for name, wrap in wrappers.items():
        if only not in f"prefit.{name}":
            continue

        def seconds(model: keras.Model, inputs: np.ndarray, name: str = name) -> float:
            data = (inputs.astype("float32"), labels[: len(inputs)])
            arguments = () if name == "reinitialize" else (data,)
            return timed(lambda: getattr(kh.prefit, name)(model, *arguments, verbose=0))

        seconds(deep(3, wrap), x)  # Warms up.
        first, second = (seconds(deep(depth, wrap), x) for depth in depths)
        whole = "-"
        if resnet and name != "weight_norm":  # ResNet50 has no such layer.
            options = {"weights": None, "input_shape": (64, 64, 3), "classes": 10}
            whole = f"{seconds(keras.applications.ResNet50(**options), images):.1f}"
        row = (
            f"| {name} | {first:.2f} | {second:.2f} | {second / first:.1f} | {whole} |"
        )
        print(row, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--only", default="", help="a part of a name, such as LSTM or prefit.lsuv")
    add("--rounds", type=int, default=30)
    add("--no-xla", dest="xla", action="store_false", help="for the layers' steps")
    add("--depths", type=int, nargs=2, default=[30, 300])
    add("--no-resnet", dest="resnet", action="store_false")
    options = parser.parse_args()
    compare_layers(options.only, options.rounds, options.xla)
    time_prefitting(options.only, options.depths, options.resnet)
    if options.only in "mc_predict":
        print()
        uncertainty.compare()


if __name__ == "__main__":
    main()
