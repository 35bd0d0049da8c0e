"""Compares augmentations on few CIFAR-10 images, with clean and corrupted tests.

    python examples/experiments/augmentations.py --directory runs/augmentations

--methods takes the layers of kh.augment, the searches of kh.search, and the wrappers
of kh.training that need only labeled images: `MixUp`, `"Cutout(size=8)"`,
`AutoAugment+Cutout`, `AdversarialAutoAugment`, `fast_auto_augment`. Each comes after
the baseline's padded crop and flip. docs/evidence.md has the results.
"""

import argparse
import functools

import keras
import numpy as np
from harness import corruptions, recipes, report
from harness.data import CIFAR_10, Data
from harness.learner import Learner
from harness.study import Record, Setting, Study
from keras import layers

import keras_hidden as kh

METHODS = (
    *(recipes.BASELINE, "Cutout", "CutMix", "AutoAugment", "RandAugment"),
    *("UncertaintySampling", "AugMixConsistency"),
)
CLAIMED = [
    ("CutMix", "Cutout"),
    ("CutMix", "MixUp"),
    ("SamplePairing", "MixUp"),
    ("AutoAugment", "Cutout"),
    ("AdversarialAutoAugment", "AutoAugment"),
    ("RandAugment", "AutoAugment"),
    ("UncertaintySampling", "AutoAugment"),
    ("UncertaintySampling", "RandAugment"),
    ("AugMixConsistency", "Cutout"),
    ("AugMixConsistency", "CutMix"),
    ("AugMixConsistency", "AugMix"),
]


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


def robustness(learner: Learner, damaged: dict[str, np.ndarray]) -> Record:
    """The accuracy on each kind of damage, their mean, and the calibration errors."""
    x, y = learner.data.test

    def scores(images: np.ndarray) -> tuple[float, float]:
        chances = np.asarray(keras.ops.softmax(learner.logits(images)))
        finite = np.isfinite(chances).all()
        error = kh.uncertainty.calibration_error(y, chances) if finite else np.nan
        return 100 * float(np.mean(chances.argmax(1) == y)), 100 * error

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
    study = Study(
        *("augmentations", __doc__, arguments, CIFAR_10, METHODS, check),
        any_method=True,
        seeds=3,
        examples=1000,
        held_out=1000,
        epochs=100,
        width=16,
        learning_rates=[0.003, 0.01],
    )
    options, data = study.options, study.data
    damaged = corruptions.corrupt(data.test.x)

    def child() -> keras.Model:
        model = network(data, options.width)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile("adam", loss, jit_compile=False)
        return model

    def train(method: str, setting: Setting, seed: int) -> Record:
        recipe = recipes.Recipe(recipes.parse(method), data, options.epochs)
        plain = functools.partial(network, data, options.width)
        # The adversary learns once per epoch of `fit`, which is once per point.
        points = options.epochs if "AdversarialAutoAugment" in method else 10
        # A new one for each run: some wrappers have optimizers of their own.
        learner = Learner(
            lambda: recipe.wrap(plain()), data, options.epochs, 50, points=points
        )
        augment = recipe.augmentation(child, seed)
        learner.restart(setting["learning_rate"], seed)
        stream = augment.stream(
            learner.examples(), batch_size=learner.batch_size, shuffle=True
        )
        return learner.fit(seed, stream.repeat()) | robustness(learner, damaged)

    outcomes = study.compare(dict.fromkeys(options.methods, study.grid()), train)
    figure, (left, right) = report.panels(2)
    report.dots(left, outcomes)
    report.dots(right, outcomes, "corrupted", "On corrupted images, %")
    right.set_yticklabels([])
    pairs = [(method, recipes.BASELINE) for method in outcomes] + CLAIMED
    calibration = {
        "calibration": "Calibration error, %",
        "corrupted_calibration": "When corrupted, %",
    }
    report.publish(
        options.directory,
        figure,
        report.summary(outcomes, {**report.ACCURACIES, "corrupted": "Corrupted, %"}),
        report.summary(outcomes, calibration),
        report.summary(outcomes, {name: name for name in damaged}),
        report.differences(outcomes, pairs),
        report.differences(outcomes, pairs, "corrupted", "Corrupted, points"),
        report.differences(
            outcomes, pairs, "corrupted_calibration", "Calibration error, corrupted"
        ),
        report.tuning(outcomes),
    )


if __name__ == "__main__":
    main()
