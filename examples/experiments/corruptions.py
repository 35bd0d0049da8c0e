"""Damaged copies of test images, after the kinds in CIFAR-10-C.

None is among AugMix's ops. Those move pixels and remap their levels, so changes of
brightness and contrast and elastic warps are left out.
"""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFilter


def _through_pillow(
    images: np.ndarray, change: Callable[[Image.Image], Image.Image]
) -> np.ndarray:
    plain = images[..., 0] if images.shape[-1] == 1 else images
    return np.reshape([change(Image.fromarray(one)) for one in plain], images.shape)


def _blur(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(1))


def _pixelate(image: Image.Image) -> Image.Image:
    half = [max(1, side // 2) for side in image.size]
    return image.resize(half, Image.Resampling.BOX).resize(
        image.size, Image.Resampling.NEAREST
    )


def _jpeg(image: Image.Image) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=15)
    return Image.open(file)


def corrupt(images: np.ndarray) -> dict[str, np.ndarray]:
    """A copy of the uint8 images for each kind of damage, the same on every call."""
    rng = np.random.default_rng(0)
    struck = rng.random(images.shape) < 0.07
    copies = {
        "Gaussian noise": images + rng.normal(0, 25, images.shape),
        "Shot noise": rng.poisson(images / 5) * 5,
        "Impulse noise": np.where(struck, rng.choice([0, 255], images.shape), images),
        "Blur": _through_pillow(images, _blur),
        "Pixelation": _through_pillow(images, _pixelate),
        "JPEG": _through_pillow(images, _jpeg),
    }
    return {name: x.clip(0, 255).round().astype("uint8") for name, x in copies.items()}
