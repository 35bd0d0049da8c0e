"""Trains a convolutional net on CIFAR-10 with each normalization, at batch 32 and 2.

    python examples/experiments/batch_size.py --directory runs/batch_size

Both batch sizes get the same epochs. The learning rates are those of batch 32, and
shrink in proportion to the batch, as in the paper on group normalization.
docs/evidence.md has the results.
"""

import argparse
import functools

import keras
from harness import report
from harness.data import CIFAR_10, Data
from harness.learner import Learner, momentum_sgd
from harness.study import Record, Setting, Study
from keras import layers

import keras_hidden as kh

GROUPS = 4
# Each is made from the steps of the run, and the momentum of moving statistics.
NORMALIZATIONS = {
    "Batch": lambda _, keep: layers.BatchNormalization(momentum=keep, epsilon=1e-5),
    "Group": lambda *_: layers.GroupNormalization(GROUPS, epsilon=1e-5),
    "Layer": lambda *_: layers.GroupNormalization(1, epsilon=1e-5),
    "Instance": lambda *_: kh.layers.InstanceNormalization(),
    "Renorm": lambda steps, keep: kh.layers.BatchRenormalization(
        momentum=keep,
        warmup_steps=steps // 10,
        r_max_step=steps // 2 + 1,
        d_max_step=steps // 3 + 1,
    ),
    "BatchInstance": lambda _, keep: kh.layers.BatchInstanceNormalization(
        momentum=keep
    ),
    "Switchable": lambda _, keep: kh.layers.SwitchableNormalization(momentum=keep),
}


def network(data: Data, width: int, method: str, batch: int, steps: int) -> keras.Model:
    # The moving statistics span as many images at every batch size.
    keep = 0.9 ** (batch / 32)
    stages = [keras.Input(data.shape), layers.Rescaling(1 / 64, -2)]
    for filters in (width, 2 * width, 4 * width):
        stages += [
            layers.Conv2D(filters, 3, 2, "same", use_bias=False),
            NORMALIZATIONS[method](steps, keep),
            layers.ReLU(),
        ]
    head = [layers.GlobalAveragePooling2D(), layers.Dense(data.classes)]
    return keras.Sequential([*stages, *head])


def check(options: argparse.Namespace, data: Data) -> None:
    if max(options.batch_sizes) > options.examples:
        raise ValueError("No batch can be larger than --examples.")
    if "Group" in options.methods and options.width % GROUPS:
        raise ValueError(f"--width must be a multiple of the {GROUPS} groups.")


def main(arguments: list[str] | None = None) -> None:
    study = Study(
        *("batch_size", __doc__, arguments, CIFAR_10, list(NORMALIZATIONS), check),
        seeds=8,
        examples=2000,
        held_out=1000,
        epochs=50,
        width=16,
        learning_rates=[0.03, 0.1],
        batch_sizes=[32, 2],
    )
    options, data = study.options, study.data

    @functools.lru_cache(1)
    def learner(name: str) -> Learner:
        method, batch = name.split()[0], int(name.split()[1])
        steps = options.epochs * options.examples // batch
        build = functools.partial(network, data, options.width, method, batch, steps)
        # On tiny batches the cost of each op outweighs XLA's slower convolutions.
        xla = batch < 8
        return Learner(
            build, data, options.epochs, batch, optimizer=momentum_sgd, xla=xla
        )

    def train(name: str, setting: Setting, seed: int) -> Record:
        one = learner(name)
        return one.run(setting["learning_rate"] * one.batch_size / 32, seed)

    sizes, methods = options.batch_sizes, options.methods
    names = [f"{method} {size}" for size in sizes for method in methods]
    outcomes = study.compare(dict.fromkeys(names, study.grid()), train)
    figure, axes = report.panels(len(sizes))
    for ax, size in zip(axes, sizes, strict=True):
        report.dots(ax, {method: outcomes[f"{method} {size}"] for method in methods})
        ax.set_title(f"Batch of {size}")
        if ax is not axes[0]:
            ax.sharex(axes[0])
    axes[0].autoscale(axis="x")
    pairs = [(f"Group {n}", f"{other} {n}") for n in sizes for other in methods[:4]]
    pairs += [(f"{method} {n}", f"Batch {n}") for n in sizes for method in methods]
    pairs += [(f"{m} {n}", f"{m} {sizes[0]}") for n in sizes for m in methods]
    report.publish(
        options.directory,
        figure,
        report.summary(outcomes),
        report.differences(outcomes, pairs),
        report.tuning(outcomes),
    )


if __name__ == "__main__":
    main()
