"""The augmentations that give every image one size, by taking a window of it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import _schedule
from keras_hidden.augment._engine._base import Augmentation
from keras_hidden.augment._engine._batch import Batch
from keras_hidden.augment._engine._moves import Move, Window
from keras_hidden.augment._engine._roles import PICTURES
from keras_hidden.augment._engine._sampler import Sampler
from keras_hidden.augment._engine._traits import Trait
from keras_hidden.augment.kernels import _native_draws, _rows
from keras_hidden.augment.kernels._images import is_known

# Half a minute of sound at 16 kHz. A layer that is itself given series takes more.
_LONGEST_SIDE = 2**19
_MOST_PIXELS = 2**28


def check_sides(name: str, value: Any, low: int, high: int = _LONGEST_SIDE) -> Shape:
    """A height and a width, given as one integer or two, or with a depth before."""
    sides = value if isinstance(value, tuple | list) else (value,)
    try:
        checked = tuple(checks.integer(name, side, low, high) for side in sides)
    except ValueError:
        checked = ()
    if not 1 <= len(checked) <= 3:
        rule = (
            f"a number of pixels from {low} to {high}, a (height, width) pair of them, "
            "or for volumes (depth, height, width)"
        )
        raise checks.invalid(name, rule, value)
    return checked * 2 if len(checked) == 1 else checked


def sides_for(name: str, sides: Sequence[Any], axes: int) -> tuple[Any, ...]:
    """One for each of so many axes. One number holds for all of them."""
    if len(sides) == axes:
        return tuple(sides)
    if len(sides) == 2 and sides[0] == sides[1]:
        return (sides[0],) * axes
    forms = (
        "for series",
        "or (height, width)",
        "or (depth, height, width) for volumes",
    )
    raise checks.invalid(name, f"one number {forms[axes - 1]}", tuple(sides))


def windows(starts: Sequence[Tensor], lengths: Sequence[Tensor]) -> Tensor:
    """The start on each axis and then the end on each, along a new last axis."""
    ends = [start + length for start, length in zip(starts, lengths, strict=True)]
    return ops.stack([*starts, *ends], -1)


def central(sides: Sequence[Tensor], shape: Sequence[Any], share: float = 1) -> Tensor:
    """A `share` of the largest central window with the proportions of `shape`."""
    starts, lengths = [], []
    for side, own in zip(sides, shape, strict=True):
        limits = (a * (own / b) for a, b in zip(sides, shape, strict=True))
        length = functools.reduce(ops.minimum, limits)
        lengths.append(ops.maximum(ops.round(share * length), 1))
        starts.append((side - lengths[-1]) // 2)
    return windows(starts, lengths)


def fitting_scale(sides: Sequence[Tensor], size: Shape) -> Tensor:
    """The largest at which the pictures fit into `size`."""
    scales = (new / old for old, new in zip(sides, size, strict=True))
    return functools.reduce(ops.minimum, scales)


def scaled(
    sides: Sequence[Tensor], size: Shape, scale: Tensor, place: Callable[..., Tensor]
) -> Tensor:
    """The windows that scale the pictures to whole pixels, and cut or pad to `size`.

    `place(slack)` says where the output starts in a scaled picture that is so much
    longer. A negative slack is padding.
    """
    starts, lengths = [], []
    for old, new in zip(sides, size, strict=True):
        covered = ops.maximum(ops.round(old * scale), 1)
        starts.append(place(covered - new) * old / covered)
        lengths.append(new * old / covered)
    return windows(starts, lengths)


def random_place(draws: Draws, slack: Tensor) -> Tensor:
    """A whole number from 0 to `slack`, which may be negative."""
    drawn = draws.below(ops.shape(slack), _rows.int32(ops.abs(slack)) + 1)
    return _rows.float32(drawn) + ops.minimum(slack, 0)


class Crop(Augmentation):
    """Subclasses choose windows from the pictures' sizes alone.

    So a stream of files can choose first, and decode only what it needs. `sides` has a
    float32 vector for each axis, and a window may reach past its picture.
    """

    _TRAITS = Trait.ALWAYS_ACTS | Trait.CROPS
    _SERVES = tuple(PICTURES)

    def __init__(
        self, size: int | Sequence[int], interpolation: str = "bilinear", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        longest = _MOST_PIXELS if self._roles.kind == "series" else _LONGEST_SIDE
        self.size = check_sides("size", size, 1, longest)
        filters = ("bilinear", "bicubic")
        self.interpolation = checks.choice("interpolation", interpolation, filters)

    def _fixed_windows(self, sides: list[Tensor]) -> Tensor:
        """The windows outside training."""
        raise NotImplementedError

    def _random_windows(self, sides: list[Tensor], draws: Draws) -> Tensor:
        raise NotImplementedError

    def _uncovers(self) -> bool:
        return False

    def draw(self, random: Sampler) -> Tensor:
        return self._windows(_sides(random.batch), random.draws, random.active)

    def warp(self, windows: Tensor, size: Shape) -> Move | None:
        new_size, pads = self._size_for(size), self._uncovers()
        return Window(windows, size=new_size, pads=pads, **self._sampling())

    def _windows(
        self, sides: Any, draws: Draws | None, active: Tensor | None
    ) -> Tensor:
        """With `draws`, random for all or where `active`."""
        sides = list(map(_rows.float32, sides))
        if draws is None:
            return self._fixed_windows(sides)
        drawn = self._random_windows(sides, draws)
        if active is None:
            return drawn
        return ops.where(active[:, None], drawn, self._fixed_windows(sides))

    def _windows_of_files(
        self, sizes: Tensor, seed: Tensor | None = None, epoch: Tensor | None = None
    ) -> Tensor:
        """For int32 `(count, 2)` heights and widths, outside any group."""
        draws = None if seed is None else _native_draws.draws(self._generator, seed)
        active = None
        if draws is not None and self.probability != 1:
            chance = _schedule.at(self.probability, epoch)
            active = draws.chance(ops.shape(sizes)[:1], chance)
        return self._windows(ops.unstack(sizes, 2, axis=1), draws, active)

    def _infer(self, batch: Batch) -> Batch:
        return self._move(batch, self._windows(_sides(batch), None, None), None)

    def _size_for(self, sides: Sequence[Any]) -> Shape:
        """The output's sides, for pictures with so many axes."""
        size = sides_for("size", self.size, len(sides))
        if math.prod(size) > _MOST_PIXELS:
            raise checks.invalid("size", f"at most {_MOST_PIXELS} pixels in all", size)
        return size

    def _output_size(self, size: Shape) -> Shape:
        return self._size_for(size)

    def _has_own_size(self, size: Shape) -> bool:
        return is_known(size) and tuple(size) == self._size_for(size)


def _sides(batch: Batch) -> list[Tensor]:
    return [ops.broadcast_to(side, (batch.count,)) for side in batch.size]
