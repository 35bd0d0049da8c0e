"""Checks the arguments of a public kernel, and runs it."""

import dataclasses
import functools
from typing import Any

import numpy as np
from keras import ops

from keras_hidden._core import checks, compiling, devices
from keras_hidden._core.data import ranges
from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels import _images, _warp

_LONGEST_SIDE = 16_384
_printed = functools.cache(devices.Counter)


class Call:
    """The checked arguments of one call of a public kernel."""

    def __init__(self, images: Any, value_range: Any) -> None:
        pixels = _images.as_tensor(images)
        _images.check_shape(pixels.shape)
        self._single = len(pixels.shape) == 3
        self.images = _images.Images(
            pixels[None] if self._single else pixels,
            ranges.check_value_range(value_range),
        )

    def warn_of_wrong_range(self) -> None:
        pixels, value_range = self.images.pixels, self.images.value_range
        ranges.warn_of_wrong_range(pixels, value_range, "A kernel", _printed())

    def parameter(
        self,
        name: str,
        value: Any,
        low: float = -np.inf,
        high: float = np.inf,
        *,
        shape: tuple[int, ...] = (),
        whole: bool = False,
    ) -> Tensor:
        """One float32 parameter per image. Tensors' values cannot be checked."""
        if not ops.is_tensor(value):
            array = np.asarray(value)
            if array.dtype.kind not in "biuf":
                raise checks.invalid(name, "numeric", value)
            if array.size:
                checks.number(name, float(array.min()), low, high)
                checks.number(name, float(array.max()), low, high)
            if whole and (array % 1).any():
                raise checks.invalid(name, "a whole number", value)
            value = array.astype("float32")
        count, given = self.images.pixels.shape[0], tuple(value.shape)
        if given != shape and not checks.shapes_agree(given, (count, *shape)):
            rule = f"of shape {shape} for all images, or {(count, *shape)} for each"
            raise ValueError(f"`{name}` must be {rule}. Received: shape={given}")
        return ops.broadcast_to(ops.cast(value, "float32"), (self.images.count, *shape))

    def fill(self, value: Any, border: str = "fill") -> Tensor:
        if _warp.check_border(border) == "fill" and value is None:
            self.warn_of_wrong_range()
        return self.images.fill(_images.check_fill(value))

    def run(self, kernel: compiling.Kernel, *tensors: Tensor, **options: Any) -> Tensor:
        return self.result(self.apply(self.images, kernel, *tensors, **options))

    def apply(
        self,
        images: _images.Images,
        kernel: compiling.Kernel,
        *tensors: Tensor,
        **options: Any,
    ) -> _images.Images:
        if images.pixels.shape[0] != 0:
            with devices.on_host():
                return images.run(kernel, *tensors, **options)
        shape = (0, *options.get("size", images.size), images.channels)
        return dataclasses.replace(images, pixels=ops.zeros(shape, images.dtype))

    def result(self, images: _images.Images) -> Tensor:
        return images.pixels[0] if self._single else images.pixels


def check_size(size: Any, low: int) -> tuple[int, int]:
    sides = checks.pair("size", size, low)
    if max(sides) > _LONGEST_SIDE:
        raise checks.invalid("size", f"at most {_LONGEST_SIDE:,} pixels a side", size)
    return sides
