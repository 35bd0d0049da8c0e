"""The sizes past which a call is refused, before it can exhaust the memory."""

MOST_NEIGHBOURS = 1000
_MOST_NEW_ROWS = 10**8
# 40 GB in float32.
_MOST_NEW_VALUES = 10**10


def check_new_rows(rows: int, values_per_row: float, fix: str) -> None:
    if rows > _MOST_NEW_ROWS or rows * values_per_row > _MOST_NEW_VALUES:
        raise ValueError(
            f"A call adds at most {_MOST_NEW_ROWS:,} rows and {_MOST_NEW_VALUES:,} "
            f"values, but this one would add {rows:,} rows. {fix}"
        )
