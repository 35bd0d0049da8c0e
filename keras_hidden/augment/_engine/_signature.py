"""Checks one element against an augmentation, by its shapes and dtypes alone."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import keras

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.data import ranges
from keras_hidden._core.data.labels import are_ids, mixed_shape
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Shape
from keras_hidden.augment._engine import _element, _mistakes, _roles, _targets
from keras_hidden.augment._engine._element import shape_of
from keras_hidden.augment._engine._grid import Features, Grid
from keras_hidden.augment._engine._image_batch import ratio_of, scaled_side
from keras_hidden.augment._engine._roles import (
    BOX_LABELS,
    BOXES,
    IMAGES,
    KEYPOINTS,
    LABELS,
    PICTURES,
    WEIGHTS,
    Fields,
    having,
    role_of,
)
from keras_hidden.augment._engine._traits import Trait
from keras_hidden.augment.kernels import _images

if TYPE_CHECKING:
    from keras_hidden.augment._engine._base import Augmentation

_AXIS_NAMES = {
    "image": "height, width",
    "video": "frames, height, width",
    "volume": "depth, height, width",
    "series": "time",
}


def is_single(layer: Augmentation, fields: Fields) -> bool:
    """Whether this is one example, not a batch."""
    if layer._roles.is_given:
        return len(shape_of(fields[IMAGES])) == layer._roles.rank
    first = layer.data_format == "channels_first"
    return _element.is_single(fields, layer._takes_any_rank(), first)


def _float_dtype(value: Any) -> str:
    return "float64" if _targets.dtype_of(value) == "float64" else "float32"


class Signature:
    """What goes into a layer, and what will come out. Nothing is computed yet.

    Attributes:
        used: The fields that the layer reads. All others pass through.
        specs: What comes out for each that changes, as symbolic tensors.
        pictures, planes: The layout of the used fields that have pixels.
        mixed: The fields that are mixed, with the classes of those that are labels.
        is_single: Whether it is one example.
        is_image: Whether they are pictures, not other features.
    """

    def __init__(
        self,
        layer: Augmentation,
        fields: Fields,
        in_model: bool,
        may_train: bool = True,
    ) -> None:
        self.layer, self.in_model = layer, in_model
        self._first = layer.data_format == "channels_first"
        self.used: Fields = {}
        self.specs: Fields = {}
        self.pictures: dict[str, Grid | Features] = {}
        self.planes: dict[str, Grid] = {}
        self.mixed: dict[str, int | None] = {}
        for member in layer._walk():
            member._check_roles(layer._roles)
        if layer._roles.is_given:
            self._take_named_pictures(fields)
        else:
            self._take_images(fields)
        if isinstance(self.pictures[IMAGES], Grid):
            self._take_targets(fields)
        elif having(fields, *_roles.PLANES, BOXES):
            self._refuse(Trait.REFUSES_TARGETS, "masks and boxes")
        if _roles.KEYS in fields:
            self.used[_roles.KEYS] = fields[_roles.KEYS]
        if not may_train and not having(fields, LABELS, "value"):
            return  # There is nothing to mix, and no label to turn one-hot.
        if (mixer := layer._find(Trait.MIXES_EXAMPLES)) and self.is_single:
            raise ValueError(
                f"{mixer} mixes the examples of a batch, so batch first, or give "
                "`stream` a `batch_size`. Received one example of shape "
                f"{tuple(fields[IMAGES].shape)}, or labels for another number of "
                "examples."
            )
        if mixer := layer._find(Trait.MIXES_LABELS):
            self._take_mixed(fields, mixer)

    def _use(self, key: str, value: Any, shape: Any = None, dtype: str = "") -> None:
        self.used[key] = value
        shape = tuple(value.shape) if shape is None else shape
        self.specs[key] = keras.KerasTensor(shape, dtype or _targets.dtype_of(value))

    def _take_images(self, fields: Fields) -> None:
        """Without roles, the shapes must tell what they are."""
        images, any_rank = fields[IMAGES], self.layer._takes_any_rank()
        if not any_rank or _element.has_unknown_rank(images):
            if self.in_model and len(images.shape) != 4:
                raise ValueError(
                    "Inside a model, images must have rank 4: a batch axis, height, "
                    f"width and channels. Received: shape={tuple(images.shape)}. Grey "
                    "images need a channel axis, and other data needs `roles`."
                )
            _images.check_shape(images.shape, channels_first=self._first)
        shape = tuple(images.shape)
        ranges.check_dtype(images.dtype, with_16_bits=len(shape) > 2)
        self.is_single = not self.in_model and is_single(self.layer, fields)
        self._batch = shape[: 1 - self.is_single]
        grid = Grid.of(shape, len(self._batch), False, 2, self._first)
        if grid is None or grid.channels in ((), (None,)):
            self.is_image, self.pictures[IMAGES] = False, Features()
            self._use(IMAGES, images)
            return
        self.is_image = not any_rank or grid.channels[0] <= 4
        self._take_picture(IMAGES, images, grid)
        if not any_rank:
            _element.check_channel_axis(fields, self._first)
            _element.check_not_a_clip(fields)

    def _take_named_pictures(self, fields: Fields) -> None:
        kind = self.layer._roles.kind
        self.is_image = kind != "series"
        self.is_single = not self.in_model and is_single(self.layer, fields)
        self._batch = shape_of(fields[IMAGES])[: 1 - self.is_single]
        for key, value in having(fields, *PICTURES).items():
            role = kind if key == IMAGES else role_of(key)
            if _element.has_unknown_rank(value):
                _images.check_shape(value.shape)
            ranges.check_dtype(value.dtype, with_16_bits=True)
            shape, axes = tuple(value.shape), PICTURES[role]
            grid = Grid.of(shape, len(self._batch), role == "video", axes, self._first)
            if (
                grid is None
                or grid.channels in ((), (None,))
                or 0 in shape[-axes - 1 :]
            ):
                layout = "channels, {}" if self._first else "{}, channels"
                names = layout.format(_AXIS_NAMES[role])
                raise ValueError(
                    f"The role {role!r} has the axes ({names}), after a batch axis in "
                    "a batch or a model. None may be empty, and the number of channels "
                    f"must be known. Received: shape={shape}. One channel also needs "
                    "its axis, and a spectrogram's frequencies are its channels."
                )
            self._take_picture(key, value, grid)
        for key, value in having(fields, LABELS, "value").items():
            self._check_rows(key, value, shape_of(fields[IMAGES]))

    def _check_rows(self, key: str, value: Any, pictures: Shape) -> None:
        """Refuses labels which show that one example was taken for a batch, or not."""
        if not hasattr(value, "shape") or _element.has_unknown_rank(value):
            return
        shape = shape_of(value)
        if self.is_single:
            is_ids = "int" in _targets.dtype_of(value) and len(shape) == 1
            is_wrong = is_ids and shape[0] == pictures[0] and (shape[0] or 0) > 1
        else:
            is_wrong = not checks.shapes_agree(shape[:1], self._batch)
        if is_wrong:
            raise ValueError(
                f"As a {self.layer._roles.kind!r}, the shape {pictures} is "
                f"{'one example' if self.is_single else 'a batch'}, but its {key} has "
                f"the shape {shape}. Check `roles`, and that there is a channel axis. "
                'A label for each pixel or step has the role "mask".'
            )

    def _take_picture(self, key: str, value: Any, grid: Grid) -> None:
        self.layer._check_channels(grid.channels[0])
        if key == IMAGES:
            self._grid = grid
            self._new_size = tuple(self.layer._output_size(grid.size))
        own, first = (*grid.batch, *grid.size), (*self._batch, *self._grid.size)
        if not checks.shapes_agree(own, first):
            raise ValueError(
                f"The pictures of an example must have one size, but the {key} has "
                f"{own} and the first {first}. A copy at another resolution has the "
                'role "map".'
            )
        self.pictures[key] = grid
        dtype = self.layer._output_dtype(_targets.dtype_of(value))
        self._use(key, value, grid.shape(self._new_size), dtype)

    def _refuse(self, trait: Trait, targets: str) -> None:
        if name := self.layer._find(trait):
            raise ValueError(
                f"{name} cannot keep {targets} true to the images. Leave that layer "
                'out, or give a target that must not change the role "keep".'
            )

    def _take_targets(self, fields: Fields) -> None:
        layer, is_given = self.layer, self.layer._roles.is_given
        mover = layer._find(Trait.MOVES | Trait.REFUSES_TARGETS)
        misplaced = not is_given and _element.misplaced_target(fields, self._first)
        if misplaced and mover:
            raise ValueError(
                f"{mover} moves pixels, and received {misplaced}. "
                f"{_element.NAME_ROLES}, or pass a dict with the keys 'images' and "
                "'segmentation_masks' or 'bounding_boxes'."
            )
        if self.is_image and not self.in_model:
            _mistakes.warn_of_other_layout(layer, fields, self._grid)
        if mover:
            _mistakes.warn_of_unmoved_targets(layer, fields, self._grid, mover)
        planes = having(fields, *_roles.PLANES)
        for key, weights in having(fields, WEIGHTS).items() if is_given else ():
            sides = shape_of(weights)[len(self._batch) :]
            if len(sides) >= len(self._grid.size) and set(sides) != {1}:
                planes[key] = weights
        if planes and mover:
            self._refuse(Trait.REFUSES_MASKS, "masks and maps")
            for key, value in planes.items():
                self._take_plane(key, value)
            _mistakes.warn_of_filled_classes(layer, self.planes)
        boxes, reader = fields.get(BOXES), layer._find(Trait.NEEDS_BOXES)
        if reader and BOXES not in fields and BOXES not in layer._roles.leaves:
            raise ValueError(
                f"{reader} works inside boxes, but there are none. Pass a dict with "
                "the keys 'images' and 'bounding_boxes', or name them in `roles`."
            )
        if boxes is not None and (mover or reader):
            self._refuse(Trait.REFUSES_BOXES, "boxes")
            self._take_boxes(fields, str(mover or reader), reader)
        points = having(fields, KEYPOINTS)
        for key, value in points.items() if mover else ():
            self._refuse(Trait.REFUSES_BOXES, "keypoints")
            value = _targets.check_points(value, self._batch, layer.keypoint_pairs)
            self._use(key, value, dtype=_float_dtype(value))
        is_traced = tensorflow_glue.in_graph() or not tensorflow_glue.is_backend()
        has_targets = misplaced or planes or points or boxes is not None
        if has_targets and not mover and is_traced:
            for member in layer._walk():
                member._note_unmoved_targets()

    def _take_plane(self, key: str, value: Any) -> None:
        own, is_given = self._grid, self.layer._roles.is_given
        if is_given and _element.has_unknown_rank(value) and not self._first:
            # As from `tf.io.decode_image`. It gets the rank of its picture.
            rank = len(own.shape(own.size))
            sides = tf.concat([tf.shape(value)[: rank - 1], [-1]], 0)
            value = tf.ensure_shape(tf.reshape(value, sides), [None] * rank)
        value = _targets.dense(f"The {key}" if is_given else "Masks", value)
        shape = tuple(value.shape)
        # A clip may have a mask for each frame, or one for all.
        readings = [
            Grid.of(shape, len(own.batch), has_frames, len(own.size), self._first)
            for has_frames in ((True, False) if own.frames else (False,))
        ]
        grids = [
            grid
            for grid in readings
            if grid is not None
            and checks.shapes_agree(grid.batch, own.batch)
            and (not grid.frames or checks.shapes_agree(grid.frames, own.frames))
            and (is_given or checks.shapes_agree(grid.size, own.size))
            and 0 not in grid.size
        ]
        if not grids:
            flat = dataclasses.replace(own, channels=()).shape(own.size)
            raise ValueError(
                f"Masks must have the shape {flat} of their images, with or without a "
                "channel axis; with `roles`, also at another resolution. Received: "
                f"shape={shape} for the {key}"
            )
        grid = self.planes[key] = grids[0]
        size = self._new_size
        if is_given:
            _mistakes.check_plane_size(key, shape, grid, own)
            size = tuple(map(_side_beside, size, own.size, grid.size))
        self._use(key, value, grid.shape(size))

    def _take_boxes(self, fields: Fields, user: str, reader: str | None) -> None:
        layer, per_frame = self.layer, bool(self._grid.frames)
        if not self.in_model:
            _mistakes.check_box_counts(fields)
        boxes = _targets.check_boxes(fields[BOXES], self._batch, per_frame)
        if reader and len(boxes.shape) > len(self._batch) + 2:
            raise ValueError(
                f"{reader} works inside boxes, so one draw cannot serve frames that "
                "have boxes of their own. Give the clip one set, or leave that out."
            )
        if layer.bounding_box_format is None:
            raise ValueError(
                f"{user} needs `bounding_box_format` to read the boxes: one of "
                f"{', '.join(_targets.BOX_FORMATS)}."
            )
        parts = {BOXES: boxes}
        for key, labels in having(fields, BOX_LABELS).items():
            parts[key] = _targets.check_box_labels(labels, boxes)
        if _roles.SHARES in fields:
            parts[_roles.SHARES] = fields[_roles.SHARES]
        self.used |= parts
        for key, value in parts.items() if layer._find(Trait.MOVES) else ():
            self._use(key, value, dtype=_float_dtype(value) if key == BOXES else "")

    def _take_mixed(self, fields: Fields, mixer: str) -> None:
        labels = having(fields, LABELS)
        if not (labels or having(fields, "value") or self.planes):
            raise ValueError(
                f"{mixer} mixes labels with their examples, but received none. Inside "
                "a model it cannot reach them: use `layer.stream((images, labels))`."
            )
        for key, value in having(fields, *_roles.MIXED).items():
            if key in self.planes:
                continue
            name = {LABELS: "labels", WEIGHTS: "sample_weights"}.get(key, key)
            value = _targets.dense(f"The {name}", value)
            shape, classes = tuple(value.shape), self.layer.num_classes
            if not checks.shapes_agree(shape[:1], self._batch):
                raise ValueError(
                    f"There are {self._batch[0]} examples, but the {name} have the "
                    f"shape {shape}."
                )
            if key in labels:
                # Among several, those that are one-hot have their own classes.
                classes = classes if len(labels) == 1 or are_ids(shape[1:]) else None
                shape = mixed_shape(value, classes, mixer)
            self.mixed[key] = classes
            dtype = _float_dtype(value) if role_of(key) == "value" else "float32"
            self._use(key, value, shape, dtype)


def _side_beside(new: int | None, old: int | None, own: int | None) -> int | None:
    """A plane's side, once that of its picture has gone from `old` to `new`."""
    if own is None or new is None:
        return own
    return scaled_side(new, ratio_of(own, old), own)
