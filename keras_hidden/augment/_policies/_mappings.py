"""Magnitude mappings: what parameter each implementation gives an op.

docs/policies.md has them as tables.
"""

import dataclasses
import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from keras_hidden._core import checks
from keras_hidden.augment.kernels import _ops

# Detection policies name the warps that move boxes apart. Here every warp does.
_ALIASES = {f"{name}_BBox": name for name in _ops.WARPS}

# How a translation's parameter becomes pixels.
PIXELS, SHARE_OF_SIDE, WHOLE_PIXELS_OF_SIDE = 0, 1, 2


class Parameter(NamedTuple):
    """An op's parameter in either direction. A fair coin chooses."""

    value: float
    mirrored: float
    unit: int = PIXELS


# Takes magnitude / scale, as a fraction so that floors fall where the formulas say.
Rule = Callable[[Fraction], Parameter]


@dataclasses.dataclass(frozen=True)
class Mapping:
    name: str
    scale: int
    # By the family of the op.
    rules: dict[str, Rule]
    # Magnitudes above `scale`, up to this one, extrapolate.
    limit: int = 0
    box_rules: dict[str, Rule] = dataclasses.field(default_factory=dict)

    def _rule(self, name: str) -> Rule | None:
        op = _ops.BY_NAME[name]
        return (self.box_rules if op.in_boxes else self.rules).get(op.family or "")

    def check_op(self, op: object) -> str:
        op = _ALIASES.get(op, op) if isinstance(op, str) else op
        name = checks.choice("op", op, _ops.BY_NAME)
        if _ops.BY_NAME[name].family and self._rule(name) is None:
            raise ValueError(
                f"The mapping {self.name!r} has no magnitudes for {name}. Choose one "
                "that has, such as `mapping='tpu'`."
            )
        return name

    def check_magnitude(self, magnitude: object) -> float:
        fix = f"That is the scale of the mapping {self.name!r}."
        highest = max(self.scale, self.limit)
        return checks.number("magnitude", magnitude, 0, highest, fix=fix)

    def parameter(self, op: str, magnitude: float | None) -> Parameter:
        if (rule := self._rule(op)) is None:
            return Parameter(0, 0)
        return rule(Fraction(str(magnitude)) / self.scale)


def _either_way(
    limit: float, *, whole: bool = False, unit: int = PIXELS, centre: int = 0
) -> Rule:
    def rule(r: Fraction) -> Parameter:
        amount = math.floor(r * Fraction(limit)) if whole else r * limit
        return Parameter(float(centre + amount), float(centre - amount), unit)

    return rule


def _one_way(formula: Callable[[Fraction], float | Fraction]) -> Rule:
    return lambda r: Parameter(float(formula(r)), float(formula(r)))


def _floored(start: int, change: int) -> Rule:
    """`start` plus or minus the floor of `r * |change|`."""
    sign = 1 if change > 0 else -1
    return _one_way(lambda r: start + sign * math.floor(r * abs(change)))


_TORCHVISION = {
    "shear": _either_way(0.3),
    "translate": _either_way(150 / 331, unit=WHOLE_PIXELS_OF_SIDE),
    "rotate": _either_way(30),
    "factor": _either_way(0.9, centre=1),
    "posterize": _one_way(lambda r: 8 - round(4 * r)),
    "solarize": _one_way(lambda r: 255 * (1 - r)),
}
_ORIGINAL = {
    "shear": _either_way(0.3),
    "translate": _either_way(10 / 32, unit=WHOLE_PIXELS_OF_SIDE),
    "rotate": _either_way(30, whole=True),
    "factor": _one_way(lambda r: 0.1 + 1.8 * r),
    "posterize": _floored(4, -4),
    "solarize": _floored(256, -256),
    "cutout": _floored(0, 20),
}
_TIMM = {
    "shear": _either_way(0.3),
    "translate": _either_way(250),
    "rotate": _either_way(30),
    "factor": _one_way(lambda r: 0.1 + 1.8 * r),
    "posterize": _floored(0, 4),
    "solarize": _floored(0, 256),
    "solarize_add": _floored(0, 110),
}
_TIMM_INCREASING = _TIMM | {
    "factor": _either_way(0.9, centre=1),
    "posterize": _floored(4, -4),
    "solarize": _floored(256, -256),
}
_RELATIVE_TRANSLATION = {"translate": _either_way(0.45, unit=SHARE_OF_SIDE)}
_WIDE_ORIGINAL = {
    "shear": _either_way(0.99),
    "translate": _either_way(32, whole=True),
    "rotate": _either_way(135, whole=True),
    "factor": _one_way(lambda r: 0.01 + 1.99 * r),
    "posterize": _floored(8, -6),
    "solarize": _floored(256, -256),
}
_WIDE_TORCHVISION = _WIDE_ORIGINAL | {
    "rotate": _either_way(135),
    "factor": _either_way(0.99, centre=1),
    "posterize": _one_way(lambda r: 8 - round(6 * r)),
    "solarize": _TORCHVISION["solarize"],
}


def _tpu(translate: int, half_cutout: int) -> dict[str, Rule]:
    cutout = _one_way(lambda r: 2 * math.floor(half_cutout * r))
    return _TIMM | {"translate": _either_way(translate), "cutout": cutout}


def _named(*mappings: Mapping) -> dict[str, Mapping]:
    return {mapping.name: mapping for mapping in mappings}


FOR_POLICIES = _named(
    Mapping("torchvision", 9, _TORCHVISION),
    Mapping("original", 10, _ORIGINAL),
    Mapping("tpu", 10, _tpu(250, 100), box_rules=_tpu(120, 50)),
    Mapping("timm", 10, _TIMM),
    Mapping("timm_increasing", 10, _TIMM_INCREASING),
    Mapping("timm_original", 10, _TIMM | {"posterize": _floored(4, 4)}),
)
FOR_RAND_AUGMENT = _named(
    Mapping("torchvision", 30, _TORCHVISION),
    Mapping("tpu", 10, _tpu(100, 40), limit=30, box_rules=_tpu(120, 50)),
    Mapping("timm", 10, _TIMM | _RELATIVE_TRANSLATION),
    Mapping("timm_increasing", 10, _TIMM_INCREASING | _RELATIVE_TRANSLATION),
)
FOR_TRIVIAL_AUGMENT = _named(
    Mapping("original", 30, _WIDE_ORIGINAL),
    Mapping("torchvision", 30, _WIDE_TORCHVISION),
)
