"""Reads the texts by which timm names a RandAugment."""

import re
from typing import Any

from keras_hidden._core import checks

_OPS = (
    "AutoContrast",
    "Equalize",
    "Invert",
    "Rotate",
    "Posterize",
    "Solarize",
    "SolarizeAdd",
    "Color",
    "Contrast",
    "Brightness",
    "Sharpness",
    "ShearX",
    "ShearY",
    "TranslateX",
    "TranslateY",
)
_DEFAULTS = {"m": 10.0, "n": 2.0, "p": 0.5, "mstd": 0.0, "mmax": 10.0}
_PART = re.compile(r"(mstd|mmax|inc|m|n|p)(\d+\.?\d*)")


def arguments(text: Any) -> dict[str, Any]:
    """The arguments of `RandAugment` that the text stands for."""
    first, *parts = text.strip().split("-") if isinstance(text, str) else [""]
    matches = [_PART.fullmatch(part) for part in parts]
    found = {match[1]: float(match[2]) for match in matches if match}
    if first != "rand" or len(found) != len(parts) or found.get("n", 0) % 1:
        rule = "'rand' and any of m, n, p, mstd, mmax and inc, once each with a number"
        fix = (
            "An example is 'rand-m9-mstd0.5-inc1'. For timm's other sets of ops, pass "
            "`ops` or use `OneOf`."
        )
        raise checks.invalid("text", rule, text, fix)
    if found.get("inc") == 0:
        fix = "timm reads 'inc0' as 'inc1'. Write that, or leave it out."
        raise checks.invalid("text", "without 'inc0'", text, fix)
    given = _DEFAULTS | found
    return {
        "num_ops": int(given["n"]),
        "magnitude": given["m"],
        "ops": _OPS,
        "mapping": "timm_increasing" if "inc" in given else "timm",
        "magnitude_std": "uniform" if given["mstd"] > 100 else given["mstd"],
        "max_magnitude": given["mmax"] or 10,
        "op_probability": given["p"],
        "interpolation": "bicubic",
    }
