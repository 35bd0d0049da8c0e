"""What SMOTE is to do: how many rows each class needs, and what they are made from."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from keras_hidden._core import checks
from keras_hidden.tabular import _labels, _limits, _neighbours
from keras_hidden.tabular._sparse import SparseTable, is_sparse
from keras_hidden.tabular._table import Columns, Table

Ratio: TypeAlias = float | Mapping[Any, float]


class Group(NamedTuple):
    """A class that grows. A new row lies between one of `rows` and a neighbour."""

    class_id: int
    needed: int
    rows: np.ndarray
    neighbours: np.ndarray


def check_options(ratio: Any, k: Any) -> int:
    """Returns `k` as a plain integer."""
    k = checks.integer("k", k, 1, _limits.MOST_NEIGHBOURS)
    shares = list(ratio.values()) if isinstance(ratio, Mapping) else [ratio]
    if not shares or not all(checks.is_number(s) and 0 < s <= 1 for s in shares):
        rule = (
            "a share of the largest class's size, above 0 and at most 1, or a dict of "
            "such shares by class"
        )
        fix = "For 1:10, pass 0.1. Divide a number of rows by the largest class's."
        raise checks.invalid("ratio", rule, ratio, fix)
    return k


def _shortfalls(classes: _labels.Classes, ratio: Ratio) -> dict[int, int]:
    """How many rows each class needs, for those that need any."""
    present = {classes.names[i]: i for i in np.flatnonzero(classes.sizes).tolist()}
    if len(present) < 2:
        (only,) = present
        raise ValueError(f"SMOTE needs two classes or more, but `y` has only {only!r}.")
    shares = ratio if isinstance(ratio, Mapping) else dict.fromkeys(present, ratio)
    if unknown := [name for name in shares if name not in present]:
        rule = f"keyed by the classes of `y`, {list(present)[:30]}"
        raise checks.invalid("ratio", rule, ratio, f"No row is of {unknown[0]!r}.")
    largest, needs = int(classes.sizes.max()), {}
    for name, index in present.items():
        # By way of text, a float32 0.7 is 0.7 and not 0.69999999.
        share = shares.get(name, 0)
        share = float(str(share) if isinstance(share, np.floating) else share)
        target = int(round(share * largest, 6))
        if target > classes.sizes[index]:
            needs[index] = target - int(classes.sizes[index])
    if not needs:
        warnings.warn(
            f"SMOTE adds nothing: with {ratio=}, no class is below its share of the "
            f"largest one's {largest} rows.",
            stacklevel=4,
        )
    return needs


class Plan:
    """Checks the arguments, and finds the neighbours in each class that grows.

    Attributes:
        table: The rows of `x`. If they are categories alone, the new rows that the
            neighbours have voted for follow them.
        origins: For each row of `table`, the row of `y` that has its label.
        classes: The classes of `y`.
        groups: The classes that grow.
    """

    def __init__(
        self,
        x: Any,
        y: Any,
        ratio: Ratio,
        k: int,
        categorical: Columns,
        *,
        is_stream: bool = False,
    ) -> None:
        k = check_options(ratio, k)
        table = SparseTable(x, categorical) if is_sparse(x) else Table(x, categorical)
        self.table: Any = table
        self.classes = _labels.Classes(y, len(table))
        self.origins = np.arange(len(table), dtype=np.min_scalar_type(-len(table)))
        needs = _shortfalls(self.classes, ratio)
        held = 0 if is_stream else table.values_per_row
        _limits.check_new_rows(sum(needs.values()), held, f"Lower {ratio=}.")
        for index in needs:
            self.classes.require_neighbours(index, k)
            table.require_finite(self.classes.rows(index))
        self.groups: list[Group] = []
        if not table.measured:
            self._vote(needs, k)
            return
        for index, count in needs.items():
            rows = self.classes.rows(index)
            self.groups.append(Group(index, count, rows, table.neighbours(rows, k)))

    def _vote(self, needs: dict[int, int], k: int) -> None:
        """SMOTE-N: each row and its neighbours vote on the values of a new row."""
        everyone = np.arange(len(self.table))
        columns = [column.ids(everyone) for column in self.table.columns]
        ballots = _with_dummies_joined(self.table.columns, columns)
        sources = [[everyone] for _ in columns]
        for index, count in needs.items():
            rows = self.classes.rows(index)
            # Two values are near if a like share of their rows is of this class.
            shares = [
                np.bincount(ids[rows])[ids[rows]] / np.bincount(ids)[ids[rows]]
                for ids in columns
            ]
            nearest = _neighbours.nearest(np.stack(shares, axis=1), k)
            voters = np.c_[rows, rows[nearest]]
            for ids, source in zip(ballots, sources, strict=True):
                source.append(_winners(voters, ids))
            # As its own only neighbour, a row that was voted for is simply copied.
            new = len(self.origins) + np.arange(len(rows))
            self.groups.append(Group(index, count, new, new[:, None].repeat(k, 1)))
            self.origins = np.r_[self.origins, rows]
        self.table = self.table.recombined(list(map(np.concatenate, sources)))


def _with_dummies_joined(columns: list[Any], ids: list[np.ndarray]) -> list[np.ndarray]:
    """The `ids`, with those of their one category for adjacent one-hot columns.

    Voting on each by itself could leave a row with no category at all.
    """
    joined, start = list(ids), 0
    category = np.zeros(len(ids[0]), "int32")
    for index, column in enumerate(columns):
        values = np.asarray(column.values)
        is_dummy = values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all()
        if not is_dummy or category[values == 1].any():
            start, category = index + (not is_dummy), np.zeros_like(category)
        if is_dummy:
            category[values == 1] = index + 1
            joined[start : index + 1] = [category] * (index + 1 - start)
    return joined


def _winners(voters: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """In each row of `voters`, the first that has their commonest category."""
    votes = ids[voters]
    support = np.stack([(votes == one[:, None]).sum(1) for one in votes.T], axis=1)
    return voters[np.arange(len(voters)), support.argmax(1)]
