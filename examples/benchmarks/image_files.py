"""Measures indexing many files, the first batch, and memory along a stream of files.

    python examples/benchmarks/image_files.py --data flower_photos

augmentation.py says where to get those photographs.
"""

import argparse
import os
import pathlib
import tempfile

from augmentation import parse, peak_megabytes
from augmentation_scale import medians, seconds
from photographs import jpeg_files


def recipe() -> object:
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
