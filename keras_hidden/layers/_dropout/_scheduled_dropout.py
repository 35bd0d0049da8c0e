"""Dropout with a movable rate."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks, seeds
from keras_hidden._core.config import Configured
from keras_hidden._core.model.layer_kinds import DropRate
from keras_hidden._core.typing import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_hidden")
class ScheduledDropout(Configured, DropRate):
    """Ordinary dropout, whose rate a callback can move inside a compiled graph.

    In training it computes `x * m / (1 - p)`, where `m` is 0 with the probability
    `p`, else 1. `p` is the weight `current_rate`. It equals `rate` until
    `CurriculumDropout` or `DropoutScheduler` moves it. Assigning to `layer.rate` also
    takes effect in a compiled model. Each replica draws its own mask.

    Args:
        rate: The share to drop, at least 0 and below 1.
        noise_shape: The mask's shape, as for Keras's `Dropout`: 1 shares the mask
            along an axis, and `None` stands for the input's size.
        spatial: Whether to drop whole channels of 1D, 2D or 3D feature maps.
        data_format: Where `spatial` finds the channels.
        seed: Makes the masks repeatable.

    Example:
        >>> y = kh.layers.ScheduledDropout(0.5)(np.ones((1, 100)), training=True)
        >>> np.unique(y).tolist()
        [0.0, 2.0]

    Reference:
        Morerio, Cavazza, Volpi, Vidal and Murino, 2017,
        https://arxiv.org/abs/1703.06229
    """

    _ARGUMENTS = ("noise_shape", "spatial", "data_format", "seed")

    def __init__(
        self,
        rate: float,
        *,
        noise_shape: Sequence[int | None] | None = None,
        spatial: bool = False,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(rate, **kwargs)
        self.spatial = checks.flag("spatial", spatial)
        self.noise_shape = None
        if noise_shape is not None:
            if spatial or not isinstance(noise_shape, list | tuple):
                rule = "a tuple of sizes, and left out if `spatial` is true"
                raise checks.invalid("noise_shape", rule, noise_shape)
            self.noise_shape = tuple(
                None if size is None else checks.integer("noise_shape", size, 1)
                for size in noise_shape
            )
        self.data_format = checks.data_format(data_format)
        self.seed = checks.seed(seed)
        self._generator = seeds.for_layer("dropout", self.seed)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self._mask_shape(input_shape)

    def _mask_shape(self, shape: Shape) -> Shape:
        """A size per axis of the input, `None` where it is the input's own."""
        rank = len(shape)
        if self.spatial:
            if rank < 3:
                raise ValueError(
                    "`spatial=True` needs feature maps, of rank 3 or more. Received: "
                    f"shape={tuple(shape)}. For vectors, leave `spatial` out."
                )
            channels = 1 if self.data_format == "channels_first" else rank - 1
            return tuple(None if axis in (0, channels) else 1 for axis in range(rank))
        if self.noise_shape is None:
            return (None,) * rank
        sizes = (1,) * (rank - len(self.noise_shape)) + tuple(self.noise_shape)
        if len(sizes) > rank or any(
            size not in (None, 1, given) and given is not None
            for size, given in zip(sizes, shape, strict=True)
        ):
            rule = f"a shape that broadcasts to the input's, {tuple(shape)}"
            raise checks.invalid("noise_shape", rule, tuple(self.noise_shape))
        return sizes

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not self._drops(training):
            return inputs
        sizes = self._mask_shape(inputs.shape)
        shape = [n or own for n, own in zip(sizes, ops.shape(inputs), strict=True)]
        # Without the shared axes, either data format gets the same draws.
        drawn = [length for length, n in zip(shape, sizes, strict=True) if n != 1]
        rate, draws = self._rate_tensor(), seeds.Draws.next(self._generator)
        dropped = ops.reshape(draws.many_chances(drawn or [1], rate), shape)
        inputs = ops.cast(inputs, self.compute_dtype)
        return ops.where(dropped, 0, inputs * ops.cast(1 / (1 - rate), inputs.dtype))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
