"""For each row of the guideline: a problem, its diagnosis, the fix and the result.

    python examples/guideline.py

It uses Fashion-MNIST from `keras.datasets`, or with `--data` an .npz file with
`x_train`, `y_train`, `x_test` and `y_test`. docs/evidence.md has the results.
"""

import argparse
import dataclasses
import pathlib

import keras
import numpy as np
from keras import layers

import keras_hidden as kh


@dataclasses.dataclass(frozen=True)
class Row:
    """A dense ReLU net, and the training that gives it a problem."""

    depth: int
    width: int
    optimizer: str
    examples: int
    epochs: int


ROWS = {
    "vanishing_signal": Row(30, 128, "sgd", 10_000, 3),
    "slow_learning": Row(14, 64, "sgd", 2_000, 4),
    "too_little_data": Row(2, 256, "adam", 200, 60),
    "overfitting": Row(2, 256, "adam", 2_000, 50),
    "overconfident": Row(2, 256, "adam", 1_000, 60),
}


def build(row: Row, shape: tuple[int, ...], classes: int, seed: int) -> keras.Model:
    keras.utils.set_random_seed(seed)
    hidden = [layers.Dense(row.width, "relu") for _ in range(row.depth)]
    model = keras.Sequential(
        [keras.Input(shape), *hidden, layers.Dense(classes, "softmax")]
    )
    model.compile(
        row.optimizer, "sparse_categorical_crossentropy", steps_per_execution=8
    )
    return model


def train(model: keras.Model, data: tuple, valid: tuple, epochs: int) -> dict:
    options = {"validation_data": valid, "validation_batch_size": 1000, "verbose": 0}
    return model.fit(*data, epochs=epochs, **options).history


def scores(chances: np.ndarray, y: np.ndarray) -> str:
    loss = kh.uncertainty.negative_log_likelihood(y, chances)
    error = kh.uncertainty.calibration_error(y, chances)
    return f"{np.mean(chances.argmax(1) == y):.1%}, {loss:.2f}, {error:.3f}"


def show(problem: str, x: np.ndarray, y: np.ndarray, test: tuple, seed: int) -> str:
    row = ROWS[problem]
    # Validation takes rows from the end, and the test set stays untouched.
    spare = min(1000, len(x) // 5)
    valid, data = (
        (x[-spare:], y[-spare:]),
        (x[:-spare][: row.examples], y[:-spare][: row.examples]),
    )
    model = build(row, x.shape[1:], y.max() + 1, seed)
    # A fault of the initialization shows best before training.
    at_first = kh.diagnose(model, data, verbose=0).findings
    history = train(model, data, valid, row.epochs)
    before = scores(model.predict(test[0], 1000, verbose=0), test[1])

    report = kh.diagnose(model, data, history, validation_data=valid, verbose=0)
    findings = {finding.problem: finding for finding in report.findings + at_first}
    # The guideline's slow learning may be put down to the rate.
    causes = [problem, *["learning_rate_too_low"] * (problem == "slow_learning")]
    finding = next((findings[name] for name in causes if name in findings), None)
    if finding is None:
        return f"| `{problem}` | {before} | Not found on this data |"
    print(finding, end="\n\n")

    # Calibration is for the trained model. The other lines are run on a new one.
    if problem != "overconfident":
        model = build(row, x.shape[1:], y.max() + 1, seed)
    names = {"kh": kh, "keras": keras, "model": model}
    names |= {"data": data, "validation_data": valid}
    exec(finding.fix, names)
    if problem != "overconfident":
        train(names["model"], names["data"], valid, row.epochs)
    chances = names["model"].predict(test[0], 1000, verbose=0)
    return f"| `{problem}` | {before} | {scores(chances, test[1])} |"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=pathlib.Path)
    parser.add_argument("--problems", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if options.data:
        arrays = np.load(options.data)
        parts = [(arrays[f"x_{n}"], arrays[f"y_{n}"]) for n in ("train", "test")]
    else:
        parts = keras.datasets.fashion_mnist.load_data()
    data, test = (
        (x.reshape(len(x), -1) / np.float32(255), y.ravel().astype(int))
        for x, y in parts
    )
    lines = [show(problem, *data, test, options.seed) for problem in options.problems]
    print("Test accuracy, loss and calibration error:\n")
    print("| Problem | Before | After the line |\n|---|---|---|", *lines, sep="\n")


if __name__ == "__main__":
    main()
