"""The grid of pictures behind `layer.preview`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core import lazy
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import _element, _inputs, _targets, _unaugmented
from keras_hidden.augment._engine._element import BOXES, IMAGES, LABELS, MASKS
from keras_hidden.augment._engine._files._image_files import ImageFiles
from keras_hidden.augment._engine._halves import Halves
from keras_hidden.augment._engine._inputs import Fields
from keras_hidden.augment._engine._traits import Trait
from keras_hidden.augment.kernels import _images

if TYPE_CHECKING:
    from keras_hidden.augment._engine._base import Augmentation

_CELL_INCHES = 1.6
_BOX_LABEL_STYLE = {"color": "white", "size": 7, "va": "top", "clip_on": True}


def preview(
    layer: Augmentation,
    data: Any,
    count: int,
    draws: int,
    class_names: Sequence[str] | None,
    epoch: int,
) -> Any:
    pyplot = lazy.require("matplotlib.pyplot", "plots", "`preview`")
    if isinstance(data, ImageFiles) and class_names is None:
        class_names = data.class_names
    batches = _first_batches(data, count, layer.data_format == "channels_first")
    seeds = (tf.constant([layer._key, -1 - n], tf.int64) for n in itertools.count())
    rows = [_examples(batches)]
    rows += (_examples(_augmented(layer, batches, seeds, epoch)) for _ in range(draws))
    size = (_CELL_INCHES * len(rows[0]), _CELL_INCHES * len(rows))
    figure, grid = pyplot.subplots(
        len(rows), len(rows[0]), figsize=size, squeeze=False, layout="constrained"
    )
    rescaled = bool(layer._find(Trait.LEAVES_RANGE))
    for index, (row, cells) in enumerate(zip(rows, grid, strict=True)):
        cells[0].set_ylabel("Augmented" if index else "Original")
        for example, ax in zip(row, cells, strict=True):
            _draw(ax, example, layer, class_names, stretch=rescaled and index > 0)
    return figure


def _augmented(
    layer: Augmentation, batches: list[Fields], seeds: Iterator[Tensor], epoch: int
) -> list[Fields]:
    now = tf.constant(epoch, tf.int64)
    if not layer._find(Trait.MIXES_EXAMPLES):
        return [_inputs.augment(layer, batch, next(seeds), now) for batch in batches]
    halves = Halves(layer, [], [layer])
    if len({batch[IMAGES].shape[1:] for batch in batches}) > 1:
        halves = Halves.of(layer, (None, None))
    parts = [halves.run_head(batch, next(seeds), now) for batch in batches]
    fields = tree.map_structure(lambda *rows: np.concatenate(rows), *parts)
    if LABELS in fields or not layer._find(Trait.MIXES_LABELS):
        return [halves.run_tail(fields, next(seeds), now)]
    fields[LABELS] = np.zeros((len(fields[IMAGES]), layer.num_classes or 1), "float32")
    return [{**halves.run_tail(fields, next(seeds), now), LABELS: None}]


def _first_batches(data: Any, count: int, channels_first: bool) -> list[Fields]:
    """Batches of NumPy arrays, with `count` images in all."""
    result = []
    for element in _unaugmented.dataset(data, count, channels_first):
        fields = _element.split(element)
        _images.check_shape(fields[IMAGES].shape, channels_first=channels_first)
        names = [n for n in (IMAGES, LABELS, MASKS, BOXES) if fields.get(n) is not None]
        rows = None if len(fields[IMAGES].shape) == 3 else slice(count)
        result.append(_taken({name: fields[name] for name in names}, rows))
        count -= len(result[-1][IMAGES])
        if count <= 0:
            break
    if not result:
        raise ValueError("`data` is empty: there is no image to show.")
    return result


def _taken(fields: Fields, rows: Any) -> Fields:
    return tree.map_structure(lambda v: v if v is None else np.asarray(v)[rows], fields)


def _examples(batches: list[Fields]) -> list[Fields]:
    return [_taken(one, row) for one in batches for row in range(len(one[IMAGES]))]


def _draw(
    ax: Any,
    example: Fields,
    layer: Augmentation,
    names: Sequence[str] | None,
    stretch: bool,
) -> None:
    def channels_last(array: np.ndarray) -> np.ndarray:
        is_first = array.ndim == 3 and layer.data_format == "channels_first"
        return np.moveaxis(array, 0, -1) if is_first else np.atleast_3d(array)

    image = channels_last(example[IMAGES]).astype("float32")
    height, width, channels = image.shape
    black, white = (image.min(), image.max() + 1e-9) if stretch else layer.value_range
    image = np.clip((image - black) / (white - black), 0, 1)
    place = {"extent": (0, width, height, 0), "interpolation": "nearest"}
    ax.imshow(image[..., [0, 1, 2] if channels >= 3 else [0, 0, 0]], **place)
    ax.set(xticks=[], yticks=[], xlim=(0, width), ylim=(height, 0))
    if example.get(MASKS) is not None:
        mask = channels_last(example[MASKS])
        is_one_hot = mask.shape[-1] > 1
        ids = mask.argmax(-1) if is_one_hot else mask[..., 0].round().astype(int)
        shown = np.ma.masked_array(ids % 10, ids == 0)
        ax.imshow(shown, cmap="tab10", vmin=-0.5, vmax=9.5, alpha=0.5, **place)
    if example.get(BOXES) is not None:
        _draw_boxes(
            ax, example[BOXES], layer.bounding_box_format, (height, width), names
        )
    if isinstance(example.get(LABELS), np.ndarray | np.generic | bytes):
        ax.set_title(_describe(np.asarray(example[LABELS]), names), fontsize="small")


def _draw_boxes(
    ax: Any, given: Any, form: str | None, size: Shape, names: Sequence[str] | None
) -> None:
    if form is None:
        raise ValueError("To draw boxes, give the layer a `bounding_box_format`.")
    given = tree.map_structure(
        lambda value: keras.ops.convert_to_tensor(value[None]),
        _targets.check_boxes(given, ()),
    )
    boxes = _targets.read_boxes(given, form, size, check=True)
    for index in np.flatnonzero(boxes.real[0]):
        left, top, right, bottom = np.asarray(boxes.corners)[0, index]
        label = np.asarray(given["labels"])[0, index] if "labels" in given else None
        colour = f"C{int(label or 0) % 10}"
        xs, ys = [left, right, right, left, left], [top, top, bottom, bottom, top]
        ax.plot(xs, ys, color=colour, linewidth=1.5)
        if label is not None:
            frame = {"facecolor": colour, "edgecolor": "none", "pad": 1}
            text = _describe(np.asarray(label), names)
            ax.text(left, top, text, bbox=frame, **_BOX_LABEL_STYLE)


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
