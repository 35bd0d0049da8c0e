"""The forms of an example that need no `roles`, and what their shapes suggest."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import tree

from keras_hidden._core.data import ranges
from keras_hidden.augment._engine._roles import (
    BOX_LABELS,
    BOXES,
    IMAGES,
    LABELS,
    MASKS,
    WEIGHTS,
    Fields,
    Roles,
    having,
)

# The key of an image's untouched copy, which other packages send along with it.
UNAUGMENTED = "keras_hidden unaugmented"
_KERAS_KEYS = {
    "images": IMAGES,
    "labels": LABELS,
    "sample_weights": WEIGHTS,
    "segmentation_masks": MASKS,
}
_KERAS_BOX_KEYS = {"boxes": BOXES, "labels": BOX_LABELS}
_SPATIAL_NAME = re.compile("box|depth|flow|heat|joint|landmark|mask|point|seg", re.I)
NAME_ROLES = 'Say what each part is, as with `roles=("image", "mask")`'


class ImpliedRoles(Roles):
    """Images, `(images, labels)`, the same with weights, or Keras's dict."""

    is_given = False

    def __init__(self) -> None:
        super().__init__(IMAGES)

    def _roles_of(self, element: Any) -> Any:
        if isinstance(element, Mapping):
            if "images" not in element:
                raise ValueError(
                    "A dict must have its images under the key 'images', or the layer "
                    f"needs `roles`. Received the keys {list(element)}"
                )
            roles: dict[str, Any] = _among(_KERAS_KEYS, element)
            if "bounding_boxes" in element:
                boxes = element["bounding_boxes"]
                is_dict = isinstance(boxes, Mapping) and "boxes" in boxes
                own = _among(_KERAS_BOX_KEYS, boxes) if is_dict else BOXES
                roles["bounding_boxes"] = own
            return roles
        if not isinstance(element, tuple):
            return IMAGES
        if not 1 <= len(element) <= 3 or isinstance(element[0], tuple | Mapping):
            kinds = ", ".join(type(part).__name__ for part in element)
            raise ValueError(
                "A tuple must be (images, labels) or (images, labels, weights). "
                f"Received: ({kinds}). For any other, as with several inputs, give "
                "the layer `roles`."
            )
        return (IMAGES, LABELS, WEIGHTS)[: len(element)]


def _among(roles: dict[str, str], element: Mapping[str, Any]) -> dict[str, str]:
    return {name: role for name, role in roles.items() if name in element}


def as_keras_dict(fields: Fields) -> dict[str, Any]:
    """The fields that have a key in Keras's dict."""
    result = {name: fields[key] for name, key in _KERAS_KEYS.items() if key in fields}
    boxes = {
        name: fields[key] for name, key in _KERAS_BOX_KEYS.items() if key in fields
    }
    return {**result, "bounding_boxes": boxes} if boxes else result


def misplaced_target(fields: Fields, channels_first: bool) -> str | None:
    """Names masks or boxes that stand where the labels do, if there are any."""
    labels = fields.get(LABELS)
    if isinstance(labels, Mapping):
        keys = ("segmentation_masks", "bounding_boxes", "boxes")
        names = [key for key in keys if labels.get(key) is not None]
        return f"{names[0]!r} among the labels" if names else None
    shape, label_shape = shape_of(fields[IMAGES]), shape_of(labels)
    batch = len(shape) - 3
    size = shape[-2:] if channels_first else shape[-3:-1]
    starts = (batch, batch + 1) if channels_first else (batch,)
    if size != (1, 1) and any(label_shape[i : i + 2] == size for i in starts):
        return f"labels of shape {label_shape}, which look like masks"
    return None


def warn_of_unmoved_parts(fields: Fields, batch_rank: int, mover: str) -> None:
    """Warns of what may be masks, maps or points, by its rank or by its name."""
    for key, value in having(fields, LABELS, WEIGHTS, "keep").items():
        parts = (
            [((), value)] if isinstance(value, list) else tree.flatten_with_path(value)
        )
        for path, part in parts:
            dtype = ranges.dtype_name(getattr(part, "dtype", "float32"))
            place = key.removeprefix("keep ") + "".join(f"[{one!r}]" for one in path)
            if dtype.startswith(("str", "bytes", "object")) or UNAUGMENTED in place:
                continue
            shape = nested_shape(part) if isinstance(part, list) else shape_of(part)
            sides = [side for side in shape[batch_rank:] if side != 1]
            is_named = _SPATIAL_NAME.search(place.rpartition("[")[2])
            has_table = len(shape[batch_rank:]) > 1 and sides
            if has_unknown_rank(part) or has_table or (is_named and sides):
                warnings.warn(
                    f"{mover} moves the images, but not the example's {place}, which "
                    f'may have to move with them. {NAME_ROLES}; the role "keep" leaves '
                    "a part as it is.",
                    stacklevel=2,
                )


def nested_shape(values: list[Any]) -> tuple[int, ...]:
    """The shape of a list whose rows may differ in length, by its first rows."""
    first = values[0] if values else None
    inner = nested_shape(first) if isinstance(first, list) else shape_of(first)
    return (len(values), *inner)


def check_not_a_clip(fields: Fields) -> None:
    """Refuses a batch of images with one label, or warns of another number."""
    shape, labels = shape_of(fields[IMAGES]), fields.get(LABELS)
    has_shape = hasattr(labels, "shape") and not has_unknown_rank(labels)
    if len(shape) != 4 or not (has_shape or isinstance(labels, int | float)):
        return
    message = (
        f"Images of shape {shape} with a label of shape {shape_of(labels)} look like "
        "one clip or volume, whose frames would each get a draw of their own. Pass "
        '`roles=("video", "label")` or `roles=("volume", "label")`.'
    )
    if not shape_of(labels):
        raise ValueError(message)
    if shape[0] is not None and shape_of(labels)[0] not in (None, shape[0]):
        warnings.warn(message, stacklevel=2)


def is_single(fields: Fields, any_rank: bool, channels_first: bool) -> bool:
    """Whether this is one example. Rank 3 may also be a batch of sequences."""
    shape, labels = shape_of(fields[IMAGES]), fields.get(LABELS)
    labels = np.asarray(labels) if isinstance(labels, list | int | float) else labels
    if not any_rank:
        return len(shape) == 3
    if len(shape) < 2:
        return True
    channels, *size = shape if channels_first else (shape[-1], *shape[:-1])
    like_image = len(shape) == 3 and channels is not None and channels <= 4
    if shape[0] is None and shape[1] is not None:
        return False
    if not hasattr(labels, "shape"):
        return like_image
    label_shape = shape_of(labels)
    if not label_shape or (
        None not in (shape[0], label_shape[0]) and label_shape[0] != shape[0]
    ):
        return True
    if shape[0] is None:
        return like_image and label_shape[0] is not None
    # One-hot labels may have as many classes as the image has rows.
    is_vector = len(label_shape) == 1 and "float" in str(getattr(labels, "dtype", ""))
    return like_image and is_vector and size[0] == size[1]


def check_channel_axis(fields: Fields, channels_first: bool) -> None:
    """Refuses a batch of grey images that would pass for one image of many channels."""
    shape, label_shape = shape_of(fields[IMAGES]), shape_of(fields.get(LABELS))
    if len(shape) != 3 or shape[0 if channels_first else -1] <= 4:
        return
    label_each = label_shape[:1] == shape[:1] and len(label_shape) <= 2
    only_first_unknown = shape[0] is None and shape[1] is not None
    square = shape[1] == shape[2] and (shape[2] or 0) >= 16 and not channels_first
    if only_first_unknown or ((label_each or square) and shape[0] != shape[1]):
        raise ValueError(
            f"Images of shape {shape} look like a batch of grey images without a "
            "channel axis. Add one with `images[..., None]`. If this is one image "
            "with many channels, add a batch axis; if series, pass `roles`."
        )


def has_unknown_rank(value: Any) -> bool:
    return getattr(getattr(value, "shape", ()), "rank", 0) is None


def shape_of(value: Any) -> tuple[Any, ...]:
    return () if has_unknown_rank(value) else tuple(getattr(value, "shape", ()))
