"""The time of `kh.compare` beside the same trainings by hand, and its memory.

    python examples/benchmarks/comparison.py

The inputs are random. docs/performance.md has the results.
"""

import argparse
import resource
import statistics
import time
from typing import Any

import keras
import numpy as np
from keras import layers

import keras_hidden as kh

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(5000, 16)).astype("float32"), np.arange(5000) % 10
IMAGES = RANDOM.integers(0, 256, (1250, 32, 32, 3), "uint8"), np.arange(1250) % 10


def classifier(*stages: Any) -> keras.Model:
    model = keras.Sequential([*stages, layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def dense() -> keras.Model:
    return classifier(keras.Input((16,)), *(layers.Dense(64, "relu") for _ in range(2)))


def convolutional() -> keras.Model:
    stages = [layers.Conv2D(n, 3, 2, "same", activation="relu") for n in (16, 32, 64)]
    scaling = keras.Input((32, 32, 3)), layers.Rescaling(1 / 255)
    return classifier(*scaling, *stages, layers.Flatten())


CASES = {
    "Dense net, noise": (dense, TABLE, kh.augment.GaussianNoise(0.1)),
    "Convolutional net, RandAugment": (convolutional, IMAGES, kh.augment.RandAugment()),
}


def time_ratio(name: str, seeds: int, epochs: int) -> float:
    """A whole `compare`, over as many calls of `fit` with one `evaluate` after each."""
    build, (x, y), augment = CASES[name]
    cut = len(x) * 4 // 5
    train, held_out = (x[:cut], y[:cut]), (x[cut:], y[cut:])
    started = time.perf_counter()
    for _ in range(seeds):
        plain, other = build(), build()
        plain.fit(*train, epochs=epochs, verbose=0)
        stream = augment.stream(train, shuffle=True)
        other.fit(stream, epochs=epochs, shuffle=False, verbose=0)
        for model in (plain, other):
            model.evaluate(*held_out, verbose=0)
    middle = time.perf_counter()
    options = {"validation_data": held_out, "epochs": epochs, "seeds": seeds}
    kh.compare(build, train, {name: augment}, verbose=0, **options)
    return (time.perf_counter() - middle) / (middle - started)


def peaks(seeds: int) -> list[float]:
    """The peak memory after each run of ten techniques, in MB."""
    found = []

    def note_peak(model: keras.Model) -> dict[str, float]:
        found.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
        return {}

    techniques: dict[str, Any] = {"LSUV": kh.prefit.lsuv}
    for factor in (1, 2, 3, 4):
        techniques[f"L2 {factor}"] = keras.regularizers.L2(factor / 1000)
        techniques[f"RandAugment {factor}"] = kh.augment.RandAugment(magnitude=factor)
    few = tuple(part[:200] for part in IMAGES)
    options = {"epochs": 1, "seeds": seeds, "measure": note_peak, "verbose": 0}
    kh.compare(convolutional, few, techniques, **options)
    return found


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--cases", nargs="*", choices=CASES, default=list(CASES))
    add("--seeds", type=int, nargs="+", default=[1, 3])
    add("--epochs", type=int, default=10)
    add("--rounds", type=int, default=3)
    add("--memory-seeds", type=int, default=10, help="0 leaves memory out")
    options = parser.parse_args(arguments)
    if options.memory_seeds:
        found = peaks(options.memory_seeds)
        print("| After run | Peak memory |\n|--:|--:|")
        for run in range(options.memory_seeds, len(found) + 1, options.memory_seeds):
            print(f"| {run} | {found[run - 1]:,.0f} MB |", flush=True)
    print("\n| Case | Seeds | Time over that by hand |\n|---|--:|--:|")
    for name in options.cases:
        for seeds in options.seeds:
            ratios = [
                time_ratio(name, seeds, options.epochs) for _ in range(options.rounds)
            ]
            print(f"| {name} | {seeds} | {statistics.median(ratios):.2f} |", flush=True)


if __name__ == "__main__":
    main()
