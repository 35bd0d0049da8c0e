"""Draws one example with its targets, for a preview."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from keras import ops

from keras_hidden._core.data import ranges
from keras_hidden._core.typing import Shape
from keras_hidden.augment._engine import _roles, _targets
from keras_hidden.augment._engine._grid import Grid
from keras_hidden.augment._engine._roles import BOXES, IMAGES, LABELS, Fields, having

if TYPE_CHECKING:
    from keras_hidden.augment._engine._base import Augmentation

_BOX_LABEL_STYLE = {"color": "white", "size": 7, "va": "top", "clip_on": True}
Names = Sequence[str] | None


def draw(
    ax: Any, example: Fields, layer: Augmentation, names: Names, stretch: bool
) -> None:
    """Shows the middle frame of a clip, and the middle slice of a volume."""
    ax.set(xticks=[], yticks=[])
    image = _middle(example[IMAGES], layer)
    if layer._roles.kind == "series":
        _draw_series(ax, image, example, layer)
    else:
        black, white = layer._given_range or ranges.UINT8_RANGE
        is_scan = image.dtype.name in ranges.RANGES_OF_16_BITS or layer._roles.rank > 3
        if stretch or (is_scan and image.dtype != "uint8" and not layer._given_range):
            black, white = float(image.min()), float(image.max()) + 1e-9
        image = np.clip((image.astype("float32") - black) / (white - black), 0, 1)
        _draw_image(ax, image, example, layer, names)
    for label in list(having(example, LABELS, "value").values())[:1]:
        if isinstance(label, np.ndarray | np.generic | bytes):
            is_value = example.get(LABELS) is None
            text = _values(label) if is_value else _describe(np.asarray(label), names)
            ax.set_title(text, fontsize="small")


def _middle(array: np.ndarray, layer: Augmentation) -> np.ndarray:
    """With channels last, and without frames or depth."""
    kind, first = layer._roles.kind, layer.data_format == "channels_first"
    axes = _roles.PICTURES[kind]
    grid = Grid.of(array.shape, 0, kind == "video", axes, first)
    grid = grid or Grid.of(array.shape, 0, False, axes, first)
    if grid is None:
        raise ValueError(f"A {kind} or its mask cannot have the shape {array.shape}.")
    if not grid.channels:
        array = array[..., None]
    elif first:
        array = np.moveaxis(array, 0, -1)
    return array[len(array) // 2] if array.ndim == 4 else array


def _ids(mask: np.ndarray) -> np.ndarray:
    is_one_hot = mask.shape[-1] > 1
    ids = mask.argmax(-1) if is_one_hot else mask[..., 0].round().astype(int)
    return np.ma.masked_array(ids % 10, ids == 0)


def _draw_series(
    ax: Any, series: np.ndarray, example: Fields, layer: Augmentation
) -> None:
    """A few features as lines, and many, as in a spectrogram, as an image."""
    if series.shape[1] > 8:
        ax.imshow(series.T.astype("float32"), aspect="auto", origin="lower")
    else:
        ax.plot(series.astype("float32"), linewidth=0.8)
    for mask in having(example, "mask").values():
        place = {"extent": (*ax.get_xlim(), *ax.get_ylim()), "aspect": "auto"}
        ids = _ids(_middle(mask, layer))[None]
        ax.imshow(ids, cmap="tab10", vmin=-0.5, vmax=9.5, alpha=0.3, **place)


def _draw_image(
    ax: Any, image: np.ndarray, example: Fields, layer: Augmentation, names: Names
) -> None:
    height, width, channels = image.shape
    place = {"extent": (0, width, height, 0), "interpolation": "nearest"}
    ax.imshow(image[..., [0, 1, 2] if channels >= 3 else [0, 0, 0]], **place)
    for values in having(example, "map").values():
        values = _middle(values, layer).astype("float32").max(-1)
        ax.imshow(values, cmap="magma", alpha=0.4, **place)
    for mask in having(example, "mask").values():
        ids = _ids(_middle(mask, layer))
        ax.imshow(ids, cmap="tab10", vmin=-0.5, vmax=9.5, alpha=0.5, **place)
    if example.get(BOXES) is not None:
        _draw_boxes(ax, example, layer.bounding_box_format, (height, width), names)
    for points in having(example, _roles.KEYPOINTS).values():
        is_per_frame = layer._roles.kind == "video" and points.ndim > 2
        points = points[len(points) // 2] if is_per_frame else points
        index = np.broadcast_to(np.arange(points.shape[-2]), points.shape[:-1])
        is_shown = (points[..., :2] >= 0).all(-1) & (points[..., 2:] > 0).all(-1)
        colours = [f"C{one % 10}" for one in index[is_shown]]
        ax.scatter(*points[is_shown][:, :2].T, 14, colours, edgecolors="white")
    ax.set(xlim=(0, width), ylim=(height, 0))


def _draw_boxes(
    ax: Any, example: Fields, form: str | None, size: Shape, names: Names
) -> None:
    if form is None:
        raise ValueError("To draw boxes, give the layer a `bounding_box_format`.")
    given = _targets.check_boxes(example[BOXES], (), per_frame=True)
    labels = example.get(_roles.BOX_LABELS)
    labels = None if labels is None else _targets.check_box_labels(labels, given)
    if given.ndim == 3:
        middle = len(given) // 2
        given, labels = given[middle], None if labels is None else labels[middle]
    parts = (one if one is None else ops.array(one[None]) for one in (given, labels))
    boxes = _targets.read_boxes(next(parts), next(parts), form, size, check=True)
    for index in np.flatnonzero(boxes.real[0]):
        left, top, right, bottom = np.asarray(boxes.corners)[0, index]
        label = None if labels is None else labels[index]
        colour = f"C{int(label or 0) % 10}"
        xs, ys = [left, right, right, left, left], [top, top, bottom, bottom, top]
        ax.plot(xs, ys, color=colour, linewidth=1.5)
        if label is not None:
            frame = {"facecolor": colour, "edgecolor": "none", "pad": 1}
            text = _describe(np.asarray(label), names)
            ax.text(left, top, text, bbox=frame, **_BOX_LABEL_STYLE)


def _values(values: Any) -> str:
    return ", ".join(f"{value:.3g}" for value in np.ravel(values)[:3].tolist())


def _describe(label: np.ndarray, names: Sequence[str] | None) -> str:
    def name(index: int) -> str:
        if names is not None and not 0 <= index < len(names):
            raise ValueError(f"`class_names` has no name for the class {index}.")
        return str(index) if names is None else str(names[index])

    if label.dtype.kind not in "biuf":
        return str(label.astype(str))
    if label.size == 1:
        value = float(label.item())
        return f"{value:.2f}" if value % 1 else name(int(value))
    if label.ndim > 1:
        return ""
    weights = label.astype("float64")
    largest = np.argsort(-weights, kind="stable")[:3]
    return ", ".join(
        f"{name(i)} {weights[i]:.2f}" if weights[i] < 0.995 else name(i)
        for i in largest
        if weights[i] >= 0.005
    )
