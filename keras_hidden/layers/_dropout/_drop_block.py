"""Dropout of contiguous blocks of a feature map."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks, seeds
from keras_hidden._core.config import Configured
from keras_hidden._core.model.layer_kinds import DropRate
from keras_hidden._core.typing import Shape, Tensor

_LARGEST_SIDE = 1024


@keras.saving.register_keras_serializable(package="keras_hidden")
class DropBlock(Configured, DropRate):
    """Drops contiguous blocks from 1D, 2D or 3D feature maps.

    In training, each place where a whole block fits starts one with the probability
    `p * positions / (positions_in_a_block * places)`. The result is `x * m / mean(m)`,
    where `m` is 0 inside any block, else 1, and the mean is over the whole batch.
    Blocks overlap, so a little less than the share `p` is dropped. `p` is the weight
    `current_rate`. It equals `rate` until `CurriculumDropout` or `DropoutScheduler`
    moves it.

    This is torchvision's `drop_block2d`, but a block may also have even sides, and
    each side is cut to the map's by itself.

    Args:
        rate: About the share to drop, at least 0 and below 1.
        block_size: The side of a block: an integer, or one for each axis of the map.
        share_channels: Whether all channels of an example lose the same blocks, as
            in timm. The paper found a mask for each channel to be better.
        data_format: `"channels_last"` or `"channels_first"`.
        seed: Makes the masks repeatable.

    Example:
        >>> layer = kh.layers.DropBlock(0.1, block_size=3, seed=0)
        >>> y = np.array(layer(np.ones((8, 14, 14, 32)), training=True))
        >>> round(float(np.mean(y == 0)), 1), round(float(y.mean()), 3)
        (0.1, 1.0)

    Reference:
        Ghiasi, Lin and Le, 2018, https://arxiv.org/abs/1810.12890
    """

    _ARGUMENTS = ("block_size", "share_channels", "data_format", "seed")

    def __init__(
        self,
        rate: float,
        block_size: int | Sequence[int] = 7,
        *,
        share_channels: bool = False,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(rate, **kwargs)
        self.block_size: int | tuple[int, ...]
        if isinstance(block_size, list | tuple):
            self.block_size = tuple(map(_checked_side, block_size))
        else:
            self.block_size = _checked_side(block_size)
        self.share_channels = checks.flag("share_channels", share_channels)
        self.data_format = checks.data_format(data_format)
        self.seed = checks.seed(seed)
        self._generator = seeds.for_layer("drop block", self.seed)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self._sides(input_shape)

    def _sides(self, shape: Shape) -> tuple[int, ...]:
        """A block's side along each axis of the map."""
        axes = len(shape) - 2
        if not 1 <= axes <= 3:
            raise ValueError(
                "`DropBlock` needs feature maps, of rank 3 to 5. Received: "
                f"shape={tuple(shape)}. For vectors, use `ScheduledDropout`."
            )
        if isinstance(self.block_size, int):
            return (self.block_size,) * axes
        if len(self.block_size) != axes:
            rule = f"an integer, or {axes} of them for the shape {tuple(shape)}"
            raise checks.invalid("block_size", rule, tuple(self.block_size))
        return tuple(self.block_size)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not self._drops(training):
            return inputs
        sides = self._sides(inputs.shape)
        if self.data_format == "channels_first":
            batch, channels, *lengths = ops.shape(inputs)
        else:
            batch, *lengths, channels = ops.shape(inputs)
        channels = 1 if self.share_channels else channels
        kept = self._draw_mask(batch, lengths, channels, sides)
        if self.data_format == "channels_first":
            kept = ops.moveaxis(kept, -1, 1)
        size = ops.cast(ops.size(kept), "float32")
        factors = kept * (size / ops.maximum(ops.sum(kept), 1))
        dtype = self.compute_dtype
        return ops.cast(inputs, dtype) * ops.cast(factors, dtype)

    def _draw_mask(
        self, batch: Any, lengths: list[Any], channels: Any, sides: tuple[int, ...]
    ) -> Tensor:
        """Float32 with the channels last: 0 inside the blocks, and 1 elsewhere."""
        axes = list(zip(lengths, sides, strict=True))
        places = [_at_least_1(length - side + 1) for length, side in axes]
        probability = self._rate_tensor() * math.prod(
            # A side that is longer than the map counts as the map's.
            ops.cast(ops.maximum(length, side), "float32")
            / (side * ops.cast(count, "float32"))
            for (length, side), count in zip(axes, places, strict=True)
        )
        draws = seeds.Draws.next(self._generator)
        dropped = _block_starts(draws, (batch, *places), channels, probability)
        for axis, (length, side) in enumerate(axes, 1):
            dropped = _widen(dropped, axis, side)
            dropped = dropped[(*[slice(None)] * axis, slice(length))]
        return ops.cast(ops.logical_not(dropped), "float32")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


def _checked_side(side: Any) -> int:
    return checks.integer("block_size", side, 1, _LARGEST_SIDE)


def _at_least_1(count: Any) -> Any:
    """A known size stays a Python integer, as JAX needs for shapes."""
    return max(count, 1) if isinstance(count, int) else ops.maximum(count, 1)


def _block_starts(
    draws: seeds.Draws, shape: Shape, channels: Any, probability: Tensor
) -> Tensor:
    """Booleans of `(*shape, channels)`, each true with the `probability`.

    A draw for each would cost a third of a small net's step outside XLA. So there is
    an odd key for each place and one for each channel. Their product overflows, and
    is then uniform over int32 (multiply-shift hashing).
    """
    by_place = ops.reshape(draws.keys(math.prod(shape)), (*shape, 1))
    by_channel = ops.bitwise_or(draws.keys(channels), 1)
    return seeds.product_is_low(ops.bitwise_or(by_place, 1), by_channel, probability)


def _widen(marks: Tensor, axis: int, side: int) -> Tensor:
    """Turns each mark into a run of `side`, on an axis that grows by `side - 1`."""

    def padded(before: int, after: int) -> Tensor:
        rank = len(marks.shape)
        widths = [(before, after) if a == axis else (0, 0) for a in range(rank)]
        return ops.pad(marks, widths)

    run = 1
    while run < side:
        shift = min(run, side - run)
        marks = ops.logical_or(padded(0, shift), padded(shift, 0))
        run += shift
    return marks
