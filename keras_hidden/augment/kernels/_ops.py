"""One record for each op of a policy. All other lists of ops derive from these."""

import dataclasses
from collections.abc import Callable

from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels import _pixel_ops

IN_BOXES = "_Only_BBoxes"


@dataclasses.dataclass(frozen=True)
class Op:
    """An op on images of 256 levels.

    Attributes:
        name: Its name in policies, which are saved.
        family: Ops of one family share a rule in each magnitude mapping. `None` for an
            op without a magnitude.
        kernel: For an op that changes each pixel in its place, its kernel.
        moves: Whether it is a warp, which masks and boxes must follow.
        entry: For a shear or a translation, the entry of the matrix that it sets.
        needs_colour: Whether it takes only images of 1 or 3 channels.
        is_searched: Whether it is in AutoAugment's search space. Stored searches hold
            that list, so it must not change.
        in_boxes: Whether it acts inside each bounding box alone, as `base` would.
    """

    name: str
    family: str | None = None
    kernel: Callable[..., Tensor] | None = None
    moves: bool = False
    entry: int | None = None
    needs_colour: bool = False
    is_searched: bool = False
    in_boxes: bool = False

    @property
    def base(self) -> str:
        return self.name.removesuffix(IN_BOXES)


def _in_boxes(op: Op) -> Op:
    name = op.name + IN_BOXES
    return dataclasses.replace(op, name=name, in_boxes=True, is_searched=False)


_ON_IMAGES = (
    Op("ShearX", "shear", moves=True, entry=1, is_searched=True),
    Op("ShearY", "shear", moves=True, entry=3, is_searched=True),
    Op("TranslateX", "translate", moves=True, entry=2, is_searched=True),
    Op("TranslateY", "translate", moves=True, entry=5, is_searched=True),
    Op("Rotate", "rotate", moves=True, is_searched=True),
    Op("Brightness", "factor", _pixel_ops.brightness, is_searched=True),
    Op("Color", "factor", _pixel_ops.color, needs_colour=True, is_searched=True),
    Op("Contrast", "factor", _pixel_ops.contrast, needs_colour=True, is_searched=True),
    Op("Sharpness", "factor", _pixel_ops.sharpness, is_searched=True),
    Op("Posterize", "posterize", _pixel_ops.posterize, is_searched=True),
    Op("Solarize", "solarize", _pixel_ops.solarize, is_searched=True),
    Op("SolarizeAdd", "solarize_add", _pixel_ops.solarize_add),
    Op("AutoContrast", kernel=_pixel_ops.auto_contrast, is_searched=True),
    Op("Equalize", kernel=_pixel_ops.equalize, is_searched=True),
    Op("Invert", kernel=_pixel_ops.invert, is_searched=True),
    Op("Cutout", "cutout", is_searched=True),
)
_ALSO_IN_BOXES = (
    *(op for op in _ON_IMAGES if op.moves),
    Op("Flip", moves=True),
    *(op for op in _ON_IMAGES if op.name in ("Solarize", "Equalize", "Cutout")),
)

# An op's code is its place here, and in the C kernels' `OpCode`. Codes are never saved.
TABLE = (Op("Identity"), *_ON_IMAGES, *map(_in_boxes, _ALSO_IN_BOXES))
BY_NAME = {op.name: op for op in TABLE}
CODES = {op.name: code for code, op in enumerate(TABLE)}

IMAGE_OPS = tuple(op.name for op in _ON_IMAGES)
BOX_OPS = tuple(op.name for op in TABLE if op.in_boxes)
WARPS = tuple(op.name for op in _ON_IMAGES if op.moves)
BOX_WARPS = tuple(op.name for op in TABLE if op.in_boxes and op.moves)
