"""Compares augmentations on few CIFAR-10 images, with clean and corrupted tests.

    python examples/experiments/augmentations.py --directory runs/augmentations

--methods takes the layers of kh.augment, the searches of kh.search, and the wrappers
of kh.training that need only labeled images: `MixUp`, `"Cutout(size=8)"`,
`AutoAugment+Cutout`, `AdversarialAutoAugment`, `fast_auto_augment`. Each comes after
the baseline's padded crop and flip. docs/evidence.md has the results.
"""

import argparse
import functools

import command_line
import corruptions
import keras
import numpy as np
import protocol
import recipes
import report
from data_sets import CIFAR_10, Data, Split
from keras import layers

import keras_hidden as kh

METHODS = (
    *(recipes.BASELINE, "Cutout", "CutMix", "AutoAugment", "RandAugment"),
    *("UncertaintySampling", "AugMixConsistency"),
)
# By method, those that the survey measures against it.
CLAIMED = {
    "Cutout": ["CutMix", "AutoAugment", "AugMixConsistency"],
    "MixUp": ["CutMix", "SamplePairing"],
    "AutoAugment": ["AdversarialAutoAugment", "RandAugment", "UncertaintySampling"],
    "RandAugment": ["UncertaintySampling"],
    "CutMix": ["AugMixConsistency"],
    "AugMix": ["AugMixConsistency"],
}


def network(data: Data, width: int) -> keras.Model:
    stages = [keras.Input(data.shape), layers.Rescaling(1 / 64, -2)]
    for filters in (width, 2 * width, 4 * width):
        stages += [
            layers.Conv2D(filters, 3, padding="same", use_bias=False),
            layers.MaxPooling2D(padding="same"),
            layers.BatchNormalization(momentum=0.9),
            layers.ReLU(),
        ]
    return keras.Sequential([*stages, layers.Flatten(), layers.Dense(data.classes)])


def robustness(test: Split, damaged: dict[str, np.ndarray], model: keras.Model) -> dict:
    """The accuracy on each kind of damage, their mean, and the calibration errors."""
    x, y = test

    def scores(images: np.ndarray) -> tuple[float, float]:
        chances = np.asarray(keras.ops.softmax(protocol.logits(model, images)))
        finite = np.isfinite(chances).all()
        error = kh.uncertainty.calibration_error(y, chances) if finite else np.nan
        return np.mean(chances.argmax(1) == y), error

    accuracies, errors = zip(*map(scores, damaged.values()), strict=True)
    return {
        **dict(zip(damaged, accuracies, strict=True)),
        "corrupted": np.mean(accuracies),
        "calibration": scores(x)[1],
        "corrupted_calibration": np.mean(errors),
    }


def check(options: argparse.Namespace, data: Data) -> None:
    for method in options.methods:
        recipe = recipes.Recipe(recipes.parse(method), data, options.epochs)
        try:
            recipe.check(network(data, options.width))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{method}: {error}") from error


def main(arguments: list[str] | None = None) -> None:
    options, data = command_line.parse(
        *(__doc__, arguments, CIFAR_10, METHODS, check),
        any_method=True,
        seeds=3,
        examples=1000,
        held_out=1000,
        epochs=100,
        width=16,
        learning_rates=[0.003, 0.01],
    )
    damaged = corruptions.corrupt(data.test.x)
    build = functools.partial(network, data, options.width)

    def child() -> keras.Model:
        model = build()
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile("adam", loss, jit_compile=False)
        return model

    def technique(method: str) -> list:
        recipe = recipes.Recipe(recipes.parse(method), data, options.epochs)
        return recipe.technique(child, options.directory)

    results = protocol.run(
        *(options, data, lambda method: build()),
        batch_size=50,
        techniques={method: technique(method) for method in options.methods},
        common=technique("RandomCrop+RandomFlip"),
        measure=functools.partial(robustness, data.test, damaged),
        curves=False,
    )
    clean = results.comparison
    corrupted = clean.by("corrupted", "max")
    figure, (left, right) = report.panels(2)
    clean.plot(left).set_title("Clean images, against the baseline")
    corrupted.plot(right).set(title="Corrupted images", yticklabels=[])
    rivals = {recipes.BASELINE: options.methods, **CLAIMED}
    calibration = {
        "calibration": "Calibration error",
        "corrupted_calibration": "When corrupted",
    }
    report.publish(
        options.directory,
        figure,
        report.summary(results, {**report.ACCURACIES, "corrupted": "Corrupted"}),
        report.summary(results, calibration),
        report.summary(results, {name: name for name in damaged}),
        report.differences(clean, rivals),
        report.differences(corrupted, rivals),
        report.differences(clean.by("corrupted_calibration", "min"), rivals),
        report.tuning(results),
    )


if __name__ == "__main__":
    main()
