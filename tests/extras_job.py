"""Uses each optional feature, or those of the extras that are named.

It prints a line per feature: the extra, then the result or the ImportError.
"""

import collections
import sys

import keras
import numpy as np

import keras_hidden as kh

X = np.random.default_rng(0).normal(size=(64, 4)).astype("float32")
Y = np.arange(64) // 48
IMAGES = np.random.default_rng(0).integers(0, 256, (64, 4, 4, 3), "uint8")


def classifier():
    stages = [keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    model = keras.Sequential([keras.layers.Rescaling(1 / 255), *stages])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def kmeans():
    model = keras.Sequential([keras.layers.Dense(4)])
    report = kh.prefit.data_dependent(model, X, method="kmeans", verbose=0)
    return report[0].units_from_data


def searched(search, **options):
    options |= {"trials": 2, "ops": ["Invert"], "verbose": 0}
    return [t.error for t in search(classifier, (IMAGES, Y), **options).history]


def translated():
    prefix = "translate English to German: "
    translate = kh.text.Translator("google/flan-t5-small", prefix=prefix)
    return translate(["The house is small."], 0)


FEATURES = [
    (
        "images",
        lambda: kh.augment.ImageFiles.from_directory(
            "docs/pictures/evidence", verbose=0
        ),
    ),
    ("kmeans", kmeans),
    ("plots", lambda: kh.uncertainty.plot_calibration([1, 0], [0.9, 0.6])),
    ("plots", lambda: kh.augment.RandomFlip().preview(IMAGES)),
    ("plots", lambda: kh.diagnose(classifier(), (IMAGES, Y), verbose=0).plot()),
    (
        "ray",
        lambda: searched(
            kh.search.population_based_augment, epochs=2, interval=1, ray=True
        ),
    ),
    ("search", lambda: searched(kh.search.fast_auto_augment, epochs=1, folds=1)),
    ("tabular", lambda: collections.Counter(kh.tabular.smote(X, Y)[1].tolist())),
    ("tabular", lambda: kh.tabular.augment_features(X, Y)[0].shape),
    ("translation", translated),
    ("wordnet", lambda: kh.text.EDA(operations=["replace"], seed=0)("A big dog.")),
]

for extra, feature in FEATURES:
    if extra in sys.argv[1:] or not sys.argv[1:]:
        try:
            print(extra, feature())
        except ImportError as error:
            print(extra, repr(error))
