"""torchvision and timm, whose policies are fastest on Pillow's images."""

import itertools
from typing import Any

import numpy as np
from PIL import Image

from contenders import on_rows
from contenders.rows import ROWS
from contenders.work import BASE_14, MIXERS, Batches, Work


def _load(file: str) -> Image.Image:
    image = Image.open(file)
    image.load()
    return image if image.mode == "RGB" else image.convert("RGB")


def _batches(work: Work, transform: Any) -> Batches:
    """Applies a transform to the images, or to cropped and flipped files."""
    from torchvision import transforms

    if not work.files:
        return work.one_by_one(transform, list(map(Image.fromarray, work.images)))
    crop = transforms.RandomResizedCrop(work.size)
    whole = transforms.Compose([crop, transforms.RandomHorizontalFlip(), transform])
    return work.loaded(whole, _load)


def torchvision(work: Work) -> Batches:
    import torch
    from torchvision import transforms
    from torchvision.transforms import v2

    torch.set_num_threads(1)
    if work.technique in ROWS:
        return on_rows.torchvision(work)
    technique, labels = work.technique, torch.from_numpy(work.labels)
    tensors = torch.from_numpy(work.images).permute(0, 3, 1, 2).contiguous()
    if technique in MIXERS:
        mix = getattr(v2, technique)(alpha=1.0, num_classes=10)
        tensors = tensors.float() if technique == "MixUp" else tensors
        pairs = list(
            zip(
                tensors.split(work.batch_size),
                labels.split(work.batch_size),
                strict=True,
            )
        )
        return lambda: itertools.starmap(mix, itertools.cycle(pairs))
    if technique == "RandomErasing":
        erase = transforms.RandomErasing(1.0, (0.02, 0.4), value="random")
        return work.one_by_one(erase, list(tensors))
    options = {
        "AugMix": {"all_ops": False},
        "RandomAffine": {"degrees": 30, "translate": (0.1, 0.1), "scale": (0.8, 1.2)},
    }.get(technique, {})
    mode = transforms.InterpolationMode("bilinear" if work.is_bilinear else "nearest")
    name = "RandAugment" if technique == "Bilinear" or work.files else technique
    transform = getattr(transforms, name)(fill=128, interpolation=mode, **options)
    batches = _batches(work, transform)
    if not work.files:
        return batches
    cut_mix = v2.CutMix(alpha=1.0, num_classes=10)
    return lambda: (
        cut_mix(torch.from_numpy(images).permute(0, 3, 1, 2), labels[rows])
        for images, rows in zip(batches(), work.lists(range(len(labels))), strict=True)
    )


def timm(work: Work) -> Batches:
    import torch
    from timm.data import FastCollateMixup
    from timm.data import auto_augment as timm

    torch.set_num_threads(1)
    technique, labels = work.technique, work.labels.tolist()
    alphas = (1.0, 0.0) if technique == "MixUp" else (0.0, 1.0)
    mix = FastCollateMixup(*alphas, mode="elem", label_smoothing=0, num_classes=10)
    if technique in MIXERS:
        planar = work.images.transpose(0, 3, 1, 2).copy()
        examples = list(zip(planar, labels, strict=True))
        return lambda: map(mix, work.lists(examples))
    sampling = Image.Resampling["BILINEAR" if work.is_bilinear else "NEAREST"]
    settings = {"interpolation": sampling, "img_mean": (128,) * 3}
    if technique == "AutoAugment":
        transform = timm.auto_augment_transform("original", settings)
    elif technique == "AugMix":
        transform = timm.augment_and_mix_transform("augmix-m3-w3", settings)
    else:
        plain = ["ShearX", "ShearY", "Rotate", "AutoContrast", "Equalize"]
        rising = [f"{name}Increasing" for name in BASE_14[6:12]]
        names = [*plain, *rising, "TranslateXRel", "TranslateYRel"]
        ops = timm.rand_augment_ops(3, prob=1.0, hparams=settings, transforms=names)
        identity = timm.AugmentOp("Invert", prob=0.0)
        transform = timm.RandAugment([*ops, identity], num_layers=2)
    batches = _batches(work, transform)
    if not work.files:
        return batches
    return lambda: (
        mix(list(zip(np.moveaxis(images, 3, 1), some, strict=True)))
        for images, some in zip(batches(), work.lists(labels), strict=True)
    )
