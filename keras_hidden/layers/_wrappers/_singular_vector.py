"""Finds a matrix's first right singular vector, `u`, from an earlier estimate."""

import functools
from collections.abc import Callable

import numpy as np
from keras import ops

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.typing import Tensor

_TINY = 1e-30
# An estimate is stale if one iteration moves it by more than this.
_MOST_MOVEMENT = 1e-2
_LANCZOS_STEPS = 32
# Raises a matrix to the power of 2**14.
_SQUARINGS = 14


def any_direction(size: int, dtype: str) -> Tensor:
    """A unit vector. Any in general position will do, so it takes no seed."""
    values = np.random.default_rng(0).standard_normal(size)
    return ops.convert_to_tensor(values / np.linalg.norm(values), dtype)


def unit(vector: Tensor, fallback: Tensor) -> Tensor:
    squared = ops.sum(vector * vector)
    usable = ops.logical_and(squared > _TINY, ops.isfinite(squared))
    return ops.stop_gradient(ops.where(usable, vector * ops.rsqrt(squared), fallback))


def iterate(matrix: Tensor, u: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
    """By power iteration, the new `u` and the largest singular value's estimate."""
    for _ in range(iterations):
        v = unit(ops.matmul(matrix, u[:, None])[:, 0], 0.0)
        product = ops.matmul(v[None], matrix)[0]
        # A zero kernel, or one that has overflowed, must not wipe `u` out for good.
        u = unit(product, u)
    return u, ops.sum(product * u)


def largest_value(matrix: Tensor, u: Tensor, iterations: int) -> Tensor:
    """As `iterate` estimates it, but from a converged `u` if the given one is stale."""
    v, u = map(ops.stop_gradient, refreshed(ops.stop_gradient(matrix), u, iterations))
    return ops.sum(ops.matmul(v[None], matrix)[0] * u)


@tensorflow_glue.without_autograph
def refreshed(matrix: Tensor, u: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
    """`v` and `u` after the iterations, or converged if `u` is stale."""
    before = iterate(matrix, u, iterations - 1)[0] if iterations > 1 else u
    # `u` does not move if it has become another singular vector. Then a second start
    # can show a larger value.
    other = any_direction(u.shape[0], ops.dtype(u))
    lefts = ops.transpose(ops.matmul(matrix, ops.stack([before, other], axis=1)))
    lefts = lefts * ops.rsqrt(ops.sum(lefts * lefts, axis=1, keepdims=True) + _TINY)
    rights = ops.matmul(lefts, matrix)
    squares = ops.sum(rights * rights, axis=1)
    after = rights[0] * ops.rsqrt(squares[0] + _TINY)
    is_stale = ops.logical_or(
        ops.sum(ops.square(after - before)) > _MOST_MOVEMENT**2,
        squares[1] > 1.001 * squares[0],
    )
    return _if(is_stale, lambda: _converged(matrix, u), lambda: (lefts[0], after))


def _if(condition: Tensor, then: Callable, otherwise: Callable) -> tuple[Tensor, ...]:
    """Outside a traced function, JAX would compile both branches in every call."""
    try:
        branch = then if condition else otherwise
    except TypeError:
        return ops.cond(condition, then, otherwise)
    return branch()


def _converged(matrix: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
    """The first left and right singular vectors, by Lanczos's method."""
    if tensorflow_glue.in_graph():
        return _lanczos(matrix, u)
    return _compiled(tuple(matrix.shape), ops.dtype(matrix))(matrix, u)


@functools.lru_cache(maxsize=64)
def _compiled(shape: tuple[int, ...], dtype: str) -> Callable:
    """One graph for each kind of kernel. Run eagerly, the loop is many times slower."""
    return tensorflow_glue.as_graph(functools.partial(_lanczos))


def _lanczos(matrix: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
    """Training under the bound crowds the singular values just below the largest.

    Power iteration takes hundreds of steps to tell them apart. Lanczos's method keeps
    an orthonormal basis of all the iterates, and finds the best vector in their span.
    """
    rows, columns = matrix.shape
    dtype, steps = ops.dtype(matrix), min(_LANCZOS_STEPS, rows + 1, columns)
    matrix = matrix / (ops.max(ops.abs(matrix)) + _TINY)
    start = unit(u + 0.5 * any_direction(columns, dtype), u)
    blank = ops.zeros((steps, columns), dtype)
    _, _, basis, images = ops.fori_loop(
        0, steps, _lanczos_step, (matrix, start[None], blank, blank)
    )
    small = ops.matmul(basis, ops.transpose(images))
    for _ in range(_SQUARINGS):
        small = small / (ops.max(ops.abs(small)) + _TINY)
        small = ops.matmul(small, small)
    # Now each row is a multiple of the first eigenvector.
    weights = ops.matmul(any_direction(steps, dtype)[None], small)
    u = unit(ops.matmul(weights, basis)[0], u)
    v = unit(ops.matmul(matrix, u[:, None])[:, 0], 0.0)
    return v, unit(ops.matmul(v[None], matrix)[0], u)


def _lanczos_step(_: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Adds the vector to the basis, and its image under `W^T W` to the images."""
    matrix, vector, basis, images = state
    image = ops.matmul(ops.transpose(ops.matmul(matrix, ops.transpose(vector))), matrix)
    basis = ops.concatenate([basis[1:], vector])
    images = ops.concatenate([images[1:], image])
    vector = image
    # The second pass removes the rounding errors of the first.
    for _ in range(2):
        vector = vector - ops.matmul(ops.matmul(vector, ops.transpose(basis)), basis)
    squared = ops.sum(vector * vector)
    is_new = squared > 1e-10 * ops.sum(image * image)
    vector = ops.where(is_new, vector * ops.rsqrt(squared + _TINY), 0.0)
    return matrix, vector, basis, images
