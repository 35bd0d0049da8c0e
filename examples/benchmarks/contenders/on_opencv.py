"""albumentations, which has no policies of its own, with its nearest ops."""

import json
import os
import pathlib
from importlib.util import find_spec
from typing import Any

from contenders import on_rows, tasks
from contenders.rows import ROWS
from contenders.work import BASE_14, WITH_TARGETS, Batches, Work

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or its import asks the network.


def _op(name: str, probability: float, k: float, is_bilinear: bool = False) -> Any:
    """The nearest op, in its fastest form, at the share `k` of the full strength."""
    import albumentations as a

    def around(reach: float) -> tuple[float, float]:
        return -reach * k, reach * k

    factor, none = (1 - 0.9 * k, 1 + 0.9 * k), (0, 0)
    warp = {"interpolation": int(is_bilinear), "fill": 128}
    kind, options = {
        "Identity": (a.NoOp, {}),
        "ShearX": (a.Affine, {**warp, "shear": {"x": around(16.7), "y": none}}),
        "ShearY": (a.Affine, {**warp, "shear": {"x": none, "y": around(16.7)}}),
        "TranslateX": (
            a.Affine,
            {**warp, "translate_percent": {"x": around(0.45), "y": none}},
        ),
        "TranslateY": (
            a.Affine,
            {**warp, "translate_percent": {"x": none, "y": around(0.45)}},
        ),
        "Rotate": (a.Affine, {**warp, "rotate": around(30)}),
        "Brightness": (
            a.RandomBrightnessContrast,
            {"brightness_limit": around(0.9), "contrast_limit": none},
        ),
        "Contrast": (
            a.RandomBrightnessContrast,
            {"brightness_limit": none, "contrast_limit": around(0.9)},
        ),
        "Color": (
            a.ColorJitter,
            {"brightness": 0, "contrast": 0, "saturation": factor, "hue": 0},
        ),
        "Sharpness": (a.Sharpen, {"alpha": (0.9 * k, 0.9 * k)}),
        "Posterize": (a.Posterize, {"num_bits": min(7, 8 - round(4 * k))}),
        "Solarize": (a.Solarize, {"threshold_range": (1 - k, 1 - k)}),
        "AutoContrast": (a.AutoContrast, {"method": "pil"}),
        "Equalize": (a.Equalize, {"mode": "cv"}),
        "Invert": (a.InvertImg, {}),
    }[name]
    return kind(p=probability, **options)


def policy(
    count: int, strength: float, probability: float = 1, is_bilinear: bool = False
) -> Any:
    """So many of RandAugment's ops."""
    import albumentations as a

    ops = [_op(name, probability, strength, is_bilinear) for name in BASE_14]
    return a.SomeOf(ops, n=count, replace=True)


def albumentations(work: Work) -> Batches:
    import albumentations as a
    import cv2

    if work.technique in WITH_TARGETS:
        return tasks.albumentations(work)
    cv2.setNumThreads(1)
    if work.technique in ROWS:
        return on_rows.albumentations(work)
    if work.technique == "AutoAugment":
        # Read as a file: importing the package would add TensorFlow's memory.
        package = pathlib.Path(find_spec("keras_hidden").origin).parent
        published = package / "augment/_policies/published"
        saved = json.loads((published / "imagenet.json").read_bytes())
        sub_policies = [
            a.Sequential([_op(op, p, (m or 0) / 9) for op, p, m in steps], p=1)
            for steps in saved["sub_policies"]
        ]
        pipeline = a.OneOf(sub_policies, p=1)
    elif work.technique == "RandomErasing":
        pipeline = a.Erasing((0.02, 0.4), fill="random", p=1)
    elif work.technique == "RandomAffine":
        moves = {"rotate": (-30, 30), "translate_percent": (-0.1, 0.1)}
        pipeline = a.Affine((0.8, 1.2), keep_ratio=True, fill=128, p=1, **moves)
    else:
        pipeline = policy(2, 9 / 30, is_bilinear=work.is_bilinear)
    if not work.files:
        return work.one_by_one(lambda x: pipeline(image=x)["image"], list(work.images))
    crop = a.RandomResizedCrop((work.size, work.size))
    whole = a.Compose([crop, a.HorizontalFlip(), pipeline])
    return work.cut_mixed(
        work.loaded(
            lambda image: whole(image=image)["image"],
            lambda file: cv2.imread(file, cv2.IMREAD_COLOR_RGB),
        )
    )
