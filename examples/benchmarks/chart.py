"""Draws the README's chart from the ratios in docs/performance.md.

python examples/benchmarks/chart.py docs/pictures/speed.png
"""

import argparse
import pathlib
import re

from matplotlib.figure import Figure

PAGE = pathlib.Path(__file__).parents[2] / "docs/performance.md"
ROWS = (
    *("JPEG files", "ImageNet", "Segmentation", "Detection", "RandAugment", "AugMix"),
    *("MixUp", "RandomAffine", "ColorJitter", "GaussianBlur", "RandomFlip"),
)


def ratios() -> dict[str, float]:
    """The first in each row, which is that for the larger images."""
    text = PAGE.read_text("utf-8")
    pattern = r"^\| {} \|.*? ([\d.]+)\u00d7"
    return {row: float(re.findall(pattern.format(row), text, re.M)[0]) for row in ROWS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=pathlib.Path)
    options, found = parser.parse_args(), ratios()
    figure = Figure((6.4, 3.4), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh(list(found), list(found.values()), color="#2b6cb0")
    ax.bar_label(bars, fmt="%.1f\u00d7", padding=3)
    ax.axvline(1, color="0.4", linestyle="--", linewidth=1)
    ax.set_xlabel("Speed over the fastest other library; 224 px or more, two CPU cores")
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(options.output, dpi=110)
    print(*(f"{row}: {ratio}" for row, ratio in found.items()), sep="\n")


if __name__ == "__main__":
    main()
