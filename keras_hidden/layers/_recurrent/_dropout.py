"""The dropout masks of a recurrent layer, drawn before its loop over time."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

from keras_hidden._core import seeds, tensorflow_glue
from keras_hidden._core.model.layer_kinds import DropRate
from keras_hidden._core.typing import Tensor

METHODS = (
    "variational",
    "variational_tied",
    "rnndrop",
    "rnndrop_scaled",
    "semeniuta",
    "semeniuta_per_sequence",
)

Drawer: TypeAlias = Callable[[keras.random.SeedGenerator], seeds.Draws]


def last_draws(generator: keras.random.SeedGenerator) -> seeds.Draws:
    """What `Draws.next` gave last. The generator stays where it is."""
    state = ops.convert_to_tensor(generator.state)
    seed = state - np.array([0, 1], generator.state.dtype)
    return seeds.Draws(generator, tensorflow_glue.fold_in_replica(seed))


def backward_draws(generator: keras.random.SeedGenerator) -> seeds.Draws:
    """For a cell, which has the same seed in both halves of a `Bidirectional`."""
    seed = generator.next() + np.array([1, 0], generator.state.dtype)
    return seeds.Draws(generator, tensorflow_glue.fold_in_replica(seed))


class MaskSource(DropRate):
    """One drop rate of a recurrent layer."""

    def __init__(self, rate: float, key: int, **kwargs: Any) -> None:
        super().__init__(rate, **kwargs)
        self._generator = keras.random.SeedGenerator(key)
        self.built = True

    def keep_rate(self, dtype: str) -> Tensor:
        return ops.cast(1 - self._rate_tensor(), dtype)

    def draw(
        self,
        shape: Sequence[Any],
        dtype: str,
        inverted: bool = True,
        draws: Drawer = seeds.Draws.next,
    ) -> Tensor:
        """0 where dropped; elsewhere 1, divided by the keep rate if `inverted`."""
        rate = self._rate_tensor()
        dropped = draws(self._generator).chance(shape, rate)
        kept = 1 / (1 - rate) if inverted else 1.0
        return ops.cast(ops.where(dropped, 0.0, kept), dtype)

    def advance(self) -> None:
        self._generator.next()

    def is_on(self, training: bool | None) -> bool:
        return self._drops(training)


@dataclasses.dataclass
class Masks:
    """The factors of one call. `None` stands for 1.

    Attributes:
        inputs: Per gate, on the inputs. Tied gates hold the same object.
        hidden: Per gate, on the state where it enters the gate.
        candidate: On the candidate; with a leading time axis if it is drawn per step.
        memory: On the new memory: an LSTM's `c`, a GRU's `h`.
        output: On an LSTM's new `h`. Normalization would revive a dropped `c`.
    """

    inputs: list[Tensor]
    hidden: list[Tensor]
    candidate: Tensor = None
    memory: Tensor = None
    output: Tensor = None


def draw_masks(
    method: str,
    input_source: MaskSource | None,
    state_source: MaskSource | None,
    training: bool | None,
    inputs: Tensor,
    gates: int,
    units: int,
    draws: Drawer,
) -> Masks:
    """Draws the masks of one call, for time-major `inputs`."""
    steps, batch, features = ops.shape(inputs)
    dtype = keras.backend.standardize_dtype(inputs.dtype)
    masks = Masks([None] * gates, [None] * gates)

    def per_gate(source: MaskSource, width: int) -> list[Tensor]:
        # As in Keras, input dropout alone is tied.
        if method == "variational" and state_source is not None:
            return ops.unstack(
                source.draw((gates, batch, width), dtype, True, draws), gates
            )
        return [source.draw((batch, width), dtype, True, draws)] * gates

    if input_source is not None and input_source.is_on(training):
        masks.inputs = per_gate(input_source, features)
    if state_source is None:
        return masks
    if not state_source.is_on(training):
        if method == "rnndrop_scaled":
            masks.memory = state_source.keep_rate(dtype)
    elif method.startswith("variational"):
        masks.hidden = per_gate(state_source, units)
    elif method.startswith("rnndrop"):
        # An inverted mask would compound, and overflow within some hundred steps.
        masks.memory = state_source.draw((batch, units), dtype, False, draws)
        masks.output = masks.memory
    elif method == "semeniuta":
        # These masks differ by step, so they never repeat the last ones.
        fresh = seeds.Draws.next if draws is last_draws else draws
        masks.candidate = state_source.draw((steps, batch, units), dtype, True, fresh)
    else:
        masks.candidate = state_source.draw((batch, units), dtype, True, draws)
    return masks


def masked(values: Tensor, mask: Tensor) -> Tensor:
    return values if mask is None else values * mask


def projection(kernel: Tensor, masks: list[Tensor]) -> Callable[[Tensor], Tensor]:
    """`x -> x @ kernel`, where each gate of the kernel sees `x` through its mask."""
    if all(mask is masks[0] for mask in masks):
        return lambda x: ops.matmul(masked(x, masks[0]), kernel)
    gates = list(zip(masks, ops.split(kernel, len(masks), axis=1), strict=True))
    return lambda x: ops.concatenate([ops.matmul(x * m, k) for m, k in gates], axis=-1)
