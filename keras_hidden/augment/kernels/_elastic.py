"""Elastic warps: a smooth field, interpolated from shifts on a coarse grid.

`shifts` is `(count, axes, nodes, ...)`, with `nodes` along each axis from edge to edge.
They are shares of the sides, and lead from a place in the output to its source.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels import _volumes, _warp
from keras_hidden.augment.kernels._rows import float32, geometry

_ROUNDS = 12


def _weights(places: Tensor, nodes: int) -> Tensor:
    """Each node's weight at places in 0..1: Gaussians of half a cell, summing to 1."""
    distances = places[..., None] * (nodes - 1) - np.arange(nodes, dtype="float32")
    return ops.softmax(-2 * ops.square(distances))


def _sources(shifts: Tensor, size: Sequence[Any]) -> list[Tensor]:
    """For each axis, the source of every pixel, `(count, *size)`."""
    centres, field = _volumes.centres(size), shifts
    for centre, side in zip(centres, size, strict=True):
        weights = _weights(ops.reshape(centre, (-1,)) / float32(side), shifts.shape[2])
        field = ops.matmul(ops.moveaxis(field, 2, -1), ops.transpose(weights))
    parts = zip(centres, ops.unstack(field, len(size), axis=1), size, strict=True)
    return [centre + shift * float32(side) for centre, shift, side in parts]


def of_images(rows: Tensor, shifts: Tensor, fill: Tensor, **options: Any) -> Tensor:
    """Also of series, as images of one row."""
    size = geometry(rows, options["channels"])[1:]
    if shifts.shape[1] == 1:
        u = _sources(shifts, size[1:])[0][:, None]
        v = ops.zeros_like(u) + 0.5
    else:
        v, u = _sources(shifts, size)
    return _warp.sample(rows, u, v, fill, **options)


def of_volumes(
    volumes: Tensor, shifts: Tensor, fill: Tensor, *, size: None, **options: Any
) -> Tensor:
    points = _sources(shifts, ops.shape(volumes)[1:4])
    return _volumes.sample(volumes, points, fill, **options)


def follow(points: Tensor, shifts: Tensor, size: Sequence[Any]) -> Tensor:
    """Where `(count, points, 2)` points of the source, as x and y, come to lie.

    The field's slope is below 1, so subtracting it again and again converges.
    """
    sides = ops.stack([float32(side) for side in size[::-1]])
    wanted, nodes = points / sides, shifts.shape[2]
    shifts = ops.flip(shifts, 1)

    def improve(_: Tensor, places: Tensor) -> Tensor:
        across, down = ops.unstack(_weights(places, nodes), 2, axis=2)
        both = down[:, :, None, :, None] * across[:, :, None, None, :]
        return wanted - ops.sum(both * shifts[:, None], axis=(3, 4))

    return ops.fori_loop(0, _ROUNDS, improve, wanted) * sides
