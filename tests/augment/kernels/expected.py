"""Warps and windows in Pillow and NumPy, channel by channel."""

import numpy as np
from PIL import Image


def _planes(image):
    return [Image.fromarray(plane.copy()) for plane in np.moveaxis(image, -1, 0)]


def affine(image, matrix, fill, interpolation, border="fill", size=None):
    """Reflects up to 200 pixels away."""
    height, width = size or image.shape[:2]
    matrix = np.array(matrix, "float64")
    if border == "reflect":
        image = np.pad(image, [(200, 200), (200, 200), (0, 0)], "symmetric")
        matrix[[2, 5]] += 200
    arguments = (Image.AFFINE, matrix.tolist(), Image.Resampling[interpolation.upper()])
    planes = [
        plane.transform((width, height), *arguments, fillcolor=colour)
        for plane, colour in zip(_planes(image), fill[0].tolist(), strict=True)
    ]
    return np.stack(planes, -1)


def _down_first(height, width, size):
    """The order of Pillow 13. Earlier releases always go across first."""
    return height - size[0] > max(0, 2 * (width - size[1]))


def resize(image, size):
    planes = _planes(image)
    if _down_first(*image.shape[:2], size):
        planes = [one.resize((one.width, size[0]), Image.BICUBIC) for one in planes]
    return np.stack([one.resize(size[::-1], Image.BICUBIC) for one in planes], -1)


def _weights(start, end, old, new, interpolation):
    step = (end - start) / new
    centres, places = start + (np.arange(new) + 0.5) * step, np.arange(old)
    x = np.abs(places + 0.5 - centres[:, None]) / max(step, 1)
    if interpolation == "bilinear":
        weights = np.maximum(1 - x, 0)
    else:
        far = (-0.5 * x**3 + 2.5 * x**2 - 4 * x + 2) * (x < 2)
        weights = np.where(x < 1, 1.5 * x**3 - 2.5 * x**2 + 1, far)
    weights *= (places + 1 > start) & (places < end)
    inside = (centres >= 0) & (centres < old)
    return weights / np.where(inside, weights.sum(1), 1)[:, None], inside


def window(image, sides, fill, size, interpolation):
    """Pillow's filters on any window of a uint8 image, unrounded."""
    (down, rows), (across, columns) = (
        _weights(
            *np.float64(sides)[axis::2], image.shape[axis], size[axis], interpolation
        )
        for axis in (0, 1)
    )
    passes = [("xu,vuc->vxc", across), ("yv,vxc->yxc", down)]
    if _down_first(*np.subtract(sides[2:], sides[:2]), size):
        passes.reverse()
    values = image
    for formula, weights in passes:
        values = np.einsum(formula, weights, values).clip(0, 255)
    return np.where((rows[:, None] & columns)[..., None], values, fill)
