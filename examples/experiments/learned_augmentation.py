"""Compares searched and learned augmentation with none and with RandAugment.

    python examples/experiments/learned_augmentation.py --directory runs

It uses CIFAR-10 from `keras.datasets`, or with `--data` an .npz file with `x_train`,
`y_train`, `x_test` and `y_test`. Each seed draws its own training images, and has
searches of its own. Runs and searches resume from the directory.
"""

import argparse
import functools
import math
import pathlib
from collections.abc import Callable

import keras
import numpy as np
import protocol
import tensorflow as tf
from command_line import count
from keras import layers

import keras_hidden as kh

METHODS = ("none", "RandAugment", "FastAutoAugment", "PBA", "UncertaintySampling")
BATCH_SIZE, LOSS = 50, "sparse_categorical_crossentropy"


def build_model(shape: tuple[int, ...], classes: int, steps: int) -> keras.Model:
    stages = [keras.Input(shape), layers.Rescaling(1 / 64, -2)]
    for filters in (16, 32, 64):
        stages.append(layers.Conv2D(filters, 3, 2, "same", activation="relu"))
    model = keras.Sequential(
        [*stages, layers.Flatten(), layers.Dense(classes, "softmax")]
    )
    model.compile(protocol.adam(3e-3, steps), LOSS, metrics=["accuracy"])
    return model


def some_images(size: int, x: np.ndarray, y: np.ndarray) -> tuple:
    """`compare` seeds `np.random`, so all methods get the same images for a seed."""
    rows = np.random.permutation(len(x))[:size]
    return x[rows], y[rows]


def searched(
    search: Callable[..., kh.search.Result],
    epochs: int,
    directory: pathlib.Path | None,
    x: np.ndarray,
    y: np.ndarray,
) -> tf.data.Dataset:
    """Searches on a run's images, and streams them through the policy that it found."""
    seed = np.random.randint(2**31)
    policy = search(
        (x, y), seed=seed, directory=directory and directory / str(seed)
    ).policy
    if isinstance(policy, kh.augment.PolicySchedule):
        policy = policy.stretch(epochs)
    augment = kh.augment.AutoAugment(policy, seed=seed)
    return augment.stream((x, y), batch_size=BATCH_SIZE, shuffle=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=pathlib.Path)
    add("--directory", type=pathlib.Path)
    add("--methods", nargs="+", choices=METHODS, default=METHODS)
    add("--images", type=count, default=1000, help="how many to train on")
    add("--epochs", type=count, default=60)
    add("--search-epochs", type=count, default=20)
    add("--trials", type=count, default=30, help="those of Fast AutoAugment, per fold")
    add("--seeds", type=count, default=3)
    options = parser.parse_args(arguments)

    if options.data:
        arrays = np.load(options.data)
        parts = [(arrays[f"x_{n}"], arrays[f"y_{n}"]) for n in ("train", "test")]
    else:
        parts = keras.datasets.cifar10.load_data()
    (x, y), (test_x, test_y) = ((x, y.ravel().astype(int)) for x, y in parts)
    per_epoch = math.ceil(min(options.images, len(x)) / BATCH_SIZE)
    steps, directory = options.epochs * per_epoch, options.directory
    build = functools.partial(build_model, x.shape[1:], int(y.max()) + 1, steps)

    def after(function: Callable[..., kh.search.Result], **keywords: int) -> Callable:
        keywords.update(batch_size=BATCH_SIZE, epochs=options.search_epochs, verbose=0)
        search = functools.partial(function, build, **keywords)
        folder = directory and directory / function.__name__
        return functools.partial(searched, search, options.epochs, folder)

    techniques = {
        "RandAugment": kh.augment.RandAugment(),
        "FastAutoAugment": after(
            kh.search.fast_auto_augment, trials=options.trials, folds=2
        ),
        "PBA": after(kh.search.population_based_augment, trials=4, interval=2),
        "UncertaintySampling": kh.training.UncertaintySampling,
    }
    result = kh.compare(
        build,
        (x, y),
        {name: one for name, one in techniques.items() if name in options.methods},
        validation_data=(test_x, test_y),
        epochs=options.epochs,
        seeds=options.seeds,
        batch_size=BATCH_SIZE,
        steps_per_epoch=per_epoch,
        common=functools.partial(some_images, options.images),
        seed=0,
        directory=directory and directory / "comparison",
    )
    print(result)
    print("\nBy seed")
    for name, outcome in result.items():
        print(f"  {name}:", ", ".join(f"{score:.1%}" for score in outcome.scores))


if __name__ == "__main__":
    main()
