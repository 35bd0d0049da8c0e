"""The base of the initializers whose variance follows from a kernel's fans."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import keras

from keras_hidden._core import checks, seeds
from keras_hidden._core.config import Configured
from keras_hidden._core.typing import Tensor

Axes: TypeAlias = Sequence[int] | None

# Keras reads "normal" as truncated; the papers do not truncate.
_KERAS_NAMES = {
    "normal": "untruncated_normal",
    "truncated_normal": "truncated_normal",
    "uniform": "uniform",
}


class Scaled(Configured, keras.initializers.VarianceScaling):
    """Draws values of variance `scale / fan`, anew on each call unless seeded.

    `EinsumDense`, and so attention, tells an initializer which axes are inputs only
    if it is a `VarianceScaling`.
    """

    _ARGUMENTS: tuple[str, ...] = ("distribution", "seed", "input_axes", "output_axes")

    def __init__(
        self,
        scale: float,
        mode: str,
        distribution: str,
        seed: int | None,
        input_axes: Axes,
        output_axes: Axes,
    ) -> None:
        super().__init__(scale=scale, seed=0)
        self.mode = checks.choice("mode", mode, ("fan_in", "fan_out", "fan_avg"))
        self.distribution = checks.choice("distribution", distribution, _KERAS_NAMES)
        self.seed = checks.seed(seed)
        self.input_axes = _axes("input_axes", input_axes, output_axes)
        self.output_axes = _axes("output_axes", output_axes, input_axes)

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> Tensor:
        for name in ("input_axes", "output_axes"):
            axes = getattr(self, name)
            if not all(-len(shape) <= axis < len(shape) for axis in axes or ()):
                raise checks.invalid(name, f"axes of the shape {tuple(shape)}", axes)
        return keras.initializers.VarianceScaling(
            self.scale,
            self.mode,
            _KERAS_NAMES[self.distribution],
            seed=seeds.make_key(type(self).__name__, self.seed),
            input_axes=self.input_axes,
            output_axes=self.output_axes,
        )(shape, dtype)

    def get_config(self) -> dict[str, Any]:
        # Without `VarianceScaling`'s own, which the subclasses do not take.
        return self._own_config()


def _axes(name: str, axes: Axes, other: Axes) -> list[int] | None:
    if axes is None and other is None:
        return None
    if not isinstance(axes, Sequence):
        fix = "Give both `input_axes` and `output_axes`, or neither."
        raise checks.invalid(name, "a list of axes", axes, fix)
    return [checks.integer(name, axis, -32, 31) for axis in axes]
