"""Trains an LSTM on TREC's questions with each recurrent dropout, and with none.

    python examples/experiments/lstm_dropout.py --data trec --directory runs/lstm_drop

docs/evidence.md has the results.
"""

import functools

import command_line
import keras
import protocol
import report
from data_sets import TREC, Data
from keras import layers

import keras_hidden as kh

METHODS = ("none", "rnndrop", "variational", "semeniuta")


def network(data: Data, width: int, method: str, rate: float = 0) -> keras.Model:
    drop = {"recurrent_dropout": rate, "recurrent_dropout_method": method}
    words = max(2, 1 + int(data.train.x.max()))
    return keras.Sequential(
        [
            keras.Input(data.shape, dtype="int32"),
            layers.Embedding(words, width, mask_zero=True),
            kh.layers.LSTM(width, **(drop if rate else {})),
            layers.Dense(data.classes),
        ]
    )


def main(arguments: list[str] | None = None) -> None:
    options, data = command_line.parse(
        *(__doc__, arguments, TREC, METHODS),
        seeds=8,
        examples=2000,
        held_out=2000,
        epochs=15,
        width=32,
        learning_rates=[0.003, 0.01, 0.03],
        rates=[0.25, 0.5],
    )
    build = functools.partial(network, data, options.width)
    results = protocol.run(options, data, build, batch_size=50, xla=True)
    figure, (left, right) = report.panels(2)
    report.curves(left, results.comparison)
    results.comparison.plot(right)
    rivals = {"none": METHODS, "semeniuta": ["rnndrop", "variational"]}
    report.publish(
        options.directory,
        figure,
        report.summary(results, {**report.ACCURACIES, "loss": "Test loss"}, loss=".2f"),
        report.differences(results.comparison, rivals),
        report.differences(results.comparison.by("loss", "min"), rivals),
        report.tuning(results),
    )


if __name__ == "__main__":
    main()
