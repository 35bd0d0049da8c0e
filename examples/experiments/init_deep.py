"""Trains 30 ReLU layers on Fashion-MNIST from Xavier's, He's and LSUV's weights.

    python examples/experiments/init_deep.py --directory runs/init_deep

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

METHODS = ("Xavier", "He", "LSUV")


def network(data: Data, depth: int, width: int, method: str) -> keras.Model:
    start = kh.initializers.He() if method == "He" else kh.initializers.Xavier()
    dense = functools.partial(layers.Dense, kernel_initializer=start)
    mean, deviation = float(data.train.x.mean()), float(data.train.x.std())
    return keras.Sequential(
        [
            keras.Input(data.shape),
            layers.Rescaling(1 / deviation, -mean / deviation),
            layers.Flatten(),
            *(dense(width, "relu") for _ in range(depth)),
            dense(data.classes),
        ]
    )


def main(arguments: list[str] | None = None) -> None:
    options, data = command_line.parse(
        *(__doc__, arguments, FASHION_MNIST, METHODS),
        seeds=5,
        examples=10_000,
        held_out=2000,
        epochs=5,
        depth=30,
        width=64,
        learning_rates=[0.001, 0.003, 0.01, 0.03, 0.1],
    )
    build = functools.partial(network, data, options.depth, options.width)
    results = protocol.run(
        *(options, data, build),
        batch_size=100,
        optimizer=protocol.momentum_sgd,
        xla=True,
        techniques={"LSUV": kh.prefit.lsuv},
    )

    def first_deviation(method: str, seed: int) -> float:
        keras.utils.set_random_seed(seed)
        model = build(method)
        if method == "LSUV":
            kh.prefit.lsuv(model, data.train.x, seed=seed, verbose=0)
        return np.std(np.asarray(model(data.validation.x)))

    rows = [
        [m, report.spread([first_deviation(m, s) for s in range(options.seeds)], ".2g")]
        for m in options.methods
    ]
    figure, (left, right) = report.panels(2)
    report.curves(left, results.comparison)
    results.comparison.plot(right)
    report.publish(
        options.directory,
        figure,
        report.summary(results),
        report.table(["Method", "Standard deviation of the first logits"], rows),
        report.differences(results.comparison, {"Xavier": METHODS, "He": ["LSUV"]}),
        report.tuning(results),
    )


if __name__ == "__main__":
    main()
