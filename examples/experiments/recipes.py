"""Turns a name such as `RandAugment(magnitude=5)+Cutout` into a technique."""

import ast
import dataclasses
import functools
import pathlib
import re
from collections.abc import Callable
from typing import Any

import keras
from data_sets import Data

import keras_hidden as kh

BASELINE = "Baseline"
LAYERS = sorted(
    set(kh.augment.__all__)
    - {
        "Augmentation",
        "ImageFiles",
        "Resize",
        "Normalize",
        "Compose",
        "OneOf",
        "Lambda",
        "Op",
        "Policy",
        "PolicySchedule",
        "SpecAugment",
        "kernels",
    }
)
WRAPPERS = [
    *("AdversarialAutoAugment", "AugMixConsistency", "GMCEM", "ISDA"),
    *("SmartAugmentation", "UncertaintySampling"),
]
SEARCHES = ["auto_augment", "fast_auto_augment", "population_based_augment"]
NAMES = [BASELINE, *LAYERS, *WRAPPERS, *SEARCHES]

Part = tuple[str, dict[str, Any]]


def parse(text: str) -> list[Part]:
    """The name and the keywords of each term of a sum."""

    def terms(node: ast.expr) -> list[Part]:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return terms(node.left) + terms(node.right)
        keywords = {}
        if isinstance(node, ast.Call) and not node.args:
            keywords = {str(k.arg): ast.literal_eval(k.value) for k in node.keywords}
            node = node.func
        if not isinstance(node, ast.Name) or node.id not in NAMES:
            raise ValueError
        return [(node.id, keywords)]

    try:
        parts = terms(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError):
        raise ValueError(
            f"{text!r} is no augmentation. Give names, with literal keyword arguments "
            f"if any, joined by +. The names are {', '.join(NAMES)}."
        ) from None
    if sum(name in WRAPPERS for name, _ in parts) > 1:
        raise ValueError(
            f"{text!r} has two of {', '.join(WRAPPERS)}; they do not nest."
        )
    return parts


@dataclasses.dataclass
class Recipe:
    """The terms of a method, with what their defaults depend on."""

    parts: list[Part]
    data: Data
    epochs: int

    def _defaults(self, name: str) -> dict[str, Any]:
        """The papers' settings for CIFAR-10, and values for required arguments."""
        height, width, _ = self.data.shape
        pairing = (self.epochs // 8, max(1, self.epochs * 3 // 4))
        return {
            "AutoAugment": {"policy": "cifar10"},
            "ColorJitter": {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4},
            "CutMix": {"probability": 0.5},
            "Cutout": {"size": height // 2},
            "FancyPCA": {"covariance": "imagenet"},
            "GaussianNoise": {"stddev": 10},
            "MixUp": {"alpha": 1.0},
            "PolicyOp": {"op": "Equalize", "probability": 0.5},
            "RandomAffine": {"degrees": 15},
            "RandomCrop": {"size": (height, width), "padding": height // 8},
            "RandomErasing": {"probability": 0.5},
            "RandomResizedCrop": {"size": (height, width), "area": (0.5, 1)},
            "ScaleJitter": {"size": (height, width)},
            "SamplePairing": {"epochs": pairing},
        }.get(name, {})

    def _layer(self, name: str, keywords: dict[str, Any]) -> keras.Layer:
        return getattr(kh.augment, name)(**self._defaults(name) | keywords)

    def check(self, model: keras.Model) -> None:
        """Raises as training `model` would. A search checks its own keywords."""
        if any(name == BASELINE and keywords for name, keywords in self.parts):
            raise ValueError(f"{BASELINE} takes no keywords.")
        layers = [kh.augment.RandomFlip()]
        for name, keywords in self.parts:
            if name in WRAPPERS:
                getattr(kh.training, name)(model, **keywords)
            elif name in LAYERS:
                layers.append(self._layer(name, keywords))
        layer = kh.augment.Compose(layers)
        labels = keras.KerasTensor((None, self.data.classes))
        given = keras.KerasTensor((None, *self.data.shape), "uint8"), labels
        if (shape := layer(given)[0].shape[1:]) != self.data.shape:
            raise ValueError(
                f"It gives images of shape {shape}, but the test images have "
                f"{self.data.shape}."
            )

    def technique(
        self, child: Callable[[], keras.Model], directory: pathlib.Path
    ) -> list[Any]:
        """A search runs here, once for all seeds, on the models that `child` makes."""
        found = []
        for name, keywords in self.parts:
            if name in LAYERS:
                found.append(self._layer(name, keywords))
            elif name in WRAPPERS:
                found.append(functools.partial(getattr(kh.training, name), **keywords))
            elif name in SEARCHES:
                folder = re.sub(r"[^\w.]+", "-", f"{name} {keywords}").strip("-")
                usual = {"seed": 0, "directory": directory / folder}
                search = getattr(kh.search, name)
                policy = search(
                    child, tuple(self.data.train), **usual | keywords
                ).policy
                if isinstance(policy, kh.augment.PolicySchedule):
                    policy = policy.stretch(self.epochs)
                found.append(kh.augment.AutoAugment(policy))
        return found
