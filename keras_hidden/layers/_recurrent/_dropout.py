"""The dropout masks of a recurrent layer, drawn before its loop over time."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_hidden._core import seeds
from keras_hidden._core.model.drop_rate import DropRate
from keras_hidden._core.typing import Tensor

METHODS = (
    "variational",
    "variational_tied",
    "rnndrop",
    "rnndrop_scaled",
    "semeniuta",
    "semeniuta_per_sequence",
)


class MaskSource(DropRate):
    """One drop rate of a recurrent layer."""

    def __init__(self, rate: float, key: int, **kwargs: Any) -> None:
        super().__init__(rate, **kwargs)
        self._generator = keras.random.SeedGenerator(key)
        self.built = True

    def keep_rate(self, dtype: str) -> Tensor:
        return ops.cast(1 - self._rate_tensor(), dtype)

    def draw(self, shape: Sequence[Any], dtype: str, inverted: bool = True) -> Tensor:
        """0 where dropped; elsewhere 1, divided by the keep rate if `inverted`."""
        rate = self._rate_tensor()
        dropped = seeds.Draws.next(self._generator).chance(shape, rate)
        return ops.cast(
            ops.where(dropped, 0.0, 1 / (1 - rate) if inverted else 1.0), dtype
        )

    def is_on(self, training: bool | None) -> bool:
        return self._drops(training)


def if_dropping(source: MaskSource | None, training: bool | None) -> MaskSource | None:
    return source if source is not None and source.is_on(training) else None


@dataclasses.dataclass
class Masks:
    """The factors of one call. `None` stands for 1.

    Attributes:
        inputs: Per gate, on the inputs. Tied gates hold the same object.
        hidden: Per gate, on the state where it enters the gate.
        candidate: On the candidate; with a leading time axis if it is drawn per step.
        memory: On the new memory: an LSTM's `c`, a GRU's `h`.
        exposed: On an LSTM's new `h`. Normalization would revive a dropped `c`.
    """

    inputs: list[Tensor]
    hidden: list[Tensor]
    candidate: Tensor = None
    memory: Tensor = None
    exposed: Tensor = None


def draw_masks(
    method: str,
    sources: tuple[MaskSource | None, MaskSource | None],
    training: bool | None,
    inputs: Tensor,
    gates: int,
    units: int,
) -> Masks:
    """Draws from the input and the recurrent source, for time-major `inputs`."""
    steps, batch, features = ops.shape(inputs)
    dtype = keras.backend.standardize_dtype(inputs.dtype)
    masks = Masks([None] * gates, [None] * gates)

    def per_gate(source: MaskSource, width: int) -> list[Tensor]:
        # As in Keras, input dropout alone is tied.
        if method == "variational" and sources[1] is not None:
            return ops.unstack(source.draw((gates, batch, width), dtype), gates)
        return [source.draw((batch, width), dtype)] * gates

    on_inputs, recurrent = (if_dropping(source, training) for source in sources)
    if on_inputs is not None:
        masks.inputs = per_gate(on_inputs, features)
    if recurrent is None:
        if method == "rnndrop_scaled" and sources[1] is not None:
            masks.memory = sources[1].keep_rate(dtype)
    elif method.startswith("variational"):
        masks.hidden = per_gate(recurrent, units)
    elif method.startswith("rnndrop"):
        # An inverted mask would compound, and overflow within some hundred steps.
        masks.memory = masks.exposed = recurrent.draw((batch, units), dtype, False)
    elif method == "semeniuta":
        masks.candidate = recurrent.draw((steps, batch, units), dtype)
    else:
        masks.candidate = recurrent.draw((batch, units), dtype)
    return masks


def masked(values: Tensor, mask: Tensor) -> Tensor:
    return values if mask is None else values * mask


def projection(kernel: Tensor, masks: list[Tensor]) -> Callable[[Tensor], Tensor]:
    """`x -> x @ kernel`, where each gate of the kernel sees `x` through its mask."""
    if all(mask is masks[0] for mask in masks):
        return lambda x: ops.matmul(masked(x, masks[0]), kernel)
    gates = list(zip(masks, ops.split(kernel, len(masks), axis=1), strict=True))
    return lambda x: ops.concatenate([ops.matmul(x * m, k) for m, k in gates], axis=-1)
