"""UDA on few labeled CIFAR-10 images and more unlabeled ones, beside RandAugment.

    python examples/experiments/semi_supervised.py --directory runs/semi_supervised

The held-out images are the unlabeled ones, so give one learning rate only.
docs/evidence.md has the results.
"""

import functools

import command_line
import keras
import numpy as np
import protocol
import report
import tensorflow as tf
from augmentations import network
from data_sets import CIFAR_10, Data

import keras_hidden as kh

METHODS = ("Baseline", "RandAugment", "UDA")
BATCH_SIZE, UNLABELED_PER_LABELED = 50, 2


def cropping_network(data: Data, width: int, method: str = "") -> keras.Model:
    """The padded crop and the flip are inside, so that all of UDA's inputs get them."""
    size = data.shape[:2]
    crop = kh.augment.RandomCrop(size, size[0] // 8)
    stages = network(data, width).layers
    return keras.Sequential(
        [keras.Input(data.shape), crop, kh.augment.RandomFlip(), *stages]
    )


def with_unlabeled(
    unlabeled: np.ndarray, x: np.ndarray, y: np.ndarray
) -> tf.data.Dataset:
    """`compare` seeds `np.random`. A stream does not depend on its trainer's model."""
    trainer = kh.training.UDA(keras.Sequential([keras.layers.Dense(2)]))
    options = {"ratio": UNLABELED_PER_LABELED, "seed": np.random.randint(2**31)}
    return trainer.stream((x, y), unlabeled, batch_size=BATCH_SIZE, **options).repeat()


def main(arguments: list[str] | None = None) -> None:
    options, data = command_line.parse(
        *(__doc__, arguments, CIFAR_10, METHODS),
        seeds=3,
        examples=1000,
        held_out=9000,
        epochs=100,
        width=16,
        learning_rates=[0.01],
    )
    uda = [kh.training.UDA, functools.partial(with_unlabeled, data.validation.x)]
    results = protocol.run(
        *(options, data, functools.partial(cropping_network, data, options.width)),
        batch_size=BATCH_SIZE,
        techniques={"RandAugment": kh.augment.RandAugment(), "UDA": uda},
        curves=False,
    )
    figure, (panel,) = report.panels(1)
    results.comparison.plot(panel)
    rivals = {"Baseline": options.methods, "RandAugment": ["UDA"]}
    report.publish(
        options.directory,
        figure,
        report.summary(results, report.ACCURACIES),
        report.differences(results.comparison, rivals),
    )


if __name__ == "__main__":
    main()
