"""Trains 30 ReLU layers on Fashion-MNIST from Xavier's, He's and LSUV's weights.

    python examples/experiments/init_deep.py --directory runs/init_deep

docs/evidence.md has the results.
"""

import functools

import keras
from harness import report
from harness.data import FASHION_MNIST, Data
from harness.learner import Learner, momentum_sgd
from harness.study import Record, Setting, Study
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
    study = Study(
        *("init_deep", __doc__, arguments, FASHION_MNIST, METHODS),
        seeds=5,
        examples=10_000,
        held_out=2000,
        epochs=5,
        depth=30,
        width=64,
        learning_rates=[0.001, 0.003, 0.01, 0.03, 0.1],
    )
    options, data = study.options, study.data
    build = functools.partial(network, data, options.depth, options.width)
    learner = Learner(
        *(lambda: build("He"), data, options.epochs, 100),
        optimizer=momentum_sgd,
        xla=True,
    )

    def train(method: str, setting: Setting, seed: int) -> Record:
        learner.build = lambda: build(method)
        learner.restart(setting["learning_rate"], seed)
        if method == "LSUV":
            kh.prefit.lsuv(learner.model, data.train.x, seed=seed, verbose=0)
        scale = float(learner.logits(data.validation.x).std())
        return learner.fit(seed) | {"scale": scale}

    outcomes = study.compare(dict.fromkeys(options.methods, study.grid()), train)
    figure, (left, right) = report.panels(2)
    report.curves(left, outcomes, options.epochs)
    report.dots(right, outcomes)
    columns = {"scale": "Deviation of the first logits", **report.ACCURACIES}
    report.publish(
        options.directory,
        figure,
        report.summary(outcomes, columns, scale=".2g"),
        report.differences(
            outcomes, [("He", "Xavier"), ("LSUV", "Xavier"), ("LSUV", "He")]
        ),
        report.tuning(outcomes),
    )


if __name__ == "__main__":
    main()
