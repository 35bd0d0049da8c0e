"""The grid of pictures behind `layer.preview`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from keras import tree

from keras_hidden._core import lazy
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import (
    _batching,
    _drawing,
    _inputs,
    _reading,
    _roles,
    _targets,
)
from keras_hidden.augment._engine._files._image_files import ImageFiles
from keras_hidden.augment._engine._halves import Halves
from keras_hidden.augment._engine._roles import IMAGES, LABELS, Fields, having
from keras_hidden.augment._engine._traits import Trait
from keras_hidden.augment.kernels import _images

if TYPE_CHECKING:
    from keras_hidden.augment._engine._base import Augmentation

_CELL_INCHES = 1.6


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
    batches = _first_batches(layer, data, count)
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
            _drawing.draw(
                ax, example, layer, class_names, stretch=rescaled and index > 0
            )
    return figure


def _augmented(
    layer: Augmentation, batches: list[Fields], seeds: Iterator[Tensor], epoch: int
) -> list[Fields]:
    now = tf.constant(epoch, tf.int64)
    if not layer._find(Trait.MIXES_EXAMPLES):
        return [_inputs.augment(layer, batch, next(seeds), now) for batch in batches]
    halves = Halves(layer, [], [layer])
    if len({batch[IMAGES].shape[1:] for batch in batches}) > 1:
        halves = Halves.of(layer, (None,) * _roles.PICTURES[layer._roles.kind])
    parts = [halves.run_head(batch, next(seeds), now) for batch in batches]
    fields = {}
    for key in parts[0]:
        rows = [row for part in parts for row in np.asarray(part[key])]
        is_objects = _roles.role_of(key) in _roles.OBJECTS
        fields[key] = _targets.padded(rows) if is_objects else np.array(rows)
    if having(fields, LABELS, "value") or not layer._find(Trait.MIXES_LABELS):
        return [halves.run_tail(fields, next(seeds), now)]
    fields[LABELS] = np.zeros((len(fields[IMAGES]), layer.num_classes or 1), "float32")
    return [{**halves.run_tail(fields, next(seeds), now), LABELS: None}]


def _first_batches(layer: Augmentation, data: Any, count: int) -> list[Fields]:
    """Batches of NumPy arrays, with `count` examples in all."""
    result, roles, first = [], layer._roles, layer.data_format == "channels_first"
    for fields in _reading.unaugmented(data, roles, count, first):
        if not roles.is_given:
            _images.check_shape(fields[IMAGES].shape, channels_first=first)
        is_single = len(fields[IMAGES].shape) == roles.rank
        fields = having(fields, *set(_roles.ROLES) - {"keep", _roles.WEIGHTS})
        batch = () if is_single else tuple(fields[IMAGES].shape[:1])
        fields = _batching.padded_objects(fields, batch)
        result.append(_taken(fields, None if is_single else slice(count)))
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
