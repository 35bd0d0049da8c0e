"""Which of three techniques helps a small net? `kh.compare` trains it with each.

By default the data is 100 of scikit-learn's digits, which needs no download. For
your own images, pass `--data`:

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
from keras import layers
from matplotlib.figure import Figure
from quickstart_data import Split, load

import keras_hidden as kh


def compare(data: Split, test: Split, steps: int, seed: int) -> kh.search.Comparison:
    def build_model() -> keras.Model:
        model = keras.Sequential(
            [
                keras.Input(data.images.shape[1:]),
                layers.Rescaling(1 / 127.5, offset=-1),
                layers.Conv2D(16, 3, strides=2, padding="same", activation="relu"),
                layers.Conv2D(32, 3, strides=2, padding="same", activation="relu"),
                layers.Flatten(),
                layers.Dense(64, activation="relu"),
                layers.Dense(int(max(data.labels.max(), test.labels.max())) + 1),
            ]
        )
        model.compile(
            keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(3e-3, steps)),
            keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            metrics=["accuracy"],
            steps_per_execution=steps,  # Spares a small net the time between steps.
        )
        return model

    techniques = {
        "RandAugment": kh.augment.RandAugment(),
        "Flip": kh.augment.RandomFlip(),
        "Dropout": lambda model: kh.retrofit.add_dropout(model, 0.25, verbose=0),
    }
    return kh.compare(
        build_model,
        data,
        techniques,
        validation_data=test,
        epochs=1,
        steps_per_epoch=steps,
        seed=seed,
    )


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

    result = compare(data, test, options.steps, options.seed)
    print(result)
    figure = Figure(figsize=(7, 3), layout="constrained")
    result.plot(figure.subplots())
    figure.savefig(options.output, dpi=110)
    print(f"Saved the plot to {options.output}.")


if __name__ == "__main__":
    main()
