"""Max-pooling dropout, and the probabilistic weighted pooling that averages it."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks, seeds
from keras_hidden._core.config import Configured
from keras_hidden._core.model.layer_kinds import DropRate
from keras_hidden._core.typing import Shape, Tensor

# Stands for a dropped or padded unit: it loses to every real one.
_ABSENT = float(np.finfo("float32").min)
# Up to this many units in a window, element-wise comparisons beat a sorting op.
_FEW_UNITS = 32
_LARGEST_WINDOW = 2**16


class _MaxPoolingDropout(Configured, DropRate):
    _rank: int
    _ARGUMENTS = ("pool_size", "strides", "padding", "data_format", "seed")

    def __init__(
        self,
        pool_size: int | Sequence[int] = 2,
        *,
        rate: float = 0.5,
        strides: int | Sequence[int] | None = None,
        padding: str = "valid",
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(rate, **kwargs)
        self.pool_size = self._per_axis("pool_size", pool_size)
        if math.prod(self.pool_size) > _LARGEST_WINDOW:
            rule = f"a window of at most {_LARGEST_WINDOW} positions"
            raise checks.invalid("pool_size", rule, pool_size)
        strides = pool_size if strides is None else strides
        self.strides = self._per_axis("strides", strides)
        self.padding = checks.choice("padding", padding, ("valid", "same"))
        self.data_format = checks.data_format(data_format)
        self.seed = checks.seed(seed)
        self._generator = seeds.for_layer("max-pooling dropout", self.seed)
        self.input_spec = keras.InputSpec(ndim=self._rank + 2)
        self.supports_masking = self.data_format == "channels_last"

    def _per_axis(self, name: str, value: Any) -> tuple[int, ...]:
        sizes = value if isinstance(value, list | tuple) else [value] * self._rank
        if len(sizes) != self._rank:
            rule = f"an integer, or a tuple of {self._rank} of them"
            raise checks.invalid(name, rule, value)
        fix = "Give the share to drop as `rate=`." if isinstance(value, float) else ""
        return tuple(checks.integer(name, size, 1, fix=fix) for size in sizes)

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)

    def call(
        self, inputs: Tensor, training: bool = False, mask: Tensor = None
    ) -> Tensor:
        self.compute_output_shape(inputs.shape)
        x = ops.cast(inputs, keras.backend.result_type(self.compute_dtype, "float32"))
        if self.data_format == "channels_first":
            x = ops.moveaxis(x, 1, -1)
        elif mask is not None:
            x = ops.where(self._mask_as_map(mask), x, _ABSENT)
        rate = self._rate_tensor()
        if self._drops(training):
            dropped = seeds.Draws.next(self._generator).chance(ops.shape(x), rate)
            # Pooling would pass over NaN, so it goes through as infinity.
            x = ops.where(ops.isnan(x), np.inf, x)
            y = _zero_if_absent(self._max_pool(ops.where(dropped, _ABSENT, x)))
            y = ops.where(y < np.inf, y, np.nan)
        else:
            y = _expected_maximum(self._window_units(x), ops.cast(rate, x.dtype))
        if self.data_format == "channels_first":
            y = ops.moveaxis(y, -1, 1)
        return ops.cast(y, self.compute_dtype)

    def _max_pool(self, x: Tensor) -> Tensor:
        return ops.max_pool(
            x, tuple(self.pool_size), tuple(self.strides), self.padding, "channels_last"
        )

    def _window_units(self, x: Tensor) -> list[Tensor]:
        """A tensor of the output's shape for each position in the window."""
        axes = list(enumerate(zip(self.pool_size, self.strides, strict=True), 1))
        if self.padding == "same":
            for axis, (size, stride) in axes:
                x = _pad_to_same(x, axis, size, stride)
        units = [x]
        for axis, (size, stride) in axes:
            units = [
                _slice_axis(unit, axis, slice(start, start + 1 - size or None, stride))
                for unit in units
                for start in range(size)
            ]
        return units

    def _mask_as_map(self, mask: Tensor) -> Tensor:
        if len(mask.shape) != self._rank + 1:
            rule = f"of rank {self._rank + 1}, with an entry for each position"
            raise checks.invalid("mask", rule, tuple(mask.shape))
        return ops.expand_dims(ops.cast(mask, "bool"), -1)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor) -> Tensor:
        if previous_mask is None:
            return None
        real = self._max_pool(ops.cast(self._mask_as_map(previous_mask), "float32"))
        return ops.squeeze(real, -1) > 0

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape = list(input_shape)
        first = 2 if self.data_format == "channels_first" else 1
        windows = zip(self.pool_size, self.strides, strict=True)
        for axis, (size, stride) in enumerate(windows, first):
            if (length := shape[axis]) is None:
                continue
            starts = length if self.padding == "same" else length - size + 1
            if starts < 1:
                rule = f"no larger than the input, of shape {tuple(input_shape)}"
                fix = 'Pool less often, or pass `padding="same"`.'
                raise checks.invalid("pool_size", rule, tuple(self.pool_size), fix)
            shape[axis] = -(-starts // stride)
        return tuple(shape)


def _slice_axis(x: Tensor, axis: int, part: slice) -> Tensor:
    return x[(*[slice(None)] * axis, part)]


def _pad_to_same(x: Tensor, axis: int, size: int, stride: int) -> Tensor:
    # The amount may be a tensor, which `ops.pad` refuses: pad amply, then cut.
    length = ops.shape(x)[axis]
    total = size - 1 - (length - 1) % stride
    total = max(total, 0) if isinstance(total, int) else ops.maximum(total, 0)
    widths = [(size, size) if a == axis else (0, 0) for a in range(len(x.shape))]
    start = size - total // 2
    padded = ops.pad(x, widths, constant_values=_ABSENT)
    return _slice_axis(padded, axis, slice(start, start + length + total))


def _zero_if_absent(x: Tensor) -> Tensor:
    return ops.where(x <= _ABSENT, 0, x)


def _expected_maximum(units: list[Tensor], rate: Tensor) -> Tensor:
    """The i-th largest unit wins if it is kept and the i - 1 before it are not."""
    if len(units) > _FEW_UNITS:
        ascending = _zero_if_absent(ops.sort(ops.stack(units, axis=-1)))
        larger = ops.cast(np.arange(len(units))[::-1].copy(), rate.dtype)
        return (1 - rate) * ops.sum(ascending * ops.power(rate, larger), axis=-1)
    terms = map(_zero_if_absent, _ascending(units))
    return (1 - rate) * functools.reduce(lambda rest, unit: unit + rate * rest, terms)


def _ascending(units: list[Tensor]) -> list[Tensor]:
    """Sorts across tensors, element by element, with Batcher's merge exchange."""
    units = list(units)
    top = 2 ** (len(units) - 1).bit_length() // 2
    bit = top
    while bit:
        limit, side, gap = top, 0, bit
        while gap:
            for low in range(len(units) - gap):
                if low & bit == side:
                    a, b = units[low], units[low + gap]
                    # In these orders, a tie's gradient goes to both.
                    units[low], units[low + gap] = ops.minimum(a, b), ops.maximum(b, a)
            gap, limit, side = limit - bit, limit // 2, bit
        bit //= 2
    return units


@keras.saving.register_keras_serializable(package="keras_hidden")
class MaxPoolingDropout1D(_MaxPoolingDropout):
    """Max-pooling dropout over the steps of a sequence.

    The formulas and arguments are those of `MaxPoolingDropout2D`. Masked steps take
    no part, and a window of nothing else gives a masked 0.

    Example:
        >>> x = np.array([1.0, 2.0, 3.0, 4.0]).reshape(1, 4, 1)
        >>> np.ravel(kh.layers.MaxPoolingDropout1D(2, rate=0.5)(x)).tolist()
        [1.25, 2.75]

    Reference:
        Wu and Gu, 2015, https://arxiv.org/abs/1512.01400
    """

    _rank = 1


@keras.saving.register_keras_serializable(package="keras_hidden")
class MaxPoolingDropout2D(_MaxPoolingDropout):
    """Max pooling that drops units before it picks the largest.

    In training each unit is dropped with the probability `p`, and a window gives
    the largest of its other units, not rescaled, or 0 if none is left. At inference
    it gives the exact mean of that, `sum((1 - p) * p**i * a[i])` over its units `a`
    in descending order. `p` is the weight `current_rate`, which equals `rate` until
    `CurriculumDropout` or `DropoutScheduler` moves it.

    The paper sets dropped units to 0, which assumes inputs that are not negative.
    Here they are left out, which is the same for such inputs and right for others.

    Args:
        pool_size: The window: an integer, or one for each axis.
        rate: The share to drop, at least 0 and below 1. 0 is plain max pooling.
        strides: The step between windows; by default `pool_size`.
        padding: `"valid"` or `"same"`. Padding is never picked.
        data_format: `"channels_last"` or `"channels_first"`.
        seed: Makes the masks repeatable.

    Example:
        >>> x = np.array([1.0, 2.0, 3.0, 4.0]).reshape(1, 2, 2, 1)
        >>> np.ravel(kh.layers.MaxPoolingDropout2D(2, rate=0.5)(x)).tolist()
        [3.0625]

    Reference:
        Wu and Gu, 2015, https://arxiv.org/abs/1512.01400
    """

    _rank = 2


@keras.saving.register_keras_serializable(package="keras_hidden")
class MaxPoolingDropout3D(_MaxPoolingDropout):
    """Max-pooling dropout over volumes.

    The formulas and arguments are those of `MaxPoolingDropout2D`.

    Example:
        >>> x = np.ones((1, 2, 2, 2, 1))
        >>> np.ravel(kh.layers.MaxPoolingDropout3D(2, rate=0.5)(x)).tolist()
        [0.99609375]

    Reference:
        Wu and Gu, 2015, https://arxiv.org/abs/1512.01400
    """

    _rank = 3
