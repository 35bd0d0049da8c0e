"""Trains a small net under XLA, without and with the techniques, and compares them.

The techniques are RandAugment, LSUV and Curriculum Dropout. By default the data is
100 of scikit-learn's digits, which needs no download. For more, pass `--data`:

- a folder with one folder of images per class, or `train` and `test` folders of them,
  such as TensorFlow's flower photographs, from
  https://storage.googleapis.com/download.tensorflow.org/example_images/flower_photos.tgz
- an .npz with `x_train` and `y_train`, and optionally `x_test` and `y_test`. This
  writes CIFAR-10 as one:

    (x, y), (xt, yt) = keras.datasets.cifar10.load_data()
    np.savez("cifar10.npz", x_train=x, y_train=y, x_test=xt, y_test=yt)
"""

import argparse
import os
import pathlib

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from matplotlib.figure import Figure
from quickstart_data import Split, load

import keras_hidden as kh

BATCH_SIZE = 32
EPOCHS = 10


def train(data: Split, test: Split, steps: int, seed: int, techniques: bool) -> dict:
    """Returns the history. Every line that differs between the runs is in an `if`."""
    keras.utils.set_random_seed(seed)
    model = keras.Sequential(
        [
            keras.Input(data.images.shape[1:]),
            layers.Rescaling(1 / 127.5, offset=-1),
            layers.Conv2D(16, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(padding="same"),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(padding="same"),
            layers.Flatten(),
            layers.Dense(64, activation="relu"),
        ]
    )
    batches = tf.data.Dataset.from_tensor_slices((data.images, data.labels))
    batches = batches.shuffle(len(data.labels)).repeat().batch(BATCH_SIZE)
    callbacks = []
    if techniques:
        model.add(kh.layers.ScheduledDropout(0.25))
        augment = kh.augment.RandAugment(seed=seed)
        batches = augment.stream(batches)
        # Reading ahead in `batches` would advance their shuffle by a varying amount.
        sample = augment.stream(data.images, batch_size=BATCH_SIZE, shuffle=True)
        callbacks = [kh.callbacks.LSUV(sample), kh.callbacks.CurriculumDropout()]
    model.add(layers.Dense(int(max(data.labels.max(), test.labels.max())) + 1))

    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, metrics=["accuracy"], jit_compile=True)
    epochs = min(EPOCHS, steps)
    history = model.fit(
        batches,
        validation_data=(test.images, test.labels),
        epochs=epochs,
        steps_per_epoch=steps // epochs,
        callbacks=callbacks,
        shuffle=False,
        verbose=2,
    )
    assert model.jit_compile
    return {"step": np.arange(1, epochs + 1) * (steps // epochs), **history.history}


def save_picture(images: np.ndarray, runs: dict[str, dict], path: pathlib.Path) -> None:
    figure = Figure(figsize=(10, 7), layout="constrained")
    top, bottom = figure.subfigures(2, 1)
    top.suptitle("Training images (first row) and RandAugment's versions of them")
    augment = kh.augment.RandAugment(seed=0)
    rows = [images, *(np.asarray(augment(images)) for _ in range(2))]
    for axes, row in zip(
        top.subplots(3, len(images), squeeze=False), rows, strict=True
    ):
        for axis, image in zip(axes, row, strict=True):
            axis.imshow(image, cmap="gray", vmin=0, vmax=255)
            axis.set_axis_off()
    curves = {
        "loss": "Training loss",
        "val_accuracy": "Held-out accuracy",
        "dropout_rate": "Dropout rate",
    }
    for axis, (key, title) in zip(bottom.subplots(1, 3), curves.items(), strict=True):
        for name, run in runs.items():
            axis.plot(run["step"], run.get(key, 0 * run["step"]), ".-", label=name)
        axis.set(title=title, xlabel="Step")
    axis.legend()
    figure.savefig(path, dpi=110)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=pathlib.Path, help="an .npz, or a folder of class folders")
    add("--train-size", type=positive, help="default: 100 digits, or all of --data")
    add("--size", type=positive, default=32, help="side to resize a folder's images to")
    add("--steps", type=positive, default=1000, help="batches of 32 (default: 1000)")
    add("--seed", type=int, default=0)
    add("--output", type=pathlib.Path, default="quickstart.png", help="the picture")
    options = parser.parse_args()
    try:
        data, test = load(options.data, options.train_size, options.size, options.seed)
        options.output.parent.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"{len(data.labels):,} training images, {len(test.labels):,} held out.")

    runs = {}
    for name, techniques in (("Plain", False), ("With keras_hidden", True)):
        print(f"\n{name}:")
        runs[name] = train(data, test, options.steps, options.seed, techniques)
    print("\nHeld-out accuracy")
    for name, run in runs.items():
        print(f"  {name:<18}{run['val_accuracy'][-1]:6.1%}")
    print(
        "The gain shrinks with more data, and turns into a loss if training is too\n"
        "short for the plain net to overfit."
    )
    save_picture(data.images[:10], runs, options.output)
    print(f"Saved the samples and curves to {options.output}.")


if __name__ == "__main__":
    main()
