"""Trains a deep residual net without normalization on Fashion-MNIST: Fixup against He.

    python examples/experiments/init_residual.py --directory runs/init_residual

Both have the same layers and scalars. Only the first values of the kernels differ.
docs/evidence.md has the results.
"""

import functools

import command_line
import keras
import numpy as np
import protocol
import report
from data_sets import FASHION_MNIST, Data
from keras import layers

import keras_hidden as kh

METHODS = ("He", "Fixup")


def network(data: Data, blocks: int, width: int, method: str) -> keras.Model:
    he, zero = kh.initializers.He(), kh.initializers.Fixup(zero=True)
    mean, deviation = float(data.train.x.mean()), float(data.train.x.std())
    model = keras.Sequential(
        [
            keras.Input(data.shape),
            layers.Rescaling(1 / deviation, -mean / deviation),
            layers.Flatten(),
            layers.Dense(width, use_bias=False, kernel_initializer=he),
            kh.layers.ScalarBias(learning_rate_multiplier=0.1),
            layers.ReLU(),
            *(kh.layers.FixupBlock(width, blocks) for _ in range(blocks)),
            kh.layers.ScalarBias(learning_rate_multiplier=0.1),
            layers.Dense(data.classes, kernel_initializer=zero),
        ]
    )
    if method == "He":
        for weight in model.weights:
            if weight.ndim > 1:
                weight.assign(kh.initializers.He()(weight.shape))
    return model


def main(arguments: list[str] | None = None) -> None:
    options, data = command_line.parse(
        *(__doc__, arguments, FASHION_MNIST, METHODS),
        seeds=3,
        examples=10_000,
        held_out=2000,
        epochs=3,
        depth=25,
        width=32,
        learning_rates=[1e-10, 1e-8, 1e-6, 1e-4, 0.01, 0.03],
    )
    build = functools.partial(network, data, options.depth, options.width)
    results = protocol.run(
        options, data, build, batch_size=100, optimizer=protocol.momentum_sgd
    )

    def first_loss(method: str, seed: int) -> float:
        keras.utils.set_random_seed(seed)
        x, y = data.validation
        losses = keras.ops.sparse_categorical_crossentropy(y, build(method)(x), True)
        return np.mean(np.asarray(losses))

    rows = [
        [m, report.spread([first_loss(m, s) for s in range(options.seeds)], ".3g")]
        for m in options.methods
    ]
    figure, (left, right) = report.panels(2)
    report.curves(left, results.comparison)
    for method, tried in results.tried.items():
        points = sorted((one["learning_rate"], 100 * score) for one, score in tried)
        if points:  # A single learning rate is not tuned.
            right.semilogx(*zip(*points, strict=True), "o-", label=method)
    right.set(xlabel="Learning rate", ylabel="Validation accuracy in tuning, %")
    report.publish(
        options.directory,
        figure,
        report.summary(results),
        report.table(["Method", "Loss before training"], rows),
        report.differences(results.comparison, {"He": METHODS}),
        report.tuning(results),
    )


if __name__ == "__main__":
    main()
