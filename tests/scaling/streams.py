"""Streams of 50 grey images whose labels are their numbers, and a reader of them.

    python -m tests.scaling.streams FOLDER INDEX ADDRESS ADDRESS

That runs one of two workers of a strategy, and prints what it is given.
"""

import json
import os
import pathlib
import sys

import numpy as np
import tensorflow as tf
from PIL import Image

import keras_hidden as kh

COUNT = 50
IMAGES, IDS = np.full((COUNT, 8, 8, 3), 128, "uint8"), np.arange(COUNT)
POLICIES = tf.data.experimental.AutoShardPolicy


def write_files(folder):
    for number, image in enumerate(IMAGES):
        Image.fromarray(image).save(folder / f"{number}.jpg")
    for part in range(4):
        with tf.io.TFRecordWriter(str(folder / f"{part}.record")) as writer:
            for number in IDS[part::4]:
                writer.write(b"%02d" % number + (folder / f"{number}.jpg").read_bytes())


def parsed(record):
    number = tf.strings.to_number(tf.strings.substr(record, 0, 2), tf.int64)
    return tf.strings.substr(record, 2, -1), number


def stream(kind, folder, seed, **options):
    layers = [kh.augment.RandomResizedCrop(8), kh.augment.GaussianNoise(20.0)]
    layer, options = kh.augment.Compose(layers, seed=seed), {"batch_size": 4, **options}
    if kind == "records":
        names = tf.data.Dataset.list_files(str(folder / "*.record"), shuffle=False)
        records = names.flat_map(tf.data.TFRecordDataset)
        return layer.stream(records.map(parsed), **options)
    if kind == "dataset":
        data = tf.data.Dataset.from_tensor_slices((IMAGES, IDS))
        return layer.stream(data, **options)
    data = IMAGES, IDS
    if kind == "files":
        paths = [folder / f"{number}.jpg" for number in IDS]
        data = kh.augment.ImageFiles(paths, IDS, verbose=0)
    return layer.stream(data, shuffle=kind != "in order", **options)


def with_policy(dataset, name):
    options = tf.data.Options()
    if name != "default":
        options.experimental_distribute.auto_shard_policy = POLICIES[name]
    return dataset.with_options(options)


def examples(batches):
    """The number and the pixels of each."""
    return [
        (int(number), bytes(image).hex())
        for images, numbers in batches
        for image, number in zip(np.array(images), np.array(numbers), strict=True)
    ]


def assert_each_once_with_fresh_draws(epochs, count=COUNT):
    for epoch in epochs:
        assert len(epoch) == len({number for number, _ in epoch}) == count
    assert len({pixels for epoch in epochs for _, pixels in epoch}) == count * len(
        epochs
    )


SHARDED = [
    (kind, policy, seed)
    for kind, policies in {
        "arrays": ("default", "DATA"),
        "in order": ("default", "FILE"),
        "files": ("FILE", "DATA"),
        "records": ("FILE", "DATA"),
        "dataset": ("default",),
    }.items()
    for policy in policies
    for seed in (None, 0)
] + [("arrays", "default", "of each")]


def main(folder, index, *workers):
    task = {"type": "worker", "index": int(index)}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": workers}, "task": task})
    strategy, results = tf.distribute.MultiWorkerMirroredStrategy(), []
    for kind, policy, seed in SHARDED:
        seed = int(index) if seed == "of each" else seed
        data = with_policy(stream(kind, pathlib.Path(folder), seed), policy)
        data = strategy.experimental_distribute_dataset(data)
        own = strategy.experimental_local_results
        results.append([examples(own(step)[0] for step in data) for _ in range(2)])
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
