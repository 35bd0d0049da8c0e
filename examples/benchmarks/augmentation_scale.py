"""Measures how augmentation starts up, and how it grows with the batch and the image.

    python examples/benchmarks/augmentation_scale.py

Every figure comes from new processes. docs/performance.md has the results.
"""

import argparse
import gc
import multiprocessing
import os
import pathlib
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from augmentation import parse, peak_megabytes, usual_batch_size
from photographs import photographs

TECHNIQUES = ("RandAugment", "AutoAugment")


def seconds(action: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def importing(collect: bool) -> list[float]:
    """Seconds for the import. Keras leaves a full collection due, for what follows."""
    import keras  # noqa: F401

    if collect:
        gc.collect()
    return [seconds(lambda: __import__("keras_hidden"))[0]]


def start_up(technique: str, images: np.ndarray) -> list[float]:
    """Seconds for the first batch, and for a short second one."""
    from keras_hidden import augment

    size = usual_batch_size(images.shape[1])
    images = np.resize(images, (size + 5, *images.shape[1:]))

    def first() -> Any:
        layer = getattr(augment, technique)()
        iterator = iter(layer.stream(images, batch_size=size))
        next(iterator)
        return iterator

    starting, iterator = seconds(first)
    return [starting, seconds(lambda: next(iterator))[0]]


def growth(technique: str, images: np.ndarray, size: int, length: float) -> list[float]:
    """Nanoseconds per pixel, and the rise of peak memory in bytes per batch's pixel."""
    import tensorflow as tf

    from keras_hidden import augment

    layer = getattr(augment, technique)(seed=0)
    batch = tf.constant(np.resize(images, (size, *images.shape[1:])))
    next(iter(layer.stream(images[:2], batch_size=2)))  # Starts up.
    before, pixels = peak_megabytes(), size * images.shape[1] ** 2
    iterator = iter(layer.stream(tf.data.Dataset.from_tensors(batch).repeat()))
    for _ in range(4):
        next(iterator)
    start, done = time.perf_counter(), 0
    while done % 2 or time.perf_counter() - start < length:
        next(iterator)
        done += 1
    taken, rise = time.perf_counter() - start, peak_megabytes() - before
    return [1e9 * taken / (done * pixels), rise, rise * 2**20 / pixels]


def medians(rounds: int, function: Callable[..., list[float]], *given: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        runs = [pool.apply(function, given) for _ in range(rounds)]
    return map(statistics.median, zip(*runs, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--data", type=pathlib.Path, help="a folder of JPEG photographs")
    add("--sizes", type=int, nargs="+", default=[32, 224])
    add("--large", type=int, default=1024, help="a size that gets only the usual batch")
    add("--techniques", nargs="+", choices=TECHNIQUES, default=TECHNIQUES)
    add("--rounds", type=int, default=3, help="how often the start-up is measured")
    add("--seconds", type=float, default=4.0, help="how long a stream runs")
    options = parse(parser)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    sizes = [*options.sizes, options.large]
    images = {size: photographs(options.data, size, 32) for size in sizes}

    (plain,), (collected,) = (medians(options.rounds, importing, c) for c in (0, 1))
    print(f"Import: {plain:.2f} s, and {collected:.2f} s after a garbage collection\n")
    print("| Technique | px | First batch, s | Short last batch, s |")
    print("|---|--:|--:|--:|")
    for technique in options.techniques:
        for size in options.sizes:
            row = medians(options.rounds, start_up, technique, images[size])
            print(f"| {technique} | {size} |", *(f"{s:.3f} |" for s in row))

    print("\n| px | Batch | ns per pixel | Rise of peak memory, MB | Bytes per pixel |")
    print("|--:|--:|--:|--:|--:|")
    for size in sizes:
        for factor in (1, 10) if size in options.sizes else (1,):
            batch = factor * usual_batch_size(size)
            given = options.techniques[0], images[size], batch, options.seconds
            row = medians(1, growth, *given)
            print(f"| {size} | {batch} |", *(f"{x:.1f} |" for x in row))


if __name__ == "__main__":
    main()
