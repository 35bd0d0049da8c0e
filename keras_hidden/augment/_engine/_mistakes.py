"""Notices data that fits its roles, but is most likely not what they say."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from keras import ops

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.data import ranges
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import _element
from keras_hidden.augment._engine._element import shape_of
from keras_hidden.augment._engine._grid import Grid
from keras_hidden.augment._engine._roles import (
    BOX_LABELS,
    BOXES,
    IMAGES,
    KEYPOINTS,
    LABELS,
    MASKS,
    Fields,
    having,
)

if TYPE_CHECKING:
    from keras_hidden.augment._engine._base import Augmentation

# The tolerance for a plane's proportions, against those of its image.
_MOST_STRETCH = 4
_CLASS_NAME = re.compile("class|label|categor", re.I)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)


def _dtype(value: Any) -> str:
    return ranges.dtype_name(getattr(value, "dtype", ""))


def warn_of_other_layout(layer: Augmentation, fields: Fields, grid: Grid) -> None:
    """Channels that come first, and grey images that lack theirs."""
    if layer.data_format == "channels_first" or len(grid.size) != 2:
        return
    (height, width), channels = grid.size, grid.channels[0]
    shape = shape_of(fields[IMAGES])
    if channels < 16 or (width or 0) < 16:
        return
    if height in (1, 3):
        _warn(
            f"Images of shape {shape} seem to have their channels first. If so, pass "
            '`data_format="channels_first"`.'
        )
    elif layer._roles.is_given and len(shape) == 3 and height != width == channels:
        _warn(
            f"The shape {shape} is read as one image with {channels} channels. A batch "
            "of grey images needs a channel axis: `images[..., None]`."
        )


def check_plane_size(key: str, shape: Shape, plane: Grid, picture: Grid) -> None:
    """Refuses a mask or a map whose axes are in another order than its image's."""
    own, wanted = plane.size, picture.size
    if own == wanted or len(own) == 1 or None in (*own, *wanted):
        return
    is_misordered = wanted in (own[::-1], shape[-len(own) :])
    ratios = np.array(own) / np.array(wanted)
    if is_misordered or (len(own) == 2 and max(ratios) > _MOST_STRETCH * min(ratios)):
        raise ValueError(
            f"The {key} of shape {shape} is read as having the size {own}, which is no "
            f"other resolution of its picture's {wanted}. Put its axes in the order of "
            "the picture's, with several masks where the channels are."
        )


def warn_of_filled_classes(layer: Augmentation, planes: dict[str, Grid]) -> None:
    for key, grid in having(planes, MASKS).items():
        channels = grid.channels[0] if grid.channels else 1
        if (channels or 0) > 1 and not 0 <= (layer.mask_fill or 0) <= 1:
            _warn(
                f"mask_fill={layer.mask_fill:g} goes into all {channels} channels of "
                f"the {key}. For a one-hot mask leave it out: what a warp uncovers "
                "then has no class. Pass several masks of ids as parts of their own."
            )


def warn_of_unmoved_targets(
    layer: Augmentation, fields: Fields, grid: Grid, mover: str
) -> None:
    """Labels and keys without a role, if they look like masks, boxes or points."""
    roles, start = layer._roles, len(grid.batch)
    named = roles.split(roles.structure) if roles.is_given else {}
    kept = {k: v for k, v in having(fields, "keep").items() if k not in named}
    labels = having(fields, LABELS)
    if roles.is_given:
        _element.warn_of_unmoved_parts(kept, start, mover)
    elif not layer._takes_any_rank():
        _element.warn_of_unmoved_parts(fields, start, mover)
    for key, value in labels.items():
        sides = shape_of(value)[start:]
        has_size = sides[: len(grid.size)] == grid.size and set(grid.size) != {1}
        if roles.is_given and has_size:
            _warn(
                f"{mover} moves the {roles.kind}, but not its {key}, which has the "
                'same size. A label for each pixel or step has the role "mask".'
            )
        elif not roles.is_given and sides and not having(fields, BOXES):
            is_box = layer.bounding_box_format and sides[-1] == 4
            if is_box or layer.keypoint_pairs:
                role = BOXES if is_box else KEYPOINTS
                _warn(
                    f"{mover} has options for {role}, but takes the example's second "
                    f'part as a label, and leaves it. Pass `roles=("image", "{role}")`.'
                )
    if fields.get(BOXES) is not None and not having(fields, BOX_LABELS):
        classes = {k: v for k, v in kept.items() if _CLASS_NAME.search(k)}
        for key, value in (labels | classes).items():
            if _is_one_for_each(value, fields[BOXES], start):
                _warn(
                    f"The example's {key.removeprefix('keep ')} seems to hold the "
                    "classes of its boxes, and would outlast a box that leaves the "
                    'image. Give it the role "box_labels".'
                )


def _is_one_for_each(value: Any, boxes: Any, start: int) -> bool:
    if isinstance(value, list):
        return len(_element.nested_shape(value)) == start + 1
    shape, wanted = shape_of(value), shape_of(boxes)[:-1]
    return bool(wanted) and checks.shapes_agree(shape, wanted)


def check_box_counts(fields: Fields) -> None:
    """Comes before the padding, which would hide a difference."""
    message = "An example has not as many box labels as boxes."
    boxes: Any = fields.get(BOXES)
    for labels in having(fields, BOX_LABELS).values():
        pair = (boxes, labels)
        if all(isinstance(one, list) or _dtype(one) == "object" for one in pair):
            if not _have_equal_counts(boxes, labels):
                raise ValueError(message)
        elif all(map(tensorflow_glue.is_ragged, pair)):
            are_equal = tf.equal(boxes.row_lengths(), labels.row_lengths())
            tensorflow_glue.require(tf.reduce_all(are_equal), message)
        elif all(map(tensorflow_glue.is_tensor, pair)) and shape_of(labels) == (None,):
            tensorflow_glue.require(tf.shape(boxes)[0] == tf.size(labels), message)


def _have_equal_counts(boxes: Any, labels: Any) -> bool:
    """Compares the lengths of lists at any depth."""
    if not (hasattr(boxes, "__len__") and hasattr(labels, "__len__")):
        return True
    if 0 in (np.ndim(one) for one in (boxes, labels) if not isinstance(one, list)):
        return True
    return len(boxes) == len(labels) and all(map(_have_equal_counts, boxes, labels))


def warn_of_places_outside(
    layer: Augmentation, name: str, places: Tensor, counts: Tensor, size: Shape
) -> None:
    """`places` are `(count, objects, 2)` as x and y, and `counts` says which count."""
    limits = ops.stack([ops.cast(side, "float32") for side in size[::-1]])
    message = (
        f"{layer._label()} received {name} that lie outside their image, and drops "
        "them. If the images were resized, do that with `Resize` in the same group, "
        f"so that the {name} follow."
    )
    is_outside = ops.any(ops.any(places > limits + 1, axis=-1) & counts)
    tensorflow_glue.warn_if(is_outside, message, layer._warnings)


def warn_of_few_bits(layer: Augmentation, pixels: Tensor) -> None:
    """Sensors and scanners store 12 or 14 bits in 16."""
    low, high = ranges.RANGES_OF_16_BITS[_dtype(pixels)]
    if tensorflow_glue.in_graph():
        largest = tf.reduce_max(tf.abs(tf.cast(pixels, "float32")))
    else:
        largest = np.abs(ops.convert_to_numpy(pixels).astype("int32")).max(initial=0)
    message = (
        f"{layer._label()} takes {low} for black and {high} for white in "
        f"{_dtype(pixels)}, but these values span far less. Pass their range, such as "
        "`value_range=(0, 4095)`."
    )
    tensorflow_glue.warn_if((largest > 0) & (largest < 2**14), message, layer._warnings)


@contextlib.contextmanager
def users_code(label: str) -> Iterator[None]:
    """Around hooks that a user wrote, which may not expect to be traced."""
    if not tensorflow_glue.in_graph():
        yield
        return
    before = np.random.get_state(legacy=False)["state"]
    try:
        yield
    except (TypeError, NotImplementedError) as error:
        error.add_note(f"{label} is traced here: write it in `keras.ops`, not NumPy.")
        raise
    if str(np.random.get_state(legacy=False)["state"]) != str(before):
        _warn(
            f"{label} draws from NumPy while it is traced, so every batch gets that "
            "same draw. Subclass `Augmentation`, and use the `random` of its `draw`."
        )
