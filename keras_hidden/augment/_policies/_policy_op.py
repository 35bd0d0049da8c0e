"""One op of a policy as a layer."""

import math
from collections.abc import Collection
from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import Sampler
from keras_hidden.augment._policies import _mappings
from keras_hidden.augment._policies._drawn_steps import Steps
from keras_hidden.augment._policies._own_ops import Op
from keras_hidden.augment._policies._policy_layer import PolicyLayer
from keras_hidden.augment.kernels import _ops

# By the op's family. Any other takes every number.
_LIMITS = {
    "factor": (0, math.inf),
    "posterize": (0, 8),
    "solarize": (0, 256),
    "solarize_add": (-255, 255),
    "cutout": (0, math.inf),
}
_WHOLE = ("posterize", "solarize_add", "cutout")


@keras.saving.register_keras_serializable(package="keras_hidden")
class PolicyOp(PolicyLayer):
    """Applies one of the policies' ops, such as Solarize or Equalize.

    Args:
        op: Its name, or an `Op` of your own.
        amount: The op's own parameter, not a magnitude: a threshold, bits, a factor,
            degrees, pixels or a shear. It is one number, or a `(low, high)` range to
            draw from. `"Color"` at 0 gives grey.
        **kwargs: As for `RandAugment`.

    Example:
        >>> solarize = kh.augment.PolicyOp("Solarize", 128)
        >>> np.array(solarize(np.array([[[100], [200]]], "uint8"))).tolist()
        [[[100], [55]]]
    """

    _ARGUMENTS = (*PolicyLayer._ARGUMENTS, "op", "amount")

    def __init__(
        self,
        op: str | Op,
        amount: float | tuple[float, float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.op, self.amount = _mappings.check_name(op), None
        family = _mappings.record(self.op).family
        if family is None and amount is not None:
            raise checks.invalid("amount", f"left out for {self.op}", amount)
        if family is not None:
            limits = _LIMITS.get(family, (-math.inf, math.inf))
            self.amount = checks.interval("amount", amount, *limits)
            is_whole = all(end.is_integer() for end in self.amount)
            if family in _WHOLE and not is_whole:
                raise checks.invalid("amount", f"whole for {self.op}", amount)

    def _op_names(self) -> Collection[str]:
        return (self.op,)

    def _compiled_names(self) -> tuple[str, ...]:
        # XLA needs one branch at least.
        return (self.op if self.op in _ops.IMAGE_OPS else "Invert",)

    def _draw_steps(self, keys: Tensor, random: Sampler) -> Steps:
        low, high = self.amount or (0.0, 0.0)
        if _mappings.record(self.op).family in _WHOLE:
            values = ops.cast(random.integers(int(low), int(high) + 1, (1,)), "float32")
        else:
            values = random.uniform(low, high, (1,))
        codes = ops.cast(keys[:, None] > 0, "int32") * _mappings.code(self.op)
        return Steps(codes, values, random.uniform(shape=(1,)), ops.ones_like(values))

    def _label(self) -> str:
        return f"PolicyOp({self.op!r})"
