"""What a pre-fitting function did to each layer."""

import dataclasses
from collections.abc import Iterable, Iterator


@dataclasses.dataclass(frozen=True)
class Row:
    """One layer of a report.

    Attributes:
        name: The layer's name.
        path: Its name with those of the layers around it.
        skipped: Why it was left alone, or `None` if it was set.

    Example:
        >>> base = keras.layers.Dense(4, name="base", trainable=False)
        >>> model = keras.Sequential([keras.Input((2,)), base, keras.layers.Dense(1)])
        >>> row = kh.prefit.reinitialize(model, verbose=0)[0]
        >>> row.name, row.skipped
        ('base', 'frozen')
    """

    name: str
    path: str
    skipped: str | None = None


class Report:
    """A row per layer, in execution order. Index it by position, name or path.

    Example:
        >>> hidden = keras.layers.Dense(4, "relu", name="hidden")
        >>> model = keras.Sequential([keras.Input((2,)), hidden, keras.layers.Dense(1)])
        >>> report = kh.prefit.reinitialize(model, verbose=0)
        >>> len(report), report["hidden"].scheme, report[-1].scheme
        (2, 'He', 'Xavier')
    """

    def __init__(self, rows: Iterable[Row]) -> None:
        self._rows = tuple(rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    def __getitem__(self, key: int | str) -> Row:
        if not isinstance(key, str):
            return self._rows[key]
        found = [row for row in self if key in (row.name, row.path)]
        # A wrapper's name stands for the layer in it.
        found = found or [row for row in self if key in row.path.split("/")]
        if len(found) != 1:
            paths = [row.path for row in found or self]
            raise KeyError(f"{len(found)} rows match {key!r}. Choose from {paths}")
        return found[0]

    def __repr__(self) -> str:
        rows = [vars(row) for row in self]
        names = dict.fromkeys(name for row in rows for name in row)
        columns = [name for name in names if name not in ("name", "path", "skipped")]
        table = [["layer", *columns, "skipped"]] + [
            [_cell(row.get(name)) for name in ("path", *columns, "skipped")]
            for row in rows
        ]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
        return "\n".join(lines)


def _cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)
