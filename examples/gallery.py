"""Draws the manual's pictures: one of each augmentation, and one of a diagnosis.

pip install ".[examples]"
python examples/gallery.py --out docs/pictures
"""

import argparse
import pathlib
from typing import Any

import keras
import numpy as np
from matplotlib import pyplot
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

from keras_hidden import augment, diagnose

NAMES = ["temple", "flower"]
# The photograph of each picture, and the left edge of its square.
VIEWS = [(0, 0), (1, 100), (0, 140), (1, 30)]
# Where the objects lie in the photographs: left, top, right and bottom.
BOXES = np.array([[15, 25, 365, 400], [168, 85, 445, 365]])


def photographs(size: int) -> dict[str, Any]:
    photos = load_sample_images().images
    side, images, boxes = len(photos[0]), [], []
    for index, left in VIEWS:
        square = (left, 0, left + side, side)
        images.append(Image.fromarray(photos[index]).resize((size, size), box=square))
        boxes.append([np.clip(BOXES[index] - [left, 0, left, 0], 0, side) / side])
    labels = np.array([index for index, _ in VIEWS])
    return {
        "images": np.stack(images),
        "labels": labels,
        "bounding_boxes": {"boxes": np.array(boxes), "labels": labels[:, None]},
    }


def pictures() -> dict[str, tuple[Any, Any]]:
    """The layer and the data of each."""
    small, large = photographs(128), photographs(416)
    images, labels = small["images"], small["labels"]
    plain = [
        (augment.RandomFlip, {}),
        (augment.RandomCrop, {"size": 128, "padding": 24}),
        (augment.RandomResizedCrop, {"size": 128}),
        (augment.RandomAffine, {"degrees": 30, "translation": 0.1, "zoom": 0.2}),
        (augment.ScaleJitter, {"size": 128, "scale": (0.3, 2)}),
        (augment.RandomQuarterTurn, {"turns": (1, 2, 3)}),
        (augment.RandomPerspective, {}),
        (augment.RandomElastic, {"distortion": 1}),
        (augment.ColorJitter, {"brightness": 0.4, "saturation": 0.6, "hue": 0.1}),
        (augment.FancyPCA, {"stddev": 0.7, "covariance": "imagenet"}),
        (augment.RandomSharpness, {"factor": (3, 8)}),
        (augment.GaussianBlur, {"sigma": (1, 3)}),
        (augment.Cutout, {"size": 56}),
        (augment.RandomErasing, {}),
        (augment.GaussianNoise, {"stddev": 25}),
        (augment.SaltAndPepper, {}),
        (augment.RandAugment, {"magnitude": 15}),
        (augment.TrivialAugment, {}),
        (augment.AutoAugment, {}),
        (augment.AugMix, {"severity": 6}),
    ]
    labelled = [
        (augment.MixUp, {"alpha": 2.0, "num_classes": 2}),
        (augment.SamplePairing, {}),
    ]
    result = {
        kind.__name__: (kind(seed=0, **options), data)
        for kinds, data in ((plain, images), (labelled, (images, labels)))
        for kind, options in kinds
    }
    # With seed 0 each picture would get a patch of its own photograph.
    result["CutMix"] = augment.CutMix(num_classes=2, seed=1), (images, labels)
    boxed = {"bounding_box_format": "rel_xyxy", "seed": 0}
    petals = (images[..., 0] > 1.3 * images[..., 2] + 20) * labels[:, None, None] * 4
    small = {**small, "labels": None, "segmentation_masks": petals}
    result["targets"] = augment.RandomAffine(25, translation=0.2, **boxed), small
    layer = augment.AutoAugment("detection_v0", **boxed)
    result["detection"] = layer, {**large, "labels": None}
    return result


def diagnosis() -> Any:
    """The diagnosis of 30 ReLU layers under Keras's default initializer."""
    keras.utils.set_random_seed(0)
    x, y = load_digits(return_X_y=True)
    hidden = [keras.layers.Dense(128, "relu", name=f"hidden_{i}") for i in range(1, 31)]
    model = keras.Sequential([*hidden, keras.layers.Dense(10, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    return diagnose(model, (x / 16, y), verbose=0).plot()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=pathlib.Path, default=pathlib.Path("pictures"))
    folder = parser.parse_args().out
    folder.mkdir(parents=True, exist_ok=True)
    for name, (layer, data) in pictures().items():
        rows = 2 if name == "detection" else 1
        figure = layer.preview(data, draws=rows, class_names=NAMES)
        figure.savefig(folder / f"{name}.jpg", dpi=90, pil_kwargs={"quality": 80})
        pyplot.close(figure)
    diagnosis().savefig(folder / "diagnosis.png", dpi=75)


if __name__ == "__main__":
    main()
