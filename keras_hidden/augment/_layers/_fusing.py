"""One pass over the pixels for a flip and the warp that follows it."""

import dataclasses

import numpy as np
from keras import ops

from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import Augmentation, Batch, Sampler
from keras_hidden.augment._engine._moves import Flip, Warp
from keras_hidden.augment._layers._flip import RandomFlip
from keras_hidden.augment._layers._warps import RandomAffine, RandomPerspective
from keras_hidden.augment.kernels._rows import float32


def can_fuse(first: Augmentation, second: Augmentation, batch: Batch) -> bool:
    """Where the result is within one level. Nearest sampling would break ties anew."""
    return (
        type(first) is RandomFlip
        and type(second) in (RandomAffine, RandomPerspective)
        and second.probability == 1
        and second.interpolation != "nearest"
        and all(
            one.dtype == "uint8" and one.axes == 2 for one in batch.pictures.values()
        )
        and not batch.images.in_model
    )


def flip_and_warp(
    first: Augmentation,
    second: Augmentation,
    batch: Batch,
    draws: Draws,
    active: Tensor,
) -> Batch:
    """Targets move in two steps, as they would without this."""
    tossed = (
        active if first.probability == 1 else active & first._draw_active(batch, draws)
    )
    flip: Flip = first.warp(first.draw(Sampler(batch, draws, tossed)), batch.size)
    entries = second.warp(second.draw(Sampler(batch, draws, active)), batch.size)
    warp = Warp.of(entries, batch.count, only=active, **second._sampling())
    both = dataclasses.replace(warp, given=_mirrored(warp.given, flip, batch))
    moved = batch.with_targets_moved(flip).with_targets_moved(warp)
    return moved.map_pictures(both.picture)


def _mirrored(matrices: Tensor, flip: Flip, batch: Batch) -> Tensor:
    """The matrices that read `side - place` along each axis that is flipped."""
    rows = ops.split(matrices, matrices.shape[1] // 3, axis=1)
    depth = rows[2] if len(rows) == 3 else np.array([0, 0, 1], "float32")
    for axis, flags in flip.flags.items():
        row, side = rows[-1 - axis], float32(batch.size[axis])
        rows[-1 - axis] = ops.where(flags[:, None], side * depth - row, row)
    return ops.concatenate(rows, axis=1)
