"""Dropout of whole residual branches."""

from typing import Any, Self

import keras
from keras import ops

from keras_hidden._core import checks, seeds
from keras_hidden._core.config import Configured
from keras_hidden._core.model.branch_dropping import drop_examples
from keras_hidden._core.model.layer_kinds import DropRate
from keras_hidden._core.typing import Shape, Tensor

_MOST_BLOCKS = 10**4


@keras.saving.register_keras_serializable(package="keras_hidden")
class StochasticDepth(Configured, DropRate):
    """Drops a residual branch for some examples. It is also known as drop path.

    Put it at the end of the branch: `x + StochasticDepth(rate)(branch(x))`. In
    training it computes `x * m / (1 - p)`, where `m` is one number per example: 0
    with the probability `p`, else 1. `p` is the weight `current_rate`. It equals
    `rate` until `CurriculumDropout` or `DropoutScheduler` moves it.

    The paper drops a branch for a whole batch, and rescales at inference. This is
    the form of timm's `DropPath`, and of torchvision's `"row"` mode.

    Args:
        rate: The share of examples to drop, at least 0 and below 1. `by_depth`
            makes the layers for a whole net, with rates that rise.
        seed: Makes the masks repeatable.

    Example:
        >>> y = kh.layers.StochasticDepth(0.5)(np.ones((100, 3)), training=True)
        >>> np.unique(y, axis=0).tolist()
        [[0.0, 0.0, 0.0], [2.0, 2.0, 2.0]]

    Reference:
        Huang, Sun, Liu, Sedra and Weinberger, 2016, https://arxiv.org/abs/1603.09382
    """

    _ARGUMENTS = ("seed",)

    def __init__(self, rate: float, *, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(rate, **kwargs)
        self.seed = checks.seed(seed)
        self._generator = seeds.for_layer("stochastic depth", self.seed)
        self.supports_masking = True

    @classmethod
    def by_depth(
        cls, rate: float, num_blocks: int, *, seed: int | None = None, **kwargs: Any
    ) -> list[Self]:
        """A layer for each block of a net, with rates that rise linearly from 0.

        A block with two branches, as in a transformer, calls its layer on both.
        Each call draws anew.

        Args:
            rate: The rate of the last block.
            num_blocks: The number of residual blocks, over all stages.
            seed: Makes the masks repeatable. Each layer still has its own masks.
            **kwargs: Arguments for every layer. A `name` gets the block's index.

        Example:
            >>> [layer.rate for layer in kh.layers.StochasticDepth.by_depth(0.2, 3)]
            [0.0, 0.1, 0.2]
        """
        rate, seed = checks.rate("rate", rate), checks.seed(seed)
        count = checks.integer("num_blocks", num_blocks, 1, _MOST_BLOCKS)
        name = kwargs.pop("name", None)
        return [
            cls(
                rate * (index / (count - 1)) if count > 1 else rate,
                seed=None if seed is None else seeds.make_key("block", seed, index),
                name=None if name is None else f"{name}_{index}",
                **kwargs,
            )
            for index in range(count)
        ]

    def build(self, input_shape: Shape) -> None:
        is_nested = isinstance(input_shape, dict) or any(
            isinstance(size, list | tuple) for size in input_shape
        )
        if is_nested or not input_shape:
            raise ValueError(
                "`StochasticDepth` takes one batch, the output of a residual branch. "
                f"Received: shape={input_shape}. Write "
                "`shortcut + StochasticDepth(rate)(branch)`."
            )

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not self._drops(training):
            return inputs
        inputs = ops.cast(inputs, self.compute_dtype)
        return drop_examples(inputs, self._rate_tensor(), self._generator)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
