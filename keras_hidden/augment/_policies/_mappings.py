"""Magnitude mappings: what parameter each implementation gives an op.

docs/policies.md has them as tables. Box-only ops translate by up to 120 pixels and cut
out a side of up to 100, and all boxes of an image share one sign.
"""

import dataclasses
import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from keras_hidden._core import checks
from keras_hidden.augment._policies import _own_ops
from keras_hidden.augment.kernels import _ops

# Detection policies have other names for warps that move boxes. Here every warp does.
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


def check_name(op: object) -> str:
    if own := _own_ops.find(op):
        return own
    try:
        name = _ALIASES.get(op, op) if isinstance(op, str) else op
        return checks.choice("op", name, _ops.BY_NAME)
    except ValueError as error:
        raise ValueError(f"{str(error).rstrip('.')}. {_own_ops.DEFINE}") from None


def record(name: str) -> _ops.Op:
    if isinstance(name, _own_ops.Name):
        return _ops.Op(name, "own", moves=name.op.warp is not None)
    return _ops.BY_NAME[name]


def code(name: str) -> int:
    return (
        _own_ops.code(name.op) if isinstance(name, _own_ops.Name) else _ops.CODES[name]
    )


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
        if isinstance(name, _own_ops.Name):
            return _linear(name.op)
        op = _ops.BY_NAME[name]
        return (self.box_rules if op.in_boxes else self.rules).get(op.family or "")

    def check_op(self, op: object) -> str:
        name = check_name(op)
        if record(name).family and self._rule(name) is None:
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


def _linear(op: _own_ops.Op) -> Rule:
    def rule(r: Fraction) -> Parameter:
        amount = op.amounts[0] + float(r) * (op.amounts[1] - op.amounts[0])
        return Parameter(amount, -amount if op.signed else amount)

    return rule


def _within(rule: Rule, low: float, high: float) -> Rule:
    """For magnitudes past the scale."""

    def clipped(r: Fraction) -> Parameter:
        value, mirrored = (min(max(one, low), high) for one in rule(r)[:2])
        return Parameter(value, mirrored)

    return clipped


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
    "factor": _within(_either_way(0.9, centre=1), 0.1, math.inf),
    "posterize": _within(_floored(4, -4), 0, 8),
    "solarize": _within(_floored(256, -256), 0, 256),
}
_TIMM_RAND_AUGMENT = {
    "translate": _either_way(0.45, unit=SHARE_OF_SIDE),
    "solarize_add": _within(_TIMM["solarize_add"], 0, 128),
}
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
    Mapping("timm", 10, _TIMM | _TIMM_RAND_AUGMENT),
    Mapping("timm_increasing", 10, _TIMM_INCREASING | _TIMM_RAND_AUGMENT),
)
FOR_TRIVIAL_AUGMENT = _named(
    Mapping("original", 30, _WIDE_ORIGINAL),
    Mapping("torchvision", 30, _WIDE_TORCHVISION),
)
