"""Trains a net on few CIFAR-10 images with no, fixed, falling and rising dropout.

    python examples/experiments/curriculum_dropout.py --directory runs/curriculum

docs/evidence.md has the results.
"""

import functools
import math

import keras
import numpy as np
from harness import report
from harness.data import CIFAR_10
from harness.dropout_net import network
from harness.learner import Learner
from harness.study import Record, Setting, Study

import keras_hidden as kh

METHODS = ("None", "Dropout", "Anti-curriculum", "Curriculum")


def schedule(method: str, steps: int) -> list[keras.callbacks.Callback]:
    """The anti-curriculum has the curriculum's rates in reverse order."""
    if method == "Curriculum":
        return [kh.callbacks.CurriculumDropout()]

    def falling(step: int, rate: float) -> float:
        return rate * -math.expm1(-10 * (steps - 1 - step) / steps)

    # A fixed rate has a scheduler too, which logs it.
    curve = falling if method == "Anti-curriculum" else lambda step, rate: rate
    return [kh.callbacks.DropoutScheduler(curve)]


def main(arguments: list[str] | None = None) -> None:
    study = Study(
        *("curriculum_dropout", __doc__, arguments, CIFAR_10, METHODS),
        seeds=8,
        examples=2000,
        held_out=2000,
        epochs=60,
        width=16,
        learning_rates=[0.001, 0.003],
        rates=[0.3, 0.5, 0.7],
    )
    options, data = study.options, study.data

    @functools.cache
    def learner(rate: float) -> Learner:
        build = functools.partial(network, data, options.width, rate, everywhere=True)
        return Learner(build, data, options.epochs, 50, points=20, stepwise=True)

    def train(method: str, setting: Setting, seed: int) -> Record:
        one = learner(setting.get("rate", 0))
        one.restart(setting["learning_rate"], seed)
        return one.fit(seed, callbacks=schedule(method, one.steps))

    grids = {method: study.grid(drops=method != "None") for method in options.methods}
    outcomes = study.compare(grids, train)
    figure, (left, middle, right) = report.panels(3)
    for outcome in outcomes.values():
        rates = outcome.runs[0]["history"]["dropout_rate"]
        left.plot(np.linspace(0, options.epochs, len(rates) + 1)[1:], rates)
    left.set(xlabel="Epoch", ylabel="Drop rate")
    report.curves(middle, outcomes, options.epochs)
    report.dots(right, outcomes)
    pairs = [(method, "None") for method in outcomes]
    pairs += [("Curriculum", "Dropout"), ("Anti-curriculum", "Dropout")]
    report.publish(
        options.directory,
        figure,
        report.summary(outcomes),
        report.differences(outcomes, [*pairs, ("Curriculum", "Anti-curriculum")]),
        report.tuning(outcomes),
    )


if __name__ == "__main__":
    main()
