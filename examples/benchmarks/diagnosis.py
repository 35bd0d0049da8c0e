"""The time and the peak memory of one `kh.diagnose`, each case in a new process.

    python examples/benchmarks/diagnosis.py

The inputs are random. docs/performance.md has the results.
"""

import argparse
import resource
import subprocess
import sys
import time
from typing import Any

import keras
import numpy as np
from keras import layers

import keras_hidden as kh

VOCABULARY, LENGTH = 30_000, 128


def resnet(count: int) -> tuple[keras.Model, Any]:
    model = keras.applications.ResNet50(weights=None, classes=10)
    images = np.random.default_rng(0).standard_normal((count, 224, 224, 3), "float32")
    return model, (images, np.arange(count) % 10)


def language_model(count: int) -> tuple[keras.Model, Any]:
    inputs = keras.Input((LENGTH,), dtype="int32")
    x = layers.Embedding(VOCABULARY, 128)(inputs)
    for _ in range(2):
        attended = layers.MultiHeadAttention(4, 32)(x, x, use_causal_mask=True)
        x = layers.LayerNormalization()(x + attended)
        mixed = layers.Dense(128)(layers.Dense(512, "gelu")(x))
        x = layers.LayerNormalization()(x + mixed)
    model = keras.Model(inputs, layers.Dense(VOCABULARY, "softmax")(x))
    tokens = np.random.default_rng(0).integers(0, VOCABULARY, (count, LENGTH + 1))
    return model, (tokens[:, :-1], tokens[:, 1:])


CASES = {"ResNet50": (resnet, 256), "Language model": (language_model, 2000)}


def measure(name: str, is_trained: bool) -> str:
    build, count = CASES[name]
    model, (x, y) = build(count)
    model.compile("adam", "sparse_categorical_crossentropy")
    options = {}
    if is_trained:
        # A run that has failed, which takes the most checks.
        history = model.fit(x[:1], y[:1], epochs=3, verbose=0)
        half = count // 2
        options = {"history": history, "validation_data": (x[half:], y[half:])}
        x, y = x[:half], y[:half]
    start = time.perf_counter()
    kh.diagnose(model, (x, y), verbose=0, **options)
    seconds = time.perf_counter() - start
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    when = "after `fit`" if is_trained else "new"
    return f"| {name}, {when} | {seconds:.0f} s | {megabytes:,.0f} MB |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--case", choices=CASES, help="Runs one, in this process.")
    parser.add_argument("--trained", action="store_true")
    options = parser.parse_args()
    if options.case:
        print(measure(options.case, options.trained))
        return
    print("| Model | Time | Peak memory |\n|---|--:|--:|", flush=True)
    for name in CASES:
        for flags in ([], ["--trained"]):
            subprocess.run(
                [sys.executable, __file__, "--case", name, *flags], check=True
            )


if __name__ == "__main__":
    main()
