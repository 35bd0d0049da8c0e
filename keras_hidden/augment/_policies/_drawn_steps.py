"""The steps of a policy as numbers, and drawing them for each image."""

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_hidden._core import seeds, tensorflow_glue
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import Trait
from keras_hidden.augment._policies import _mappings, _own_ops
from keras_hidden.augment._policies._policy import MAX_STEPS
from keras_hidden.augment.kernels import _images, _native_calls, _ops, _rows, _steps

# All that steps draw for, in the order in which the native op takes their salts.
_PURPOSES = ("op", "sub-policy", "fire", "order", "coin", "place")


def encode(
    mapping: _mappings.Mapping, op: str, magnitude: float | None, probability: float = 1
) -> list[float]:
    """A step as numbers: the op's code, its `Parameter`, and its chance on a box."""
    return [_mappings.code(op), *mapping.parameter(op, magnitude), probability / 3]


def traits_of(names: Collection[str]) -> Trait:
    traits = Trait.READS_RANGE
    for op in map(_mappings.record, names):
        if op.in_boxes:
            traits |= Trait.NEEDS_BOXES
        elif op.moves:
            traits |= Trait.MOVES
    return traits


def check_channels(names: Collection[str], channels: int) -> None:
    if needing := sorted(name for name in names if _mappings.record(name).needs_colour):
        _images.check_colour_channels(channels, f"The op {needing[0]}")


def pick(uniform: Tensor, count: Tensor) -> Tensor:
    """Turns draws in [0, 1) into indices below `count`."""
    return ops.cast(uniform * ops.cast(count, "float32"), "int32")


class Source(NamedTuple):
    """Where a layer's steps come from.

    Attributes:
        draw: A module-level function of `(keys, table, epoch, slots)` that gives
            encoded steps `(count, slots, 5)`.
        table: Its data.
        slots: The most steps per image.
    """

    draw: Callable[..., Tensor]
    table: Tensor
    slots: int


class Steps(NamedTuple):
    """Each image's drawn steps; all `(count, slots)`."""

    codes: Tensor
    values: Tensor
    places: Tensor
    box_chances: Tensor

    def slot(self, index: int) -> "Steps":
        return Steps(*(column[:, index : index + 1] for column in self))

    def built_in(self) -> "Steps":
        """With the identity in place of the user's ops."""
        is_own = self.codes >= _own_ops.FIRST_CODE
        return self._replace(codes=ops.where(is_own, 0, self.codes))


def decode(encoded: Tensor, keys: Tensor, size: Any) -> Steps:
    """Draws each step's direction and place. An image whose key is 0 gets no step."""
    slots = encoded.shape[1]
    code, value, mirrored, unit, box_chance = ops.unstack(encoded, 5, axis=-1)
    coin = seeds.uniform_from_keys(keys, slots, "coin")
    value = ops.where(coin < 0.5, value, mirrored)

    height, width = map(_rows.float32, size)
    pixels = value * ops.where(code == _ops.CODES["TranslateY"], height, width)
    # The factor undoes float32 rounding where the true product is whole.
    whole = _rows.float32(_rows.int32(pixels * (1 + 1e-6)))
    value = ops.where(unit == _mappings.SHARE_OF_SIDE, pixels, value)
    value = ops.where(unit == _mappings.WHOLE_PIXELS_OF_SIDE, whole, value)

    code = ops.where(keys[:, None] > 0, _rows.int32(code), 0)
    return Steps(code, value, seeds.uniform_from_keys(keys, slots, "place"), box_chance)


@functools.cache
def _salts(count: int) -> np.ndarray:
    return np.stack([seeds.salts(purpose, count) for purpose in _PURPOSES])


def draw_natively(keys: Tensor, source: Source, epoch: Tensor, size: Any) -> Steps:
    """Draws and decodes. The table's width tells the op how to draw from it."""
    _, table, slots = source
    salts = _salts(max(slots, MAX_STEPS["budget"]))
    drawn = _native_calls.call("draw_steps", keys, table, salts, epoch, slots, size)
    if tensorflow_glue.in_graph():
        for column in drawn:
            column.set_shape((keys.shape[0], slots))
    return Steps(*drawn)


def apply_encoded(
    rows: Tensor, keys: Tensor, encoded: Tensor, fill: Tensor, **options: Any
) -> Tensor:
    """The kernel for encoded steps `(count, slots, 5)`."""
    steps = decode(encoded, keys, _rows.geometry(rows, options["channels"])[1:])
    return _steps.apply_steps(rows, *steps[:3], fill, **options)


def draw_and_apply(
    rows: Tensor,
    keys: Tensor,
    table: Tensor,
    epoch: Tensor,
    fill: Tensor,
    *,
    draw: Callable[..., Tensor],
    slots: int,
    **options: Any,
) -> Tensor:
    """The kernel. Drawing here, under XLA, saves hundreds of small ops per batch."""
    return apply_encoded(rows, keys, draw(keys, table, epoch, slots), fill, **options)
