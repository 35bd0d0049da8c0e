"""Measures a stream of files: its start, its use of the cores, and its memory.

    python examples/benchmarks/image_files.py --data flower_photos

augmentation.py says where to get those photographs.
"""

import argparse
import os
import pathlib
import tempfile
import time
from typing import Any

import numpy as np
from augmentation import cpu_count, parse, peak_megabytes
from augmentation_scale import medians, seconds
from photographs import jpeg_files


def recipe() -> Any:
    from keras_hidden import augment

    members = [augment.RandomResizedCrop(224), augment.RandomFlip()]
    return augment.Compose([*members, augment.RandAugment(), augment.CutMix(1.0, 10)])


def start_up(paths: list[str]) -> list[float]:
    """Seconds for indexing, and from making the layers to the first batch."""
    from keras_hidden import augment

    labels = [index % 10 for index in range(len(paths))]
    indexing, files = seconds(lambda: augment.ImageFiles(paths, labels, verbose=0))
    return [
        indexing,
        seconds(lambda: next(iter(recipe().stream(files, shuffle=True))))[0],
    ]


def many_files(folder: pathlib.Path, length: float) -> list[float]:
    """Seconds for indexing; then images read and peak memory, early and late."""
    from keras_hidden import augment

    indexing, files = seconds(
        lambda: augment.ImageFiles.from_directory(folder, verbose=0)
    )
    batches = iter(recipe().stream(files, shuffle=True).repeat())
    results, count, spent = [indexing], 0, 0.0
    for end in (length / 10, length):
        while spent < end:
            taken, (images, _) = seconds(lambda: next(batches))
            count, spent = count + len(images), spent + taken
        results += [count, peak_megabytes()]
    return results


def images_per_second(batches: Any, length: float) -> float:
    iterator = iter(batches.repeat())
    for _ in range(4):
        next(iterator)
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < length:
        count += sum(len(next(iterator)[0]) for _ in range(2))
    return count / (time.perf_counter() - start)


def rates(paths: list[str], cores: int, length: float) -> list[float]:
    """One row of the table, on so many cores.

    It has images per second for the recipe, for decoding alone, and for a stream with
    no work, which only the steps that run in turn hold up. Then come the seconds to a
    later epoch's first batch, and the calls of Python in the recipe's graph.
    """
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    import tensorflow as tf

    from keras_hidden import augment

    def decoded_shape(path: Any) -> Any:
        contents = tf.io.read_file(path)
        return tf.shape(tf.io.decode_jpeg(contents, 3, dct_method="INTEGER_ACCURATE"))

    labels = np.arange(len(paths)) % 10
    stream = recipe().stream(augment.ImageFiles(paths, labels, verbose=0), shuffle=True)
    shapes = tf.data.Dataset.from_tensor_slices(paths).map(decoded_shape, cores)
    decoding = tf.data.Dataset.zip((shapes.batch(32),)).prefetch(2)
    dots = np.zeros((32_000, 1, 1, 3), "uint8"), np.zeros(32_000)
    idle = augment.RandomFlip().stream(dots, shuffle=True)
    found = [images_per_second(one, length) for one in (stream, decoding, idle)]
    graph = tf.raw_ops.DatasetToGraphV2(
        input_dataset=tf.data.experimental.to_variant(stream), external_state_policy=1
    )
    making, iterator = seconds(lambda: iter(stream))
    restart = making + seconds(lambda: next(iterator))[0]
    return [*found, restart, graph.numpy().count(b"PyFunc")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--data", type=pathlib.Path, help="a folder of JPEG photographs")
    add("--files", type=int, default=100_000, help="how many links to them to index")
    add("--rounds", type=int, default=5, help="how often the start-up is measured")
    add("--seconds", type=float, default=20.0, help="how long the stream runs")
    options = parse(parser)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

    with tempfile.TemporaryDirectory() as scratch:
        paths = jpeg_files(options.data, pathlib.Path(scratch))
        indexing, first = medians(options.rounds, start_up, paths)
        print(
            f"{len(paths):,} files: indexed in {indexing:.2f} s, "
            f"first batch {first:.2f} s"
        )
        print("\n| Cores | Recipe | Decoding | No work | New epoch, s | Python calls |")
        print("|--:|--:|--:|--:|--:|--:|")
        counts = sorted({1, cpu_count()})
        runs = [
            [list(medians(1, rates, paths, n, options.seconds / 8)) for n in counts]
            for _ in range(options.rounds)
        ]
        for cores, (*found, restart, calls) in zip(
            counts, np.median(runs, 0), strict=True
        ):
            cells = (f"{one:,.0f} |" for one in found)
            print(f"| {cores} |", *cells, f"{restart:.3f} | {calls:.0f} |")
        folder = pathlib.Path(scratch, "many")
        for index in range(options.files):
            link = folder / str(index % 10) / f"{index}.jpg"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.abspath(paths[index % len(paths)]))
        indexing, *course = medians(1, many_files, folder, options.seconds)
    print(f"{options.files:,} files: indexed in {indexing:.1f} s")
    for count, peak in (course[:2], course[2:]):
        print(f"Peak memory after {count:,} images: {peak:,.0f} MB")


if __name__ == "__main__":
    main()
