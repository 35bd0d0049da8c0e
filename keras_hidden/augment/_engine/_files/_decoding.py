"""Decodes as little of an image as a window of it needs, inside a TensorFlow graph.

All of this is in TensorFlow's own ops, as it runs in tf.data on every backend. Sizes
and windows are those of the upright image, unless they are called stored.
"""

import dataclasses
import functools
import io
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine._files import _pillow
from keras_hidden.augment._engine._files._pillow import ORIENTATIONS, Decoder
from keras_hidden.augment.kernels import _filters, _form, _native_calls

# JPEG decodes at these fractions of its size.
_REDUCTIONS = (1, 2, 4, 8)
# Colours at the edge of a decoded part lack their neighbours.
_MARGIN = 2


class Plan(NamedTuple):
    """How to decode each image. In a loop over the images, one row of that.

    Attributes:
        branch: The place of its decoder among the `_branches`.
        part: The stored part to decode, after reduction: top, left, height and width.
        window: What to resize, within that part: top, left, bottom and right.
        size: The stored size to resize it to.
        turns: Its row of `ORIENTATIONS`.
    """

    branch: Tensor
    part: Tensor
    window: Tensor
    size: Tensor
    turns: Tensor


@dataclasses.dataclass(frozen=True)
class Decoding:
    """What all images of a source have in common, which decides the ops it needs.

    Attributes:
        channels: The images'; `None` for masks.
        dtype: The pixels' dtype.
        decoders: The decoders that any of the images needs.
        any_turned: Whether any has an orientation to undo.
        any_shrunk: Whether any is given out smaller than it is.
    """

    channels: int | None
    dtype: str
    decoders: tuple[Decoder, ...]
    any_turned: bool
    any_shrunk: bool

    def plan(
        self, headers: Tensor, sizes: Tensor, windows: Tensor, new_sizes: Tensor
    ) -> Plan:
        """For resizing `windows` of images of `sizes` to `new_sizes`."""
        decoders, whole = headers[:, 0], tf.cast(headers[:, 2:], tf.float32)
        start, end = windows[:, :2], windows[:, 2:]
        if self.any_shrunk:
            scale = whole / tf.cast(sizes, tf.float32)
            start, end = start * scale, end * scale
        turns = tf.gather(ORIENTATIONS, headers[:, 1])
        if self.any_turned:
            transposed, flipped = turns[:, :1], turns[:, 1:]
            flipped_start = tf.where(flipped, whole - end, start)
            start, end = flipped_start, tf.where(flipped, whole - start, end)
            start, end, whole, new_sizes = (
                tf.where(transposed, pairs[:, ::-1], pairs)
                for pairs in (start, end, whole, new_sizes)
            )

        is_jpeg = tf.cast(decoders == int(Decoder.JPEG), tf.float32)[:, None]
        wanted = tf.cast(new_sizes, tf.float32) * _pillow.OVERSAMPLING
        room = tf.reduce_min((end - start) / wanted, 1, keepdims=True) * is_jpeg
        halvings = tf.reduce_sum(tf.cast(room >= _REDUCTIONS[1:], tf.int32), 1)
        scale = tf.gather(1 / np.array(_REDUCTIONS, "float32"), halvings)[:, None]
        start, end, whole = start * scale, end * scale, tf.math.ceil(whole * scale)
        # Other formats are decoded whole.
        margin = _MARGIN + (1 - is_jpeg) * 1e9
        # A window may miss its image altogether, but a part must not be empty.
        low = tf.clip_by_value(tf.floor(start) - margin, 0, whole - 1)
        high = tf.maximum(tf.math.ceil(end) + margin, low + 1)
        high = tf.minimum(high, whole)
        return Plan(
            tf.gather(self._first_branches(), decoders) + halvings,
            tf.cast(tf.concat([low, high - low], 1), tf.int32),
            tf.concat([start - low, end - low], 1)[:, None],
            new_sizes,
            turns,
        )

    def _first_branches(self) -> list[int]:
        first, count = [0] * len(Decoder), 0
        for decoder in self.decoders:
            first[decoder] = count
            count += len(_REDUCTIONS) if decoder == Decoder.JPEG else 1
        return first

    def _branches(
        self, contents: Tensor, name: Tensor, part: Tensor
    ) -> list[Callable[[], Tensor]]:
        channels = self.channels or 1

        def jpeg(reduction: int) -> Tensor:
            # The accurate method equals Pillow, and is no slower.
            return tf.io.decode_and_crop_jpeg(
                contents, part, channels, reduction, dct_method="INTEGER_ACCURATE"
            )

        def raw() -> Tensor:
            values = tf.io.decode_raw(contents, self.dtype)
            return tf.reshape(values, (part[2], part[3], channels))

        def by_pillow() -> Tensor:
            arguments = [contents, name, part[2:]]
            return tf.numpy_function(self._by_pillow, arguments, self.dtype, False)

        branches: dict[Decoder, list[Callable[[], Tensor]]] = {
            Decoder.PILLOW: [by_pillow],
            Decoder.JPEG: [functools.partial(jpeg, one) for one in _REDUCTIONS],
            Decoder.PNG: [lambda: tf.io.decode_png(contents, channels)],
            Decoder.RAW: [raw],
        }
        return [branch for decoder in self.decoders for branch in branches[decoder]]

    def _by_pillow(self, contents: bytes, name: bytes, size: np.ndarray) -> np.ndarray:
        with _pillow.blamed_on(os.fsdecode(name)):
            pixels = _pillow.decode(io.BytesIO(contents), self.channels, tuple(size))
        return pixels.astype(self.dtype, copy=False)

    def read(
        self,
        contents: Tensor,
        name: Tensor,
        plan: Plan,
        fill: np.ndarray | None,
        interpolation: str = "bilinear",
    ) -> Tensor:
        """One image by its plan. Without a `fill`, the plan is for the whole image."""
        branches = self._branches(contents, name, plan.part)
        has_choice = len(branches) > 1
        pixels = tf.switch_case(plan.branch, branches) if has_choice else branches[0]()
        pixels.set_shape((None, None, self.channels or 1))
        if fill is None and self.any_shrunk:
            fill = np.zeros((1, self.channels or 1), "uint8")
        if fill is not None:
            pixels = resized(pixels, plan.window, plan.size, fill, interpolation)
        if self.any_turned:
            pixels = _turned(pixels, plan.turns)
        return pixels


def resized(
    pixels: Tensor, window: Tensor, size: Tensor, fill: np.ndarray, interpolation: str
) -> Tensor:
    """The kernel `resized_crop` for one uint8 image, and a window `(1, 4)`."""
    if _form.has_native():
        batch = tf.expand_dims(pixels, 0)
        code = _native_calls.interpolation_code(interpolation)
        arguments = (window, fill, size, code, _form.may_use_vectors())
        result = tf.squeeze(_native_calls.call("resized_crop", batch, *arguments), 0)
    else:
        result = _resized_by_tensorflow(pixels, window[0], size, fill[0], interpolation)
    result.set_shape((None, None, pixels.shape[-1]))
    return result


def _resized_by_tensorflow(
    pixels: Tensor, window: Tensor, size: Tensor, fill: np.ndarray, interpolation: str
) -> Tensor:
    """XLA would compile for each size of image. This op has the same filter."""
    start, end, whole = window[:2], window[2:], tf.shape(pixels)[:2]
    low = tf.clip_by_value(tf.cast(tf.floor(start), tf.int32), 0, whole - 1)
    high = tf.clip_by_value(tf.cast(tf.math.ceil(end), tf.int32), low + 1, whole)
    step = (end - start) / tf.cast(size, tf.float32)
    values = pixels[None, low[0] : high[0], low[1] : high[1]]
    shift = (tf.cast(low, tf.float32) - start) / step
    resize = tf.raw_ops.ScaleAndTranslate
    if interpolation == "bicubic":
        # Pillow clips what overshoots between its two passes, so their order shows.
        lost = end - start - tf.cast(size, tf.float32)
        first = tf.equal([True, False], _filters.goes_down_first(lost[0], lost[1]))
        for axes in (first, ~first):
            values = resize(
                images=values,
                size=tf.where(axes, size, tf.shape(values)[1:3]),
                scale=tf.where(axes, 1 / step, 1.0),
                translation=tf.where(axes, shift, 0.0),
                kernel_type="keyscubic",
            )
            values = tf.clip_by_value(values, 0, 255)
    else:
        options = {"scale": 1 / step, "translation": shift, "kernel_type": "triangle"}
        values = resize(images=values, size=size, **options)
    inside = []
    for axis in (0, 1):
        places = tf.range(size[axis], dtype=tf.float32) + 0.5
        centres = places * step[axis] + start[axis]
        inside.append((centres >= 0) & (centres < tf.cast(whole[axis], tf.float32)))
    levels = tf.saturate_cast(values[0] + 0.5, tf.uint8)
    return tf.where(inside[0][:, None, None] & inside[1][:, None], levels, fill)


def _turned(pixels: Tensor, turns: Tensor) -> Tensor:
    pixels = tf.cond(turns[0], lambda: tf.transpose(pixels, (1, 0, 2)), lambda: pixels)
    axes = tf.where(turns[1:])[:, 0]
    return tf.cond(tf.size(axes) > 0, lambda: tf.reverse(pixels, axes), lambda: pixels)
