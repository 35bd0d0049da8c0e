"""Trains a small net until it is too sure, and compares the ways to mend that.

    python examples/calibration.py --data cifar10_subset.npz

The data is as for quickstart.py. docs/evidence.md has the results.
"""

import argparse
import pathlib

import keras
import numpy as np
import quickstart_data
from keras import layers

import keras_hidden as kh
from keras_hidden import uncertainty


def build_model(shape: tuple[int, ...], classes: int) -> keras.Model:
    model = keras.Sequential([keras.Input(shape), layers.Rescaling(1 / 127.5, -1)])
    for filters in (16, 32, 64):
        model.add(layers.Conv2D(filters, 3, padding="same", activation="relu"))
        model.add(layers.MaxPooling2D())
    model.add(layers.Flatten())
    model.add(layers.Dense(128, "relu"))
    model.add(layers.Dropout(0.3))
    model.add(layers.Dense(classes, "softmax"))
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def scores(y: np.ndarray, p: np.ndarray, splits: int) -> list[float]:
    """The last two are means over random halves: one sets the threshold, one tests."""
    random, sets = np.random.default_rng(0), []
    for _ in range(splits):
        held, new = np.array_split(random.permutation(len(y)), 2)
        inside = uncertainty.conformal(y[held], p[held], coverage=0.9).sets(p[new])
        sets.append([inside[np.arange(len(new)), y[new]].mean(), inside.sum(1).mean()])
    return [
        np.mean(p.argmax(1) == y),
        uncertainty.calibration_error(y, p),
        uncertainty.negative_log_likelihood(y, p),
        *np.mean(sets, 0),
    ]


def run(options: argparse.Namespace, seed: int) -> dict[str, list[float]]:
    keras.utils.set_random_seed(seed)
    size = options.train_size + options.valid_size
    data, (x, y) = quickstart_data.load(options.data, size, 32, seed)
    train, valid = map(data.take, np.split(np.arange(size), [options.train_size]))
    model = build_model(x.shape[1:], data.labels.max() + 1)
    flip = kh.augment.RandomFlip(seed=seed)
    stream = flip.stream(tuple(train), shuffle=True)
    model.fit(stream, epochs=options.epochs, shuffle=False, verbose=0)

    def sampled(**how) -> np.ndarray:
        result = uncertainty.mc_predict(
            model, x, options.samples, seed, verbose=0, **how
        )
        return result.mean

    calibrated = uncertainty.calibrate(model, tuple(valid), verbose=0)
    print(f"Seed {seed}: the temperature is {calibrated.temperature:.2f}.")
    shift = kh.augment.RandomCrop(x.shape[1:3], padding=2)
    predictions = {
        "`predict`": model.predict(x, verbose=0),
        "MC dropout": sampled(),
        "Flips, dropout off": sampled(augment=flip, layers=[]),
        "Flips and shifts, dropout off": sampled(
            augment=kh.augment.Compose([flip, shift]), layers=[]
        ),
        "`calibrate`": calibrated.predict(x, verbose=0),
    }
    return {name: scores(y, p, options.splits) for name, p in predictions.items()}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=pathlib.Path, help="by default scikit-learn's digits")
    add("--train-size", type=int, default=1000)
    add("--valid-size", type=int, default=500, help="how many to calibrate on")
    add("--epochs", type=int, default=25)
    add("--samples", type=int, default=16)
    add("--splits", type=int, default=200)
    add("--seeds", type=int, default=3)
    options = parser.parse_args(arguments)

    runs = [run(options, seed) for seed in range(options.seeds)]
    print("| Prediction | Accuracy | Calibration error | NLL | Coverage | Set size |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in runs[0]:
        figures = np.mean([one[name] for one in runs], 0)
        print(f"| {name} | " + " | ".join(f"{value:.3f}" for value in figures) + " |")


if __name__ == "__main__":
    main()
