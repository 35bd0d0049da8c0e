"""Trains a convolutional net on CIFAR-10 with each normalization, at batch 32 and 2.

    python examples/experiments/batch_size.py --directory runs/batch_size

Both batch sizes get the same epochs. The learning rates are those of batch 32, and
shrink in proportion to the batch, as in the paper on group normalization.
docs/evidence.md has the results.
"""

import argparse
import functools

import command_line
import keras
import protocol
import report
from data_sets import CIFAR_10, Data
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


def network(data: Data, width: int, batch: int, steps: int, method: str) -> keras.Model:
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


def compare(options: argparse.Namespace, data: Data, batch: int) -> protocol.Results:
    steps = protocol.count_steps(options, batch)
    return protocol.run(
        *(options, data, functools.partial(network, data, options.width, batch, steps)),
        batch_size=batch,
        optimizer=lambda rate, steps: protocol.momentum_sgd(rate * batch / 32, steps),
        # On tiny batches the cost of each op outweighs XLA's slower convolutions.
        xla=batch < 8,
        curves=False,
        folder=f"batch-{batch}",
    )


def main(arguments: list[str] | None = None) -> None:
    options, data = command_line.parse(
        *(__doc__, arguments, CIFAR_10, list(NORMALIZATIONS), check),
        seeds=8,
        examples=2000,
        held_out=1000,
        epochs=50,
        width=16,
        learning_rates=[0.03, 0.1],
        batch_sizes=[32, 2],
    )
    by_size = {size: compare(options, data, size) for size in options.batch_sizes}
    figure, axes = report.panels(len(by_size))
    rivals = {"Batch": options.methods, "Group": ["Layer", "Instance"]}
    parts = []
    for ax, (size, results) in zip(axes, by_size.items(), strict=True):
        results.comparison.plot(ax).set_title(f"Against batch norm, at batch {size}")
        parts += [f"## Batch of {size}", report.summary(results)]
        parts += [report.differences(results.comparison, rivals)]
        parts += [report.tuning(results)]
    parts.append("## By batch size")
    for method in options.methods:
        runs = {f"{method} {n}": r.comparison[method].runs for n, r in by_size.items()}
        sizes = protocol.named(runs)
        parts.append(report.differences(sizes, {sizes.baseline: runs}))
    report.publish(options.directory, figure, *parts)


if __name__ == "__main__":
    main()
