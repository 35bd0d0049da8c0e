"""Trains an LSTM on the rows of Fashion-MNIST with layer norm, batch norm and neither.

    python examples/experiments/lstm_normalization.py --directory runs/lstm_norm

docs/evidence.md has the results.
"""

import functools

import keras
import numpy as np
from harness import report
from harness.data import FASHION_MNIST, Data
from harness.learner import Learner
from harness.study import Record, Setting, Study
from keras import layers

import keras_hidden as kh

NORMALIZATIONS = {"None": None, "Batch": "batch", "Layer": "layer"}


def network(data: Data, width: int, method: str) -> keras.Model:
    # Most images begin with blank rows, where the states of a batch would be all alike.
    noise = {"initial_state_noise": 0.1} if method == "Batch" else {}
    return keras.Sequential(
        [
            keras.Input(data.shape),
            layers.Rescaling(1 / 128, -0.5),
            layers.Reshape((data.shape[0], -1)),
            kh.layers.LSTM(width, normalization=NORMALIZATIONS[method], **noise),
            layers.Dense(data.classes),
        ]
    )


def main(arguments: list[str] | None = None) -> None:
    study = Study(
        *("lstm_normalization", __doc__, arguments, FASHION_MNIST, [*NORMALIZATIONS]),
        seeds=5,
        examples=10_000,
        held_out=2000,
        epochs=5,
        width=48,
        learning_rates=[0.003, 0.01, 0.03],
    )
    options, data = study.options, study.data

    @functools.cache
    def learner(method: str) -> Learner:
        return Learner(
            lambda: network(data, options.width, method),
            *(data, options.epochs, 50),
            optimizer=functools.partial(keras.optimizers.Adam, global_clipnorm=1.0),
            xla=True,
        )

    def train(method: str, setting: Setting, seed: int) -> Record:
        result = learner(method).run(setting["learning_rate"], seed)
        # Validation in mid-run would also measure how far moving statistics lag.
        losses = result["history"]["loss"]
        return result | {
            "early": result["curve"][(len(losses) - 1) // 5],
            "mean_loss": np.mean(losses),
        }

    outcomes = study.compare(dict.fromkeys(options.methods, study.grid()), train)
    figure, (left, right) = report.panels(2)
    report.curves(left, outcomes, options.epochs)
    report.dots(right, outcomes)
    columns = {
        "mean_loss": "Mean training loss",
        "early": "Validation a fifth of the way in, %",
        **report.ACCURACIES,
    }
    pairs = [("Layer", "Batch"), ("Layer", "None"), ("Batch", "None")]
    report.publish(
        options.directory,
        figure,
        report.summary(outcomes, columns, mean_loss=".3f"),
        report.differences(outcomes, pairs),
        report.differences(outcomes, pairs, "early", "Early validation, points"),
        report.differences(outcomes, pairs, "mean_loss", "Mean training loss", ".3f"),
        report.tuning(outcomes),
    )


if __name__ == "__main__":
    main()
