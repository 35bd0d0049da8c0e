"""Trains an LSTM on the rows of Fashion-MNIST with layer norm, batch norm and neither.

    python examples/experiments/lstm_normalization.py --directory runs/lstm_norm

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


def speed(model: keras.Model) -> dict[str, float]:
    # An early score alone would also measure how far moving statistics lag.
    losses, scores = (model.history.history[key] for key in ("loss", "val_accuracy"))
    return {"mean_loss": np.mean(losses), "early": scores[(len(scores) - 1) // 5]}


def main(arguments: list[str] | None = None) -> None:
    options, data = command_line.parse(
        *(__doc__, arguments, FASHION_MNIST, list(NORMALIZATIONS)),
        seeds=5,
        examples=10_000,
        held_out=2000,
        epochs=5,
        width=48,
        learning_rates=[0.003, 0.01, 0.03],
    )
    results = protocol.run(
        *(options, data, functools.partial(network, data, options.width)),
        batch_size=50,
        optimizer=functools.partial(protocol.adam, global_clipnorm=1.0),
        xla=True,
        measure=speed,
    )
    figure, (left, right) = report.panels(2)
    report.curves(left, results.comparison)
    results.comparison.plot(right)
    columns = {"mean_loss": "Mean training loss", "early": "Test a fifth of the way in"}
    rivals = {"None": NORMALIZATIONS, "Batch": ["Layer"]}
    report.publish(
        options.directory,
        figure,
        report.summary(results, columns | report.ACCURACIES, mean_loss=".3f"),
        report.differences(results.comparison, rivals),
        report.differences(results.comparison.by("early", "max"), rivals),
        report.differences(results.comparison.by("mean_loss", "min"), rivals),
        report.tuning(results),
    )


if __name__ == "__main__":
    main()
