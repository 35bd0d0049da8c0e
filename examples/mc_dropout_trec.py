"""Trains an LSTM on few questions, and shows what MC dropout does for its calibration.

    python examples/mc_dropout_trec.py --data train_5500.label TREC_10.label

trec_data.py says where to get the files. docs/evidence.md has the results.
"""

import argparse
import collections
import pathlib

import keras
import numpy as np
import trec_data
from keras import layers

import keras_hidden as kh

LENGTH = 20


def read(path: pathlib.Path) -> list[tuple[str, list[str]]]:
    """The coarse class and the words of each question."""
    return [(name, text.lower().split()) for name, text in trec_data.read(path)]


def encode(questions: list, ids: dict[str, int], classes: list[str]) -> tuple:
    """0 is padding, and 1 an unknown word."""
    rows = [[ids.get(word, 1) for word in words] for _, words in questions]
    x = keras.utils.pad_sequences(rows, LENGTH, padding="post", truncating="post")
    return x, np.array([classes.index(name) for name, _ in questions])


def build_model(words: int, classes: int) -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input((LENGTH,), dtype="int32"),
            layers.Embedding(words, 64, mask_zero=True),
            layers.LSTM(64, dropout=0.5, recurrent_dropout=0.3),
            layers.Dropout(0.5),
            layers.Dense(classes, "softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy")
    return model


def plot(y: np.ndarray, predictions: dict, path: pathlib.Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((13, 4), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    kh.uncertainty.plot_calibration(y, predictions, ax=left)
    kh.uncertainty.plot_risk_coverage(y, predictions, ax=middle)
    kh.uncertainty.plot_uncertainty(y, list(predictions.values())[-1], ax=right)
    figure.savefig(path, dpi=90)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=pathlib.Path, nargs=2, metavar=("TRAIN", "TEST"), required=True)
    add("--questions", type=int, default=500, help="how many to train on")
    add("--epochs", type=int, default=30)
    add("--samples", type=int, default=30)
    add("--seed", type=int, default=0)
    add("--plot", type=pathlib.Path, help="an image file to write")
    options = parser.parse_args(arguments)

    keras.utils.set_random_seed(options.seed)
    train, test = map(read, options.data)
    classes = sorted({name for name, _ in train + test})
    train = [train[i] for i in np.random.permutation(len(train))[: options.questions]]
    # Words seen once count as unknown, so that the model learns what that means.
    counts = collections.Counter(word for _, words in train for word in words)
    known = [word for word, count in counts.items() if count > 1]
    ids = {word: index for index, word in enumerate(known, 2)}

    model = build_model(len(ids) + 2, len(classes))
    model.fit(*encode(train, ids, classes), epochs=options.epochs, verbose=0)

    x, y = encode(test, ids, classes)
    plain = model.predict(x, verbose=0)
    sampled = kh.uncertainty.mc_predict(
        model, x, options.samples, options.seed, verbose=0
    )
    predictions = {"Dropout off": plain, f"{options.samples} MC samples": sampled}
    print("| Prediction | Accuracy | Calibration error | NLL | Risk-coverage area |")
    print("|---|--:|--:|--:|--:|")
    for name, prediction in predictions.items():
        curve = kh.uncertainty.risk_coverage(y, prediction)
        figures = (
            1 - curve.risk[-1],
            kh.uncertainty.calibration_error(y, prediction),
            kh.uncertainty.negative_log_likelihood(y, prediction),
            curve.area,
        )
        print(f"| {name} | " + " | ".join(f"{value:.3f}" for value in figures) + " |")
    if options.plot:
        plot(y, predictions, options.plot)


if __name__ == "__main__":
    main()
