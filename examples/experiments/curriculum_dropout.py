"""Trains a net on few CIFAR-10 images with no, fixed, falling and rising dropout.

    python examples/experiments/curriculum_dropout.py --directory runs/curriculum

docs/evidence.md has the results.
"""

import functools
import math

import command_line
import dropout_net
import keras
import numpy as np
import protocol
import report
from data_sets import CIFAR_10, Data

import keras_hidden as kh

METHODS = ("None", "Dropout", "Anti-curriculum", "Curriculum")


def network(data: Data, width: int, method: str, rate: float = 0) -> keras.Model:
    return dropout_net.network(data, width, rate, everywhere=True)


def main(arguments: list[str] | None = None) -> None:
    options, data = command_line.parse(
        *(__doc__, arguments, CIFAR_10, METHODS),
        seeds=8,
        examples=2000,
        held_out=2000,
        epochs=60,
        width=16,
        learning_rates=[0.001, 0.003],
        rates=[0.3, 0.5, 0.7],
    )
    steps = protocol.count_steps(options, 50)

    def falling(step: int, rate: float) -> float:
        """The curriculum's rates in reverse order."""
        return rate * -math.expm1(-10 * (steps - 1 - step) / steps)

    results = protocol.run(
        *(options, data, functools.partial(network, data, options.width)),
        batch_size=50,
        stepwise=True,
        techniques={
            # A fixed rate has a scheduler too, which logs it.
            "Dropout": kh.callbacks.DropoutScheduler(lambda step, rate: rate),
            "Anti-curriculum": kh.callbacks.DropoutScheduler(falling),
            "Curriculum": kh.callbacks.CurriculumDropout(),
        },
    )
    figure, (left, middle, right) = report.panels(3)
    for outcome in results.comparison.values():
        rates = outcome.runs[0].history.get("dropout_rate", [0] * options.epochs)
        left.plot(np.arange(len(rates)) + 1, rates)
    left.set(xlabel="Epoch", ylabel="Drop rate")
    report.curves(middle, results.comparison)
    results.comparison.plot(right)
    rivals = {"None": METHODS, "Curriculum": ["Dropout", "Anti-curriculum"]}
    report.publish(
        options.directory,
        figure,
        report.summary(results),
        report.differences(results.comparison, rivals),
        report.tuning(results),
    )


if __name__ == "__main__":
    main()
