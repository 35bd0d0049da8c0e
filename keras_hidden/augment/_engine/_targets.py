"""Checks masks, boxes and keypoints, and reads and writes their values."""

import math
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.data import ranges
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment.kernels._boxes import Boxes
from keras_hidden.augment.kernels._points import Points

BOX_FORMATS = (
    "xyxy",
    "yxyx",
    "xywh",
    "center_xywh",
    "center_yxhw",
    "rel_xyxy",
    "rel_yxyx",
    "rel_xywh",
    "rel_center_xywh",
)


def dtype_of(tensor: Tensor) -> str:
    name = ranges.dtype_name(tensor.dtype)
    return "string" if name.startswith(("str", "bytes", "object")) else name


def dense(name: str, value: Any) -> Any:
    """An array or a tensor of numbers."""
    if tensorflow_glue.is_ragged(value):
        raise ValueError(f"{name} must not be ragged. Pad or resize them to one shape.")
    if isinstance(value, Mapping | tuple):
        raise TypeError(
            f"{name} must be one array. Received: {type(value).__name__}. For several, "
            "give the layer `roles`."
        )
    value = value if hasattr(value, "shape") else np.asarray(value)
    if dtype_of(value) == "string" or getattr(value.shape, "rank", 0) is None:
        raise TypeError(
            f"{name} must be an array of numbers, of known rank. Received: dtype="
            f"{dtype_of(value)}, shape={value.shape}. Decode files first."
        )
    return value


def padded(value: Any) -> Any:
    """Objects in a ragged tensor, or in lists that differ in length, padded with -1."""
    if tensorflow_glue.is_ragged(value):
        return value.to_tensor(padding_of(value.dtype))
    is_objects = isinstance(value, np.ndarray) and value.dtype == object
    if not (isinstance(value, list) or is_objects):
        return value
    rows = [np.asarray(padded(row)) for row in value]
    filled = [row for row in rows if row.size]
    if not filled:
        return np.zeros((len(rows), 0) if rows else (0,), "int32")
    if len({row.shape[1:][-1:] for row in filled}) > 1:
        shapes = sorted({row.shape for row in filled})
        raise ValueError(f"Boxes or keypoints differ in their last axis: {shapes}")
    shape = np.max([row.shape for row in filled], axis=0).astype(int)
    dtype = np.result_type(*filled)
    if len({row.shape for row in rows}) > 1 and dtype.kind == "u":
        dtype = np.dtype("int64")
    result = np.full((len(rows), *shape), padding_of(dtype) or 0, dtype)
    for place, row in enumerate(rows):
        if row.size:
            result[place, ...][tuple(map(slice, row.shape))] = row
    return result


def padding_of(dtype: Any) -> int | None:
    """-1 where the dtype holds it, and else its default."""
    name = ranges.dtype_name(dtype)
    return -1 if name.startswith(("int", "float", "bfloat")) else None


def objects(name: str, value: Any, batch: Shape, columns: int | None = None) -> Any:
    """Boxes or keypoints as one array. Where there are none, it gets `columns`."""
    value = dense(name, padded(value))
    shape = tuple(value.shape)
    if columns is None:
        return value
    if shape in ((0,), (*batch, 0), (*batch, 0, 0)) and None not in batch:
        return np.zeros((*batch, 0, columns), "float32")
    return value


def mask_values(masks: Tensor, fill: float) -> Tensor:
    """In a dtype that every op takes, if they can hold the fill."""
    dtype = dtype_of(masks)
    if keras.backend.is_float_dtype(dtype):
        return masks
    low, high = (
        (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    if not low <= fill <= high or fill % 1:
        raise checks.invalid("mask_fill", f"a value that {dtype} masks hold", fill)
    signed = "int32" if high < 2**31 else "int64"
    return ops.cast(masks, "uint8" if low == 0 and high < 256 else signed)


def blendable(values: Tensor) -> Tensor:
    """Kernels blend uint8 and floats, so other integers become floats."""
    dtype = dtype_of(values)
    is_fit = dtype == "uint8" or keras.backend.is_float_dtype(dtype)
    return values if is_fit else ops.cast(values, "float32")


def in_dtype(values: Tensor, dtype: str) -> Tensor:
    """Floats are rounded and clipped to an integer dtype."""
    if keras.backend.is_float_dtype(values.dtype) and "float" not in dtype:
        values = ops.round(values)
        if dtype in ranges.RANGES_OF_16_BITS:
            values = ops.clip(values, *ranges.RANGES_OF_16_BITS[dtype])
    is_narrowed = dtype.endswith("64") and not tensorflow_glue.is_backend()
    return ops.cast(values, dtype[:-2] + "32" if is_narrowed else dtype)


def check_boxes(given: Any, batch: Shape, per_frame: bool = False) -> Any:
    boxes = objects("Boxes", given, batch, 4)
    if tensorflow_glue.is_ragged(given) and boxes.shape[-1] is None:
        boxes = tf.reshape(boxes, [*ops.shape(boxes)[:-1], 4])
    shape = tuple(boxes.shape)
    frames = (None,) if per_frame and len(shape) == len(batch) + 3 else ()
    if not checks.shapes_agree(shape, (*batch, *frames, None, 4)):
        raise ValueError(
            f"Boxes must have the shape {(*batch, 'boxes', 4)}. Received: shape={shape}"
        )
    return boxes


def check_box_labels(given: Any, boxes: Any) -> Any:
    labels, shape = objects("The labels of boxes", given, ()), tuple(boxes.shape[:-1])
    if 0 in tuple(labels.shape) and 0 in shape and None not in shape:
        labels = np.zeros(shape, dtype_of(labels))
    is_unsigned = padding_of(labels.dtype) is None
    if is_unsigned or not checks.shapes_agree(tuple(labels.shape), shape):
        raise ValueError(
            f"The labels of boxes must be class ids of shape {shape}, in a dtype that "
            f"can hold -1. Received: shape={tuple(labels.shape)}, dtype="
            f"{dtype_of(labels)}"
        )
    return labels


def _in_one_axis(values: Tensor, *last: int) -> Tensor:
    """`(count, objects, *last)`, from values with further axes for frames or people."""
    shape = ops.shape(values)
    if len(shape) == 2 + len(last):
        return values
    return ops.reshape(
        values, (shape[0], math.prod(shape[1 : -len(last) or None]), *last)
    )


def read_boxes(
    given: Tensor, labels: Tensor | None, form: str, size: Any, check: bool
) -> Boxes:
    numbers = _in_one_axis(ops.cast(given, "float32"), 4)
    real = ops.any(ops.not_equal(numbers, -1), axis=-1)
    if labels is not None:
        real &= _in_one_axis(labels) >= 0
    # LiteRT cannot add an axis by indexing where several sides are unknown.
    numbers = ops.where(ops.expand_dims(real, -1), numbers, 0.0)
    corners = _convert(numbers, form, "xyxy", size)
    if check:
        advice = f"Check `bounding_box_format`, which is {form!r}."
        tensorflow_glue.require(
            ops.all(corners[..., 2:] >= corners[..., :2]),
            f"A box ends before it starts, or is NaN. {advice}",
        )
        if form.startswith("rel"):
            fits, kind = ops.all(numbers < 4), "pixels"
        else:
            is_tiny = ops.minimum(*size) < 8
            fits = ops.any(numbers > 1) | ops.all(numbers <= 0) | is_tiny
            kind = "shares of the image"
        tensorflow_glue.require(fits, f"The boxes seem to be in {kind}. {advice}")
    return Boxes(corners, real)


def write_boxes(boxes: Boxes, given: Tensor, form: str, size: Any) -> Tensor:
    numbers = _convert(boxes.corners, "xyxy", form, size)
    numbers = ops.where(ops.expand_dims(boxes.real, -1), numbers, -1.0)
    return ops.reshape(numbers, ops.shape(given))


def write_box_labels(boxes: Boxes, given: Tensor) -> Tensor:
    return ops.where(ops.reshape(boxes.real, ops.shape(given)), given, -1)


def _convert(numbers: Tensor, source: str, target: str, size: Any) -> Tensor:
    if source == target:
        return numbers
    height, width = (ops.cast(side, "float32") for side in size)
    return keras.utils.bounding_boxes.convert_format(
        numbers, source, target, height=height, width=width
    )


def check_pairs(value: Any) -> tuple[tuple[int, int], ...]:
    rule = "pairs of the indices of a left and a right point, each index once"
    try:
        pairs = tuple(
            (checks.integer("index", left, 0), checks.integer("index", right, 0))
            for left, right in value
        )
    except (TypeError, ValueError):
        raise checks.invalid("keypoint_pairs", rule, value) from None
    if len({index for pair in pairs for index in pair}) != 2 * len(pairs):
        raise checks.invalid("keypoint_pairs", rule, value)
    return pairs


def check_points(given: Any, batch: Shape, pairs: Any) -> Any:
    points = objects("Keypoints", given, batch, 2)
    shape = tuple(points.shape)
    fits = len(shape) >= len(batch) + 2 and checks.shapes_agree(
        shape[: len(batch)], batch
    )
    if not fits or shape[-1] not in (2, 3):
        raise ValueError(
            f"Keypoints must have the shape {(*batch, 'points', 2)}, as x and y, or a "
            f"last axis of 3 with their visibility. Received: shape={shape}"
        )
    if pairs and shape[-2] and np.max(pairs) >= shape[-2]:
        rule = f"indices below the {shape[-2]} points"
        raise checks.invalid("keypoint_pairs", rule, pairs)
    return points


def read_points(given: Tensor, size: Any, check: bool) -> Points:
    places = _in_one_axis(ops.cast(given[..., :2], "float32"), 2)
    if check:
        are_shares = ops.all(places <= 1) & ops.any((places > 0) & (places < 1))
        # A few points may lie in the first pixel.
        is_plain = are_shares & (ops.sum(ops.cast(places > 0, "int32")) > 4)
        tensorflow_glue.require(
            ~is_plain | (ops.minimum(*size) < 8),
            "The keypoints seem to be shares of the image. Multiply x by its width and "
            "y by its height.",
        )
    inside = ops.ones(ops.shape(places)[:2], "bool")
    return Points(places, inside, ops.zeros(ops.shape(places)[:1], "bool"))


def write_points(points: Points, given: Tensor, pairs: Any) -> Tensor:
    """Padding, and COCO's `(0, 0, 0)` for a point that is not marked, stay."""
    given, shape = ops.cast(given, "float32"), ops.shape(given)
    places = ops.reshape(points.places, (*shape[:-1], 2))
    inside = ops.reshape(points.inside, (*shape[:-1], 1))
    is_absent = ops.all(ops.equal(given[..., :2], -1), axis=-1, keepdims=True)
    if shape[-1] == 2:
        result = ops.where(inside & ~is_absent, places, -1.0)
    else:
        is_absent |= ops.all(ops.equal(given, 0), axis=-1, keepdims=True)
        places = ops.where(is_absent, given[..., :2], places)
        visibility = ops.where(inside & ~is_absent, given[..., 2:], 0.0)
        result = ops.concatenate([places, visibility], -1)
    if not pairs:
        return result
    indices = ops.arange(shape[-2], dtype="int32")
    left, right = np.array(pairs, "int32").T
    owners, partners = np.concatenate([left, right]), np.concatenate([right, left])
    matches = ops.cast(ops.equal(indices[:, None], owners), "int32")
    order = indices + ops.sum(matches * (partners - owners), axis=1)
    mirrored = ops.reshape(points.mirrored, (-1, *[1] * (len(shape) - 1)))
    return ops.where(mirrored, ops.take(result, order, axis=len(shape) - 2), result)
