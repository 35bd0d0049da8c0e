"""Trains a deep residual net without normalization on Fashion-MNIST: Fixup against He.

    python examples/experiments/init_residual.py --directory runs/init_residual

Both have the same layers and scalars. Only the first values of the kernels differ.
docs/evidence.md has the results.
"""

import keras
import numpy as np
from harness import report
from harness.data import FASHION_MNIST, Data
from harness.learner import Learner, momentum_sgd
from harness.study import Record, Setting, Study
from keras import layers

import keras_hidden as kh

METHODS = ("He", "Fixup")


def network(data: Data, blocks: int, width: int) -> keras.Model:
    he, zero = kh.initializers.He(), kh.initializers.Fixup(zero=True)
    mean, deviation = float(data.train.x.mean()), float(data.train.x.std())
    return keras.Sequential(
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


def main(arguments: list[str] | None = None) -> None:
    study = Study(
        *("init_residual", __doc__, arguments, FASHION_MNIST, METHODS),
        seeds=3,
        examples=10_000,
        held_out=2000,
        epochs=3,
        depth=25,
        width=32,
        learning_rates=[1e-10, 1e-8, 1e-6, 1e-4, 0.01, 0.03],
    )
    options, data = study.options, study.data
    learner = Learner(
        lambda: network(data, options.depth, options.width),
        *(data, options.epochs, 100),
        optimizer=momentum_sgd,
    )

    def train(method: str, setting: Setting, seed: int) -> Record:
        learner.restart(setting["learning_rate"], seed)
        if method == "He":
            for weight in learner.model.weights:
                if weight.ndim > 1:
                    weight.assign(kh.initializers.He()(weight.shape))
        x, y = data.validation
        losses = keras.ops.sparse_categorical_crossentropy(y, learner.logits(x), True)
        return learner.fit(seed) | {"first_loss": float(np.mean(losses))}

    outcomes = study.compare(dict.fromkeys(options.methods, study.grid()), train)
    figure, (left, right) = report.panels(2)
    report.curves(left, outcomes, options.epochs)
    for method, outcome in outcomes.items():
        points = [(s["learning_rate"], run["validation"]) for s, run in outcome.tried]
        right.semilogx(*zip(*sorted(points), strict=True), "o-", label=method)
    right.set(xlabel="Learning rate", ylabel="Validation accuracy of seed 0, %")
    columns = {"first_loss": "Loss before training", **report.ACCURACIES}
    report.publish(
        options.directory,
        figure,
        report.summary(outcomes, columns, first_loss=".3g"),
        report.differences(outcomes, [("Fixup", "He")]),
        report.tuning(outcomes),
    )


if __name__ == "__main__":
    main()
