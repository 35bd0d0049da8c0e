"""The initializer of the Fixup recipe."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.typing import Tensor
from keras_hidden.initializers._scaled import Axes, Scaled


@keras.saving.register_keras_serializable(package="keras_hidden")
class Fixup(Scaled):
    """Starts a residual branch small enough to train without normalization.

    Draws He's values times `num_branches ** (-1 / (2 * branch_depth - 2))`. The last
    layer of each branch and the classifier take `Fixup(zero=True)`; the stem and
    the shortcuts take plain `He`. `kh.layers.FixupBlock` is a ready block.

    Args:
        num_branches: The number of residual blocks in the whole network, not its
            number of layers; at most a million. Needed unless `zero`.
        branch_depth: The number of weight layers in one branch, from 2 to 1,000.
        zero: Gives zeros, and marks the layer so that `kh.prefit` leaves it alone.
        mode: As in `He`. The authors' code uses `"fan_out"`.
        distribution: As in `He`.
        seed: As in `He`.
        input_axes: As in `He`.
        output_axes: As in `He`.

    Example:
        >>> kernel = kh.initializers.Fixup(16)((200, 300))  # He gives 0.1
        >>> round(float(np.std(kernel)), 3)
        0.025

    Reference:
        Zhang, Dauphin and Ma, 2019, https://arxiv.org/abs/1901.09321
    """

    _ARGUMENTS = (*Scaled._ARGUMENTS, "num_branches", "branch_depth", "zero", "mode")

    def __init__(
        self,
        num_branches: int | None = None,
        branch_depth: int = 2,
        *,
        zero: bool = False,
        mode: str = "fan_in",
        distribution: str = "normal",
        seed: int | None = None,
        input_axes: Axes = None,
        output_axes: Axes = None,
    ) -> None:
        self.zero = checks.flag("zero", zero)
        if num_branches is not None or not self.zero:
            fix = "Count the residual blocks of the whole network."
            num_branches = checks.integer(
                "num_branches", num_branches, 1, 10**6, fix=fix
            )
        self.num_branches = num_branches
        fix = "The only layer of a branch is its last: give it `Fixup(zero=True)`."
        self.branch_depth = checks.integer(
            "branch_depth", branch_depth, 2, 1000, fix=fix
        )
        scale = 2 * (num_branches or 1) ** (-1 / (self.branch_depth - 1))
        super().__init__(scale, mode, distribution, seed, input_axes, output_axes)

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> Tensor:
        return ops.zeros(shape, dtype) if self.zero else super().__call__(shape, dtype)
