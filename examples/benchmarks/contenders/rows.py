"""Layers, roles and recipes on decoded images of one size, in each library's words.

A row has a function of the library's module and the size for each library that can do
it. Where a peer lacks the op, it gets its cheapest one of that kind. "Copy" does
nothing, and shows what the plumbing costs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

Make = Callable[[Any, int], Any]

JITTER, MEAN, STD = (0.4, 0.4, 0.4, 0.1), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BICUBIC_OF_OPENCV = REFLECT_OF_OPENCV = 2
FRAMES = 16


class Row(NamedTuple):
    """`parts` names those of an example as albumentations does."""

    ours: Make
    albumentations: Make
    torchvision: Make | None = None
    parts: tuple[str, ...] = ("image",)
    mixes: bool = False


def _padded_crop(a: Any, size: int, **options: Any) -> list[Any]:
    side = size + size // 4
    return [a.PadIfNeeded(side, side, **options), a.RandomCrop(size, size)]


def _hole(a: Any, size: int) -> Any:
    sides = (size // 2, size // 2)
    return a.CoarseDropout((1, 1), sides, sides, fill=128, p=1)


def _blur(a: Any, p: float = 1) -> Any:
    return a.GaussianBlur(blur_limit=0, sigma_limit=(0.1, 2), p=p)


def _affine(a: Any) -> Any:
    moves = {"rotate": (-30, 30), "translate_percent": (-0.1, 0.1)}
    return a.Affine((0.8, 1.2), keep_ratio=True, p=1, **moves)


def _policy(a: Any, count: int, strength: float, **options: Any) -> Any:
    from contenders.on_opencv import policy

    return policy(count, strength, **options)


def _to_floats(t: Any) -> list[Any]:
    return [t.ToTensor(), t.Normalize(MEAN, STD)]


LAYERS = {
    "Copy": Row(lambda k, s: k.RandomFlip(probability=0), lambda a, s: a.NoOp()),
    "RandomFlip": Row(
        lambda k, s: k.RandomFlip(),
        lambda a, s: a.HorizontalFlip(),
        lambda t, s: t.RandomHorizontalFlip(),
    ),
    "RandomCrop": Row(
        lambda k, s: k.RandomCrop(s, s // 8),
        lambda a, s: a.Sequential(_padded_crop(a, s), p=1),
        lambda t, s: t.RandomCrop(s, s // 8),
    ),
    "RandomResizedCrop": Row(
        lambda k, s: k.RandomResizedCrop(s),
        lambda a, s: a.RandomResizedCrop((s, s)),
        lambda t, s: t.RandomResizedCrop(s),
    ),
    "Resize": Row(
        lambda k, s: k.Resize(s * 7 // 8),
        lambda a, s: a.Resize(s * 7 // 8, s * 7 // 8),
        lambda t, s: t.Resize(s * 7 // 8),
    ),
    "RandomPerspective": Row(
        lambda k, s: k.RandomPerspective(),
        lambda a, s: a.Perspective(p=1),
        lambda t, s: t.RandomPerspective(p=1),
    ),
    "RandomElastic": Row(
        lambda k, s: k.RandomElastic(), lambda a, s: a.GridDistortion(4, p=1)
    ),
    "RandomQuarterTurn": Row(
        lambda k, s: k.RandomQuarterTurn(), lambda a, s: a.RandomRotate90(p=1)
    ),
    "ColorJitter": Row(
        lambda k, s: k.ColorJitter(*JITTER),
        lambda a, s: a.ColorJitter(*JITTER, p=1),
        lambda t, s: t.ColorJitter(*JITTER),
    ),
    "RandomSharpness": Row(
        lambda k, s: k.RandomSharpness(),
        lambda a, s: a.Sharpen(p=1),
        lambda t, s: t.RandomAdjustSharpness(2, p=1),
    ),
    "GaussianBlur": Row(lambda k, s: k.GaussianBlur(), lambda a, s: _blur(a)),
    "FancyPCA": Row(
        lambda k, s: k.FancyPCA(covariance="imagenet"), lambda a, s: a.RGBShift(p=1)
    ),
    "GaussianNoise": Row(
        lambda k, s: k.GaussianNoise(10), lambda a, s: a.GaussNoise((0.04, 0.04), p=1)
    ),
    "SaltAndPepper": Row(
        lambda k, s: k.SaltAndPepper(0.05),
        lambda a, s: a.SaltAndPepper((0.05, 0.05), p=1),
    ),
    "Cutout": Row(lambda k, s: k.Cutout(s // 2), _hole),
    "Normalize": Row(
        lambda k, s: k.Normalize(),
        lambda a, s: a.Normalize(),
        lambda t, s: t.Compose(_to_floats(t)),
    ),
    "TrivialAugment": Row(
        lambda k, s: k.TrivialAugment(),
        lambda a, s: _policy(a, 1, 0.5),
        lambda t, s: t.TrivialAugmentWide(),
    ),
    "SpecAugment": Row(
        lambda k, s: k.SpecAugment(s // 4, s // 8, roles={"series": "series"}),
        lambda a, s: a.XYMasking((2, 2), (2, 2), (1, s // 8), (1, s // 4), p=1),
        parts=("series",),
    ),
}


def _flip_and_warp(*parts: str, **options: Any) -> Row:
    return Row(
        lambda k, s: k.Compose(
            [k.RandomFlip(), k.RandomAffine(30, translation=0.1, zoom=0.2, **options)]
        ),
        lambda a, s: a.Sequential([a.HorizontalFlip(), _affine(a)], p=1),
        parts=parts,
    )


ROLES = {
    "Masks": _flip_and_warp("image", "mask"),
    "Boxes": _flip_and_warp("image", "bboxes", bounding_box_format="xyxy"),
    "Keypoints": _flip_and_warp("image", "keypoints"),
    "Video": _flip_and_warp("images"),
    # albumentations can turn only slice by slice.
    "Volumes": Row(
        lambda k, s: k.Compose([k.RandomFlip(), k.RandomAffine(30, axes=["depth"])]),
        lambda a, s: a.Sequential([a.HorizontalFlip(), a.Rotate(30, p=1)], p=1),
        parts=("volume", "mask3d"),
    ),
}


def _ours_for_image_net(k: Any, size: int, *middle: Any) -> Any:
    start = [k.RandomResizedCrop(size, interpolation="bicubic"), k.RandomFlip()]
    mix = k.OneOf([k.MixUp(0.8, 10), k.CutMix(1.0, 10)])
    return k.Compose([*start, *middle, mix, k.Normalize()])


def _theirs_for_image_net(a: Any, size: int, *middle: Any) -> Any:
    crop = a.RandomResizedCrop((size, size), interpolation=BICUBIC_OF_OPENCV)
    return a.Sequential([crop, a.HorizontalFlip(), *middle, a.Normalize()], p=1)


# Those of the manual. The peers mix with one box for a batch, in place.
RECIPES = {
    "ImageNet": Row(
        lambda k, s: _ours_for_image_net(
            k,
            s,
            k.RandAugment.from_timm("rand-m9-mstd0.5-inc1"),
            k.RandomErasing(probability=0.25),
        ),
        lambda a, s: _theirs_for_image_net(
            a,
            s,
            _policy(a, 2, 0.9, probability=0.5, is_bilinear=True),
            a.Erasing(fill="random", p=0.25),
        ),
        mixes=True,
    ),
    "DeiT3": Row(
        lambda k, s: _ours_for_image_net(
            k,
            s,
            k.OneOf(
                [k.PolicyOp("Color", 0), k.PolicyOp("Solarize", 128), k.GaussianBlur()]
            ),
            k.ColorJitter(0.3, 0.3, 0.3),
        ),
        lambda a, s: _theirs_for_image_net(
            a,
            s,
            a.OneOf([a.ToGray(p=1), a.Solarize(p=1), _blur(a)], p=1),
            a.ColorJitter(0.3, 0.3, 0.3, 0, p=1),
        ),
        mixes=True,
    ),
    "CIFAR": Row(
        lambda k, s: k.Compose(
            [
                k.RandomCrop(s, s // 8, border="reflect"),
                *(k.RandomFlip(), k.TrivialAugment(), k.Cutout(s // 2), k.Normalize()),
            ]
        ),
        lambda a, s: a.Sequential(
            [
                *_padded_crop(a, s, border_mode=REFLECT_OF_OPENCV),
                *(a.HorizontalFlip(), _policy(a, 1, 0.5), _hole(a, s), a.Normalize()),
            ],
            p=1,
        ),
        lambda t, s: t.Compose(
            [
                t.RandomCrop(s, s // 8, padding_mode="symmetric"),
                *(t.RandomHorizontalFlip(), t.TrivialAugmentWide(), *_to_floats(t)),
                t.RandomErasing(1, (0.25, 0.25), (1, 1)),
            ]
        ),
    ),
    "SimCLR": Row(
        lambda k, s: k.Compose(
            [
                *(k.RandomResizedCrop(s), k.RandomFlip()),
                k.ColorJitter(0.8, 0.8, 0.8, 0.2, probability=0.8),
                k.PolicyOp("Color", 0, probability=0.2),
                k.GaussianBlur(probability=0.5),
            ]
        ),
        lambda a, s: a.Sequential(
            [
                *(a.RandomResizedCrop((s, s)), a.HorizontalFlip()),
                a.ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8),
                *(a.ToGray(p=0.2), _blur(a, 0.5)),
            ],
            p=1,
        ),
    ),
}

ROWS = LAYERS | ROLES | RECIPES
