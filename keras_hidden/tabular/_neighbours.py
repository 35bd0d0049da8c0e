"""The nearest neighbours of each point, in memory that is linear in the points."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_hidden._core import lazy

# In more dimensions than this, a tree is slower than comparing all pairs.
_MOST_FOR_A_TREE = 15
# A smaller class is searched before threads have started.
_WORTH_THREADS = 5000
# So many points at a time are compared with all others.
_BLOCK = 64


def nearest(
    points: Any, k: int, categories: Sequence[np.ndarray] = (), penalty: float = 0.0
) -> np.ndarray:
    """For each point, the positions of the `k` nearest of the others, nearest first.

    Args:
        points: A float64 matrix, dense or sparse.
        k: The number of neighbours.
        categories: Further columns, of ids that count from 0.
        penalty: What each differing category adds to the squared distance.
    """
    library = lazy.require("sklearn.neighbors", "tabular", "Finding neighbours")
    width = points.shape[1] + sum(ids.max() + 1 for ids in categories)
    if width > _MOST_FOR_A_TREE or not isinstance(points, np.ndarray):
        return _compare_all_pairs(points, k, categories, penalty)
    one_hot = [np.eye(ids.max() + 1)[ids] * np.sqrt(penalty / 2) for ids in categories]
    jobs = -1 if len(points) > _WORTH_THREADS else 1
    search = library.NearestNeighbors(n_neighbors=k, algorithm="kd_tree", n_jobs=jobs)
    # With no query, a row is left out by its position, so duplicates do no harm.
    return search.fit(np.hstack([points, *one_hot])).kneighbors(return_distance=False)


def _compare_all_pairs(
    points: Any, k: int, categories: Sequence[np.ndarray], penalty: float
) -> np.ndarray:
    """Not scikit-learn's search, whose OpenMP threads hang in a forked process.

    On sparse one-hot columns, that also takes a gigabyte of distances at a time.
    """
    is_dense, count = isinstance(points, np.ndarray), points.shape[0]
    squares = (points * points).sum(axis=1)
    transposed = points.T if is_dense else points.T.tocsr()
    result = np.empty((count, k), "int64")
    for start in range(0, count, _BLOCK):
        products = (-2 * points[start : start + _BLOCK]) @ transposed
        products = products if is_dense else products.toarray()
        # One row at a time stays in the processor's cache.
        for point, distances in enumerate(products, start):
            # These are the squared distances, less a constant.
            distances += squares
            for ids in categories:
                distances -= penalty * (ids == ids[point])
            distances[point] = np.inf
            # For the usual `k`, this is quicker than a partial sort.
            for rank in range(k):
                result[point, rank] = closest = distances.argmin()
                distances[closest] = np.inf
    return result
