"""Fine-tunes a pretrained keras-hub classifier on a folder of images.

    python examples/fine_tune.py --data flower_photos --output flowers.keras

It trains a new head on the frozen base, and then the whole model. The recipe adds
RandAugment to the usual crop and flip, and keeps batch normalization frozen.
docs/evidence.md compares it with training `--without` them. For a first try, unpack
TensorFlow's flower photographs, from
https://storage.googleapis.com/download.tensorflow.org/example_images/flower_photos.tgz
"""

import argparse
import os
import pathlib

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import keras
import tensorflow as tf

import keras_hidden as kh
from keras_hidden import augment as A

BATCH_SIZE = 16
RECIPE = ("RandAugment", "freeze_batch_norm")


def train(
    model: keras.Model, batches: tf.data.Dataset, epochs: int, learning_rate: float
) -> None:
    schedule = keras.optimizers.schedules.CosineDecay(
        learning_rate, decay_steps=epochs * len(batches)
    )
    model.compile(
        keras.optimizers.Adam(schedule),
        "sparse_categorical_crossentropy",
        metrics=["accuracy"],
    )
    model.fit(batches, epochs=epochs, shuffle=False, verbose=2)


def report(stage: str, model: keras.Model, batches: tf.data.Dataset) -> None:
    loss, accuracy = model.evaluate(batches, verbose=0)
    print(f"{stage}: held-out accuracy {accuracy:.2%}, loss {loss:.3f}")


def fine_tune(
    model: keras.Model,
    train_files: A.ImageFiles,
    held_out_files: A.ImageFiles,
    options: argparse.Namespace,
) -> keras.Model:
    # No `A.Normalize`: the model's preprocessor scales the pixels as its base expects.
    size = model.preprocessor.image_size
    crop = A.RandomResizedCrop(size, area=(0.35, 1), center_share=0.875)
    steps = [crop, A.RandomFlip()]
    if "RandAugment" not in options.without:
        steps.append(A.RandAugment())
    recipe = A.Compose(steps, seed=options.seed)
    batches = recipe.stream(train_files, batch_size=BATCH_SIZE, shuffle=True)
    held_out = recipe.stream(held_out_files, batch_size=BATCH_SIZE, training=False)

    # The gradients of an untrained head would damage the base.
    model.backbone.trainable = False
    train(model, batches, options.head_epochs, learning_rate=3e-3)
    report("Head", model, held_out)

    model.backbone.trainable = True
    # Transformers have no batch normalization, and freezing none is an error.
    has_statistics = any("moving_mean" in weight.name for weight in model.weights)
    if has_statistics and "freeze_batch_norm" not in options.without:
        model = kh.retrofit.freeze_batch_norm(model)
    train(model, batches, options.epochs, learning_rate=1e-4)
    report("Whole model", model, held_out)
    return model


def load(preset: str, classes: int, size: int | None) -> keras.Model:
    """The preset's base and preprocessor, with a new head."""
    try:
        import keras_hub
    except ImportError as error:
        raise SystemExit(
            f"This example needs keras-hub, which cannot be imported: {error}\n"
            "Run `pip install keras-hub`. Its version 0.32 needs `keras<3.16`."
        ) from error
    model = keras_hub.models.ImageClassifier.from_preset(
        preset, num_classes=classes, activation="softmax"
    )
    if size is not None:
        fixed = model.input_shape[1]
        if fixed not in (None, size):
            raise ValueError(f"{preset} takes only --size {fixed}, not {size}.")
        model.preprocessor.image_size = (size, size)
    return model


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, default = parser.add_argument, " (default: %(default)s)"
    add("--data", required=True, help="a folder with a folder of images per class")
    add("--preset", default="hf://timm/resnet18.a1_in1k", help="keras-hub's" + default)
    add("--size", type=positive, help="the images' side (default: the preset's)")
    add("--held-out", type=float, default=0.2, help="share of each class" + default)
    add("--head-epochs", type=positive, default=4, help="on the frozen base" + default)
    add("--epochs", type=positive, default=10, help="of the whole model" + default)
    add("--seed", type=int, default=0, help="of all but the split" + default)
    add("--without", nargs="+", choices=RECIPE, default=(), help="parts to leave out")
    add("--output", type=pathlib.Path, help="a .keras file to save the model in")
    options = parser.parse_args(arguments)

    keras.utils.set_random_seed(options.seed)
    try:
        if options.output:
            if options.output.suffix != ".keras":
                raise ValueError(f"--output must end in .keras, not {options.output}.")
            options.output.parent.mkdir(parents=True, exist_ok=True)
        files = A.ImageFiles.from_directory(options.data)
        if len(files.class_names or ()) < 2:
            raise ValueError(f"{options.data} needs a folder for each of its classes.")
        train_files, held_out_files = files.split(options.held_out, seed=0)
        model = load(options.preset, len(files.class_names), options.size)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"{len(train_files):,} training images, {len(held_out_files):,} held out.")

    model = fine_tune(model, train_files, held_out_files, options)
    if options.output:
        model.save(options.output)
        print(f"Saved {options.output}. Its classes: {', '.join(files.class_names)}.")


if __name__ == "__main__":
    main()
