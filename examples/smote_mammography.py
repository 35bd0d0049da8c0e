"""Finds rare calcifications with and without SMOTE, and scores by average precision.

    python examples/smote_mammography.py --data mammography.csv

The table (Woods et al., 1993) is data set 310 at https://www.openml.org. Any CSV will
do that has a header, numbers in all columns, and last a label that is 1 for the rare
class. docs/evidence.md has the results.
"""

import argparse
import pathlib

import keras
import numpy as np
from sklearn.metrics import average_precision_score
from sklearn.model_selection import train_test_split

import keras_hidden as kh

BATCH_SIZE = 128
METHODS = {
    "Plain": lambda x, y: {"x": x, "y": y},
    "SMOTE to 1:10": lambda x, y: dict(
        zip("xy", kh.tabular.smote(x, y, 0.1), strict=True)
    ),
    "SMOTE to 1:1": lambda x, y: dict(zip("xy", kh.tabular.smote(x, y), strict=True)),
    "Stream at 1:1": lambda x, y: {
        "x": kh.tabular.smote_stream(x, y, batch_size=BATCH_SIZE),
        "shuffle": False,
    },
}


def score(method: str, x: np.ndarray, y: np.ndarray, epochs: int, seed: int) -> float:
    keras.utils.set_random_seed(seed)
    # Split first, so that no synthetic row is made from a test row.
    x, test_x, y, test_y = train_test_split(
        x, y, test_size=0.3, stratify=y, random_state=seed
    )
    x, test_x = ((part - x.mean(0)) / x.std(0) for part in (x, test_x))
    hidden = [keras.layers.Dense(64, "relu") for _ in range(2)]
    model = keras.Sequential([*hidden, keras.layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy", steps_per_execution=8)
    model.fit(**METHODS[method](x, y), batch_size=BATCH_SIZE, epochs=epochs, verbose=0)
    return average_precision_score(test_y, model(test_x))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=pathlib.Path, required=True)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args(arguments)

    cells = np.loadtxt(options.data, str, delimiter=",", skiprows=1, quotechar='"')
    table = np.char.strip(cells, "'").astype("float32")
    x, y = table[:, :-1], (table[:, -1] == 1).astype("int32")
    print("| Training data | Average precision | By seed |\n|---|--:|---|")
    for method in METHODS:
        scores = [score(method, x, y, options.epochs, s) for s in range(options.seeds)]
        each = ", ".join(f"{value:.3f}" for value in scores)
        print(f"| {method} | {np.mean(scores):.3f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
