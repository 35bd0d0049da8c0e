"""Finds every export, and calls any of them with small, ordinary arguments."""

import contextlib
import functools
import inspect

import keras
import numpy as np
import pytest
from keras import layers

import keras_hidden as kh
from tests.support import ROOT, normal, pixels


def exports(module=kh, prefix=""):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from exports(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


# A name that stands in two places counts by its shorter path.
EXPORTS = {
    name: value
    for name, value in exports()
    if name.count(".") == 0 or name.rpartition(".")[2] not in kh.__all__
}
# The types of results, which the cases of these functions and classes cover.
RETURNED = {
    "advice.Finding": "advice.Report",
    "advice.Improvement": "improve",
    "advice.RangeTest": "find_learning_rate",
    "advice.Recommendation": "recommend",
    "advice.Report": "diagnose",
    "augment.Augmentation": "training.CycleGAN.augmenter",
    "prefit.Report": "prefit.lsuv",
    "prefit.Row": "prefit.Report.__getitem__",
    "search.Comparison": "compare",
    "search.Outcome": "search.Comparison.__getitem__",
    "search.Result": "search.auto_augment",
    "search.Trial": "search.Result",
    "uncertainty.Conformal": "uncertainty.conformal",
    "uncertainty.OutOfBag": "uncertainty.Ensemble",
    "uncertainty.Prediction": "uncertainty.mc_predict",
    "uncertainty.RiskCoverage": "uncertainty.risk_coverage",
}

# Making one downloads a model. tests/text has its tests.
DOWNLOADS = {"text.Translator"}
# Those that a user calls.
CALLED = {
    name: value
    for name, value in EXPORTS.items()
    if name not in {*RETURNED, *DOWNLOADS}
}

X, Y = normal(24, 3, 4), np.arange(24) // 13
IMAGES = pixels(24, 8, 8, 3)
INVERT = kh.augment.Policy([[("Invert", 1.0, None)]])


def model():
    """It has something for every function that takes a model."""
    stages = [
        layers.Dense(4, "relu", name="first"),
        kh.layers.WeightNormalization(layers.Dense(4)),
        layers.BatchNormalization(),
        layers.Dropout(0.5),
        layers.GlobalAveragePooling1D(),
        layers.Dense(2, "softmax"),
    ]
    result = keras.Sequential([keras.Input((None, 4)), *stages])
    result.compile("sgd", "sparse_categorical_crossentropy", run_eagerly=True)
    return result


# Most calls only need some model, and making one takes longer than they do.
shared_model = functools.cache(model)


@functools.cache
def image_model():
    stages = [layers.Flatten(), layers.Dense(2, "softmax")]
    return keras.Sequential([keras.Input((8, 8, 3)), *stages])


class Started(Exception):
    """Ends work that takes long, once it has accepted its arguments."""


def stop_at_start():
    raise Started


def no_dropout(step):
    return 0.0


# Makes an argument that has no default, by its name.
REQUIRED = {
    "architecture": lambda: "dense",
    "build_model": lambda: stop_at_start,
    "data": lambda: (X, Y),
    "fn": lambda: no_dropout,
    "function": lambda: kh.prefit.lsuv,
    "images": lambda: IMAGES,
    "kind": lambda: "layer",
    "layer": lambda: layers.Dense(2),
    "layers": lambda: [kh.augment.RandomFlip()],
    "matrix": lambda: (1, 0, 0, 0, 1, 0),
    "model": shared_model,
    "models": lambda: [shared_model(), model()],
    "paths": lambda: [ROOT / "docs/pictures/diagnosis.png"],
    "policies": lambda: [INVERT],
    "prediction": lambda: np.linspace(0.1, 0.9, len(Y)),
    "problem": lambda: "overfitting",
    "regularizer": lambda: "l2",
    "schedule": lambda: kh.augment.PolicySchedule([INVERT]),
    "source": kh.augment.RandomFlip,
    "sub_policies": lambda: INVERT.sub_policies,
    "techniques": dict,
    "transformations": lambda: [kh.augment.RandomFlip(), kh.augment.Cutout(2)],
    "wrapper": lambda: kh.layers.DropConnect,
    "x": lambda: X[:, 0],
    "y_true": lambda: Y,
}
REQUIRED_NUMBERS = {
    **dict.fromkeys(("degrees", "factor", "rate", "shear", "stddev", "target"), 0.5),
    **dict.fromkeys(("addition", "bits", "column", "filters", "left", "pixels"), 2),
    **dict.fromkeys(("num_branches", "row", "size", "threshold", "top", "units"), 2),
}
# What an export, or all of a package, needs besides or instead.
SPECIAL = {
    "augment.ColorJitter": {"hue": lambda: 0.1},
    "augment.Lambda": {"function": lambda: keras.ops.sqrt},
    "augment.Op": {"name": lambda: "Add", "function": lambda: keras.ops.add},
    "augment.PolicyOp": {"op": lambda: "Rotate", "amount": lambda: 10.0},
    "augment.RandomAffine": {"degrees": lambda: 10.0},
    "augment.SamplePairing": {"epochs": lambda: (0, 9)},
    "initializers": {"input_axes": lambda: [0], "output_axes": lambda: [1]},
    "callbacks.Prefit": {"data": lambda: (X, Y)},
    "callbacks.RegularizationWindow": {"end": lambda: 1},
    "find_learning_rate": {"steps": lambda: 10},
    "initializers.Fixup": {"num_branches": lambda: 2},
    "layers.WordDropout": {"layer": lambda: layers.Embedding(20, 2)},
    "regularizers.TiedModel": {"target": shared_model},
    "retrofit.add_dropout": {"layers": lambda: layers.Dense},
    "retrofit.add_normalization": {"layers": lambda: layers.Dense},
    "search": {"data": lambda: (IMAGES, Y)},
    "tabular": {"y": lambda: Y},
    "text.BackTranslation": {"forward": lambda: list, "backward": lambda: list},
    "text.EDA": {"synonyms": dict},
    "training": {"model": image_model},
    "uncertainty.mc_predict": {"samples": lambda: 2},
}


def parameters(name):
    found = inspect.signature(EXPORTS[name]).parameters
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {key: one for key, one in found.items() if one.kind not in variadic}


def arguments(name, **given):
    special = SPECIAL.get(name.split(".")[0], {}) | SPECIAL.get(name, {})
    for key, parameter in parameters(name).items():
        if key not in given and key in special:
            given[key] = special[key]()
        elif key not in given and parameter.default is parameter.empty:
            is_number = key in REQUIRED_NUMBERS
            given[key] = REQUIRED_NUMBERS[key] if is_number else REQUIRED[key]()
    return given


def call(name, **given):
    with contextlib.suppress(Started):
        return EXPORTS[name](**arguments(name, **given))


def taking(*keys):
    """Parametrizes a test over the exports that have all of these arguments."""
    names = [name for name in CALLED if set(keys) <= set(parameters(name))]
    return pytest.mark.parametrize("name", names)
