"""One style for all plots. Matplotlib is imported on use, and its settings are kept."""

from typing import Any, TypeAlias

from keras_hidden._core import lazy

Axes: TypeAlias = Any

# For a line to compare with, such as an ideal or a baseline.
REFERENCE = {"color": "0.45", "linestyle": "--", "linewidth": 1, "zorder": 1}


def axes(ax: Axes | None, *, title: str, xlabel: str, ylabel: str) -> Axes:
    """Labels the given axes, or those of a new figure."""
    if ax is None:
        pyplot = lazy.require("matplotlib.pyplot", "plots", "Plotting")
        ax = pyplot.subplots(figsize=(5.2, 4.2), layout="constrained")[1]
    elif not hasattr(ax, "set_xlabel"):
        raise TypeError(f"`ax` must be one Matplotlib Axes. Received: ax={ax!r}")
    ax.set(title=title, xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92")
    return ax


def legend(ax: Axes) -> None:
    ax.legend(loc="best", fontsize="small", edgecolor="none")
