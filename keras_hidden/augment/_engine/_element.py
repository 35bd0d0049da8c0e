"""Takes apart what an augmentation is given, and puts the same structure together."""

from collections.abc import Mapping
from typing import Any

import numpy as np

IMAGES, LABELS, WEIGHTS = "images", "labels", "sample_weights"
MASKS, BOXES = "segmentation_masks", "bounding_boxes"
# Where a stream has cut its layer in two: an int32 per example, which both parts see.
KEYS = "keras_hidden_keys"
_POSITIONS = (IMAGES, LABELS, WEIGHTS)


def split(element: Any) -> dict[str, Any]:
    """The element's fields, under the names of the dict form."""
    if isinstance(element, Mapping):
        if IMAGES not in element:
            raise ValueError(
                f"A dict must have its images under the key {IMAGES!r}. Received the "
                f"keys {list(element)}"
            )
        return dict(element)
    if not isinstance(element, tuple):
        return {IMAGES: element}
    if not 1 <= len(element) <= 3 or isinstance(element[0], tuple | Mapping):
        kinds = ", ".join(type(part).__name__ for part in element)
        raise ValueError(
            "A tuple must be (images, labels) or (images, labels, weights). Received: "
            f"({kinds}). For more, use a dict with the key 'images'."
        )
    return dict(zip(_POSITIONS, element, strict=False))


def join(original: Any, fields: dict[str, Any]) -> Any:
    """A new element in the form of `original`."""
    if isinstance(original, Mapping):
        return fields
    if not isinstance(original, tuple):
        return fields[IMAGES]
    parts = tuple(fields[name] for name in _POSITIONS if name in fields)
    if hasattr(original, "_make") and len(parts) == len(original):
        return original._make(parts)
    return parts


def misplaced_target(fields: Mapping[str, Any], channels_first: bool) -> str | None:
    """Names masks or boxes that stand where the labels do, if there are any."""
    labels = fields.get(LABELS)
    if isinstance(labels, Mapping):
        names = [key for key in (MASKS, BOXES, "boxes") if labels.get(key) is not None]
        return f"{names[0]!r} among the labels" if names else None
    shape, label_shape = _shape(fields[IMAGES]), _shape(labels)
    batch = len(shape) - 3
    size = shape[-2:] if channels_first else shape[-3:-1]
    starts = (batch, batch + 1) if channels_first else (batch,)
    if size != (1, 1) and any(label_shape[i : i + 2] == size for i in starts):
        return f"labels of shape {label_shape}, which look like masks"
    return None


def is_single(fields: Mapping[str, Any], any_rank: bool, channels_first: bool) -> bool:
    """Whether this is one example. Rank 3 may also be a batch of sequences."""
    shape, labels = _shape(fields[IMAGES]), fields.get(LABELS)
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
    label_shape = _shape(labels)
    if not label_shape or (
        None not in (shape[0], label_shape[0]) and label_shape[0] != shape[0]
    ):
        return True
    if shape[0] is None:
        return like_image and label_shape[0] is not None
    # One-hot labels may have as many classes as the image has rows.
    is_vector = len(label_shape) == 1 and "float" in str(getattr(labels, "dtype", ""))
    return like_image and is_vector and size[0] == size[1]


def check_channel_axis(fields: Mapping[str, Any], channels_first: bool) -> None:
    """Refuses a batch of grey images that would pass for one image of many channels."""
    shape, label_shape = _shape(fields[IMAGES]), _shape(fields.get(LABELS))
    if len(shape) != 3 or shape[0 if channels_first else -1] <= 4:
        return
    label_each = label_shape[:1] == shape[:1] and len(label_shape) <= 2
    only_first_unknown = shape[0] is None and shape[1] is not None
    square = shape[1] == shape[2] and (shape[2] or 0) >= 16 and not channels_first
    if only_first_unknown or ((label_each or square) and shape[0] != shape[1]):
        raise ValueError(
            f"Images of shape {shape} look like a batch of grey images without a "
            "channel axis. Add one with `images[..., None]`. If this is one image "
            "with many channels, add a batch axis."
        )


def _shape(value: Any) -> tuple[Any, ...]:
    shape = getattr(value, "shape", ())
    return () if getattr(shape, "rank", 0) is None else tuple(shape)
