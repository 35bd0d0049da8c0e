"""Reads masks, boxes and labels into the form that augmentations work on, and back."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.data import ranges
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment.kernels._boxes import Boxes
from keras_hidden.augment.kernels._images import Images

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
        raise ValueError(
            f"{name} must not be ragged. Pad them with -1: `ragged.to_tensor(-1)`, or "
            "`padded_batch(..., padding_values=-1)`."
        )
    if isinstance(value, Mapping | tuple):
        raise TypeError(f"{name} must be one array. Received: {type(value).__name__}")
    value = value if hasattr(value, "shape") else np.asarray(value)
    if dtype_of(value) == "string" or getattr(value.shape, "rank", 0) is None:
        raise TypeError(
            f"{name} must be an array of numbers, of known rank. Received: dtype="
            f"{dtype_of(value)}, shape={value.shape}"
        )
    return value


def read_masks(masks: Tensor, fill: float, in_model: bool) -> tuple[Images, Tensor]:
    """Masks with a batch axis and channels last, and their fill."""
    dtype = dtype_of(masks)
    if not keras.backend.is_float_dtype(dtype):
        if dtype == "bool":
            low, high = 0, 1
        else:
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if not low <= fill <= high or fill % 1:
            raise checks.invalid("mask_fill", f"a value that {dtype} masks hold", fill)
        # Not every op takes every integer type.
        signed = "int32" if high < 2**31 else "int64"
        dtype = "uint8" if low == 0 and high < 256 else signed
    pixels = ops.cast(masks, dtype)
    fills = ops.cast(np.full((1, pixels.shape[-1]), fill), dtype)
    return Images(pixels, ranges.UINT8_RANGE, in_model), fills


def check_boxes(given: Any, batch_shape: Shape) -> dict[str, Any]:
    """The entries of Keras's dict that a move changes."""
    if not isinstance(given, Mapping) or given.get("boxes") is None:
        found = list(given) if isinstance(given, Mapping) else type(given).__name__
        raise ValueError(
            "'bounding_boxes' must be a dict with 'boxes' and, if there are any, "
            f"'labels'. Received: {found}"
        )
    boxes = dense("Boxes", given["boxes"])
    if tuple(boxes.shape) == (0,) and None not in batch_shape:
        boxes = np.zeros((*batch_shape, 0, 4), "float32")
    shape = tuple(boxes.shape)
    if not checks.shapes_agree(shape, (*batch_shape, None, 4)):
        raise ValueError(
            f"Boxes must have the shape {(*batch_shape, 'boxes', 4)}, padded with -1. "
            f"Received: shape={shape}"
        )
    if given.get("labels") is None:
        return {"boxes": boxes}
    labels = dense("The labels of boxes", given["labels"])
    is_unsigned = dtype_of(labels)[0] in "ub"
    if is_unsigned or not checks.shapes_agree(tuple(labels.shape), shape[:-1]):
        raise ValueError(
            f"The labels of boxes must be class ids of shape {shape[:-1]}, in a dtype "
            f"that can hold -1. Received: shape={tuple(labels.shape)}, dtype="
            f"{dtype_of(labels)}"
        )
    return {"boxes": boxes, "labels": labels}


def read_boxes(given: dict[str, Tensor], form: str, size: Any, check: bool) -> Boxes:
    numbers = ops.cast(given["boxes"], "float32")
    real = ops.any(ops.not_equal(numbers, -1), axis=-1)
    if "labels" in given:
        real &= given["labels"] >= 0
    numbers = ops.where(real[..., None], numbers, 0.0)
    corners = _convert(numbers, form, "xyxy", size)
    if check:
        advice = f"Check `bounding_box_format`, which is {form!r}."
        tensorflow_glue.require(
            ops.all(corners[..., 2:] >= corners[..., :2]),
            f"A box ends before it starts, or is not a number. {advice}",
        )
        if form.startswith("rel"):
            fits, kind = ops.all(numbers < 4), "pixels"
        else:
            is_tiny = ops.minimum(*size) < 8
            fits = ops.any(numbers > 1) | ops.all(numbers <= 0) | is_tiny
            kind = "shares of the image"
        tensorflow_glue.require(fits, f"The boxes seem to be in {kind}. {advice}")
    return Boxes(corners, real)


def write_boxes(
    boxes: Boxes, given: dict[str, Tensor], form: str, size: Any
) -> dict[str, Tensor]:
    numbers = _convert(boxes.corners, "xyxy", form, size)
    result = {"boxes": ops.where(boxes.real[..., None], numbers, -1.0)}
    if "labels" in given:
        result["labels"] = ops.where(boxes.real, given["labels"], -1)
    return result


def _convert(numbers: Tensor, source: str, target: str, size: Any) -> Tensor:
    height, width = (ops.cast(side, "float32") for side in size)
    return keras.utils.bounding_boxes.convert_format(
        numbers, source, target, height=height, width=width
    )
