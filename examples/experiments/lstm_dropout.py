"""Trains an LSTM on TREC's questions with each recurrent dropout, and with none.

    python examples/experiments/lstm_dropout.py --data trec --directory runs/lstm_drop

docs/evidence.md has the results.
"""

import functools

import keras
import numpy as np
from harness import report
from harness.data import TREC, Data
from harness.learner import Learner
from harness.study import Record, Setting, Study
from keras import layers

import keras_hidden as kh

METHODS = ("none", "rnndrop", "variational", "semeniuta")


def network(data: Data, width: int, method: str, rate: float) -> keras.Model:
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
    study = Study(
        *("lstm_dropout", __doc__, arguments, TREC, METHODS),
        seeds=8,
        examples=2000,
        held_out=2000,
        epochs=15,
        width=32,
        learning_rates=[0.003, 0.01, 0.03],
        rates=[0.25, 0.5],
    )
    options, data = study.options, study.data

    @functools.cache
    def learner(method: str) -> Learner:
        # The rate is a weight, so one compiled model serves all.
        rate = 0 if method == "none" else 0.5
        build = functools.partial(network, data, options.width, method, rate)
        return Learner(build, data, options.epochs, 50, xla=True)

    def train(method: str, setting: Setting, seed: int) -> Record:
        one, rate = learner(method), setting.get("rate", 0)
        one.build = functools.partial(network, data, options.width, method, rate)
        result = one.run(setting["learning_rate"], seed)
        x, y = data.test
        losses = keras.ops.sparse_categorical_crossentropy(y, one.logits(x), True)
        return result | {"test_loss": float(np.mean(losses))}

    grids = {method: study.grid(drops=method != "none") for method in options.methods}
    outcomes = study.compare(grids, train)
    figure, (left, right) = report.panels(2)
    report.curves(left, outcomes, options.epochs)
    report.dots(right, outcomes)
    pairs = [(method, "none") for method in outcomes]
    pairs += [("semeniuta", "rnndrop"), ("semeniuta", "variational")]
    columns = {**report.ACCURACIES, "test_loss": "Test loss"}
    report.publish(
        options.directory,
        figure,
        report.summary(outcomes, columns, test_loss=".2f"),
        report.differences(outcomes, pairs),
        report.differences(outcomes, pairs, "test_loss", "Test loss", ".2f"),
        report.tuning(outcomes),
    )


if __name__ == "__main__":
    main()
