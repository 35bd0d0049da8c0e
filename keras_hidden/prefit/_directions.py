"""Kernels from a layer's inputs: principal components, or k-means centroids."""

import numpy as np

from keras_hidden._core.model import probe
from keras_hidden.prefit._shared import _options, _patches
from keras_hidden.prefit._shared._linear import Linear

_MOST_PATCHES = 8192
# With fewer, a direction fits the sample's noise, and its scale is off on new data.
_PATCHES_PER_DIRECTION = 4


def initialize(
    linear: Linear, visit: probe.Visit, method: str, rng: np.random.Generator
) -> int:
    """Sets the kernels. Returns how many units came from the data, not by chance."""
    matrices = [
        rng.standard_normal(k.matrix_shape, "float32") / k.matrix_shape[1] ** 0.5
        for k in linear.kernels
    ]
    count = 0
    if method != "random" and _patches.available(linear.layer):
        most = max(_MOST_PATCHES, _PATCHES_PER_DIRECTION * matrices[-1].shape[-1])
        patches, _ = _patches.take(linear.layer, visit, most, rng)
        if not np.isfinite(patches).all():
            raise linear.unusable("not finite")
        count = _fill(matrices[0], patches, method, rng)
        if len(matrices) == 2:
            # A separable convolution's pointwise kernel sees the depthwise outputs.
            patches = np.concatenate(patches @ matrices[0], axis=1)[None]
            count = _fill(matrices[1], patches, method, rng)
    linear.set_kernels(matrices)
    return count


def _fill(
    matrices: np.ndarray, patches: np.ndarray, method: str, rng: np.random.Generator
) -> int:
    """Overwrites the first columns of each group with what its patches yield."""
    # A grouped convolution keeps its groups side by side in one matrix.
    shares = len(patches) // len(matrices)
    blocks = [block for matrix in matrices for block in np.hsplit(matrix, shares)]
    count = 0
    for block, points in zip(blocks, patches, strict=True):
        wanted = min(block.shape[1], len(points) // _PATCHES_PER_DIRECTION)
        centred = points - points.mean(axis=0)
        found = _whitening(centred, wanted)
        if method == "kmeans" and wanted > 1 and found.size:
            found = found @ _centroids(centred @ found, wanted, rng).T
        block[:, : found.shape[1]] = found / np.linalg.norm(found, axis=0)
        count += found.shape[1]
    return count


def _whitening(centred: np.ndarray, most: int) -> np.ndarray:
    """The top eigenvectors of the covariance, each over the root of its eigenvalue."""
    count, width = centred.shape
    # Both products have the same eigenvalues, so decompose the smaller.
    product = centred.T @ centred if width <= count else centred @ centred.T
    values, vectors = np.linalg.eigh(product)
    kept = np.flatnonzero(values > max(1e-9 * values[-1], 1e-30))[::-1][:most]
    values, vectors = values[kept], vectors[:, kept]
    if width > count:
        vectors = centred.T @ vectors / np.sqrt(values)
    return vectors * np.sqrt(count / values)


def _centroids(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    points = (points / np.maximum(lengths, 1e-12)).astype("float32")
    # Unlike `KMeans`, this gives the same result on any number of threads.
    clustering = _options.clustering().MiniBatchKMeans(
        count, n_init=1, max_iter=10, random_state=rng.integers(2**31)
    )
    centroids = clustering.fit(points).cluster_centers_
    # Repeated inputs give repeated centroids, and twin units would never part.
    distinct = np.unique(centroids.round(4) + 0.0, axis=0)
    return distinct[distinct.any(axis=1)]
