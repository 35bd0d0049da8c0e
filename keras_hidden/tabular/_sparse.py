"""A sparse matrix as a table, such as a one-hot encoder hands on in a pipeline."""

from typing import Any

import numpy as np

from keras_hidden._core import checks
from keras_hidden.tabular import _neighbours


def is_sparse(x: Any) -> bool:
    return hasattr(x, "tocsr")


class SparseTable:
    """Does what `Table` does for SMOTE, and never makes the matrix dense."""

    def __init__(self, x: Any, categorical: Any) -> None:
        from scipy import sparse

        if categorical is not None:
            rule, fix = "left out for a sparse matrix", "Resample before you encode."
            raise checks.invalid("categorical", rule, categorical, fix)
        if x.ndim != 2 or not all(x.shape):
            raise ValueError(f"`x` must have rows and columns. Received: {x.shape=}")
        self._given, self._data = x, sparse.csr_array(x)
        self.measured = range(x.shape[1])
        self.values_per_row = 2 * x.nnz / x.shape[0]

    def __len__(self) -> int:
        return self._data.shape[0]

    def require_finite(self, rows: np.ndarray) -> None:
        cells = self._data[rows].tocoo()
        bad = np.flatnonzero(~np.isfinite(cells.data))
        if len(bad):
            raise ValueError(
                f"Column {cells.col[bad[0]]} of `x` has NaN or infinity in row "
                f"{rows[cells.row[bad[0]]]}, which new rows are made from. Impute or "
                "drop such rows."
            )

    def neighbours(self, rows: np.ndarray, k: int) -> np.ndarray:
        return rows[_neighbours.nearest(self._data[rows].astype("float64"), k)]

    def between(self, first: np.ndarray, second: np.ndarray, share: np.ndarray) -> Any:
        from scipy import sparse

        # Each row of the result is a weighted sum of two rows.
        places, weight = np.tile(np.arange(len(first)), 2), share.astype("float64")
        cells = np.r_[1 - weight, weight], (places, np.r_[first, second])
        weights = sparse.csr_array(cells, shape=(len(first), len(self)))
        weights.eliminate_zeros()
        result = weights @ self._data
        if self._data.dtype.kind != "f":
            result = result.rint()
            result.eliminate_zeros()
        result.sort_indices()
        # Much of scikit-learn needs 32-bit indices, which `csr_matrix` prefers.
        parts = result.data.astype(self._data.dtype), result.indices, result.indptr
        return type(self._given)(sparse.csr_matrix(parts, shape=result.shape))
