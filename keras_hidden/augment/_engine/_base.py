"""The base class of the augmentations: its options, its ways in and its hooks."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import tree

from keras_hidden._core import checks, compat, devices, tensorflow_glue
from keras_hidden._core.data import ranges
from keras_hidden._core.lazy import tf
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import (
    _in_model,
    _inputs,
    _mistakes,
    _preview,
    _stream,
)
from keras_hidden.augment._engine._batch import Batch
from keras_hidden.augment._engine._image_batch import ImageBatch
from keras_hidden.augment._engine._moves import Move, Warp
from keras_hidden.augment._engine._options import LayerWithOptions
from keras_hidden.augment._engine._roles import IMAGES, PICTURES, Roles
from keras_hidden.augment._engine._sampler import Sampler
from keras_hidden.augment._engine._traits import Trait


class Augmentation(LayerWithOptions):
    """The base of every augmentation: for a model, a direct call, `map` and `stream`.

    A subclass defines `draw`, and then `apply` to change pixels or `warp` to move them.
    It is saved with the arguments that its `__init__` was given.

    Args:
        probability: The chance that an example is augmented at all, or a function
            that gives it for each epoch of a stream.
        seed: Makes the draws repeatable.
        roles: What each part of an example is, in the structure of one, such as
            `("image", "mask")`. With it, nothing is guessed from shapes.
        value_range: The values of black and white in float or 16-bit images. It
            defaults to that of the enclosing `Compose` or `OneOf`, else to `(0, 255)`
            or all of the 16 bits.
        data_format: `"channels_last"` or `"channels_first"`. It defaults to
            Keras's setting.
        bounding_box_format: Required for boxes: `"xyxy"`, `"yxyx"`, `"xywh"`,
            `"center_xywh"`, `"center_yxhw"`, `"rel_xyxy"`, `"rel_yxyx"`, `"rel_xywh"`
            or `"rel_center_xywh"`.
        min_box_visibility: A box that keeps less than this share of its area inside
            the image becomes padding.
        mask_fill: What a mask gets where a warp uncovers it; 0 by default.
        keypoint_pairs: The indices of the left and right points that change places
            when an image is mirrored.
        member_seeds: For a group, the seeds given to its members. Any seed in a
            group makes all of it repeatable.

    Example:
        >>> class Brighten(kh.augment.Augmentation):
        ...     def draw(self, random):
        ...         return random.uniform(10, 10.4)
        ...
        ...     def apply(self, images, amount):
        ...         return images.floats + amount
        >>> np.array(Brighten()(np.array([[[5], [250]]], "uint8"))).tolist()
        [[[15], [255]]]
    """

    _TRAITS = Trait.NONE
    # Whether it calls a function, a layer or a model, which may be on any device.
    _CALLS_OTHERS = False
    # The kinds of picture that it can augment.
    _SERVES: tuple[str, ...] = ("image", "video")
    num_classes: int | None = None
    # How a matrix from `warp` is sampled.
    interpolation = "bilinear"
    fill_value: Any = None
    border = "fill"

    def draw(self, random: Sampler) -> Any:
        """Gives the parameters: a tensor with a row per example, or a tuple of such.

        One draw serves all pictures, frames and targets of an example.

        Args:
            random: Has `uniform(low, high)`, `normal(mean, stddev)`,
                `integers(low, high)` and `chance(probability)`. Each gives the shape
                `(count, 1, 1, 1)`, or `(count, *shape)` with `shape=`. Its `size` is
                the height and width.
        """
        return None

    def apply(self, images: ImageBatch, parameters: Any) -> Any:
        """Gives new pixels for a batch of images, and leaves each in its place.

        They are rounded and clipped to an integer dtype, and used where `probability`
        has chosen the example.

        Args:
            images: Has `pixels`, `(count, height, width, channels)`, the same as
                `floats`, and their `value_range`.
            parameters: From `draw`, with a row for each of these images.
        """
        return images

    def warp(self, parameters: Any, size: Shape) -> Any:
        """Gives the matrix that leads from a place in the output to its source.

        That is `[a, b, c, d, e, f]` for `(a x + b y + c, d x + e y + f)` in pixels, or
        nine entries for a perspective. Each is a number, or one for each example.
        Masks, maps, boxes and keypoints follow.

        Args:
            parameters: From `draw`.
            size: The height and width.
        """
        return None

    @tensorflow_glue.without_autograph
    def __call__(self, inputs: Any, *targets: Any, **kwargs: Any) -> Any:
        """Augments images, `(images, labels)`, Keras's dict, or what `roles` names."""
        if any(isinstance(target, bool) for target in targets):
            raise TypeError("Pass `training` by keyword.")
        # `dataset.map` spreads a tuple over the arguments.
        element = (inputs, *targets) if targets else inputs
        fields = self._roles.split(element)
        is_symbolic = keras.backend.is_keras_tensor(fields[IMAGES])
        if is_symbolic or compat.is_inside_layer(self):
            return _in_model.call(self, super().__call__, element, kwargs)
        training = kwargs.pop("training", None)
        if kwargs:
            raise TypeError(f"Unexpected keyword arguments: {list(kwargs)}")
        is_on = training is None or checks.flag("training", training)
        # A GPU lacks kernels for uint8, unless XLA writes them.
        with devices.on_host():
            seed = self._next_seed() if is_on else None
            fields = _inputs.augment(self, fields, seed, None)
        return self._roles.join(element, fields)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        return _in_model.run(self, inputs, bool(training))

    def stream(
        self,
        data: Any,
        *,
        batch_size: int | None = None,
        shuffle: bool = False,
        training: bool = True,
        class_weight: Mapping[int, float] | None = None,
        drop_remainder: bool = False,
    ) -> tf.data.Dataset:
        """Augments a dataset in parallel, with prefetching and fresh draws each pass.

        With a `seed`, every stream of this layer gives the same sequence of epochs,
        whatever the number of threads. Images that differ in size are batched as soon
        as a crop has given them one size. A memmap, an HDF5 dataset or an array of more
        than 32 MiB is not copied: Python reads it batch by batch.

        Args:
            data: `ImageFiles`, a `tf.data.Dataset` (batched or not, and its images may
                be encoded), a `PyDataset` (loaded by its `workers`), a generator of
                batches, or arrays: images, a tuple or a dict.
            batch_size: Batches files and arrays (by 32 unless given) or an unbatched
                dataset.
            shuffle: Whether files or arrays come in a new order each epoch.
            training: With `False`, shapes are as in training but nothing is random.
            class_weight: A weight for each class id (1 for those left out). It
                multiplies the sample weights, which are added if there are none. With
                masks and no labels, each pixel gets a weight.
            drop_remainder: Whether to leave out a short last batch, so that the batch
                size is part of the shape.
        """
        pipeline = _stream.Pipeline(
            self, batch_size, shuffle, training, class_weight, drop_remainder
        )
        if any(one._CALLS_OTHERS or one._users_objects() for one in self._walk()):
            return pipeline.build(data)
        with devices.datasets_for_the_host():
            return pipeline.build(data)

    def preview(
        self,
        data: Any,
        *,
        count: int = 6,
        draws: int = 2,
        class_names: Sequence[str] | None = None,
        epoch: int = 0,
    ) -> Any:
        """Draws the first images, and rows of them augmented, with their targets.

        It changes no draw of training, and gives a Matplotlib figure.

        Args:
            data: One image, or whatever `stream` takes.
            count: The most images to show.
            draws: The number of augmented rows.
            class_names: A name for each class id; by default those of `ImageFiles`.
            epoch: The epoch, for a layer that follows a schedule.
        """
        count = checks.integer("count", count, 1, 100)
        draws = checks.integer("draws", draws, 1, 100)
        epoch = checks.integer("epoch", epoch, 0)
        return _preview.preview(self, data, count, draws, class_names, epoch)

    def compute_output_spec(self, inputs: Any, training: Any = None) -> Any:
        return _in_model.specs(self, inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.compute_output_spec(keras.KerasTensor(tuple(input_shape))).shape

    def build(self, input_shape: Any) -> None:
        """There is nothing to build: each call checks its own input."""

    # What the engine does with the three hooks.

    def _augment(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        if self.probability != 1:
            active = active & self._draw_active(batch, draws)
        return self._apply(batch, draws, active)

    def _draw_active(self, batch: Batch, draws: Draws) -> Tensor:
        """The examples that `probability` lets this layer augment."""
        return draws.chance((batch.count,), batch.images.at_epoch(self.probability))

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        """Augments the examples where `active`; the others fare as in `_infer`."""
        if not (self._defines("apply") or self._defines("warp")):
            raise TypeError(f"{self._label()} must define `apply` or `warp`.")
        is_own = self._is_built_in()
        with (
            contextlib.nullcontext() if is_own else _mistakes.users_code(self._label())
        ):
            parameters = self.draw(Sampler(batch, draws, active))
            batch = self._move(batch, parameters, active)
            return self._change_pixels(batch, parameters, active)

    def _defines(self, hook: str) -> bool:
        return getattr(type(self), hook) is not getattr(Augmentation, hook)

    def _move(self, batch: Batch, parameters: Any, active: Tensor | None) -> Batch:
        """`warp` may also give a `Move`, which then sees to `active` itself."""
        if (move := self.warp(parameters, batch.size)) is None:
            return batch
        if not isinstance(move, Move):
            move = Warp.of(move, batch.count, only=active, **self._sampling())
        return batch.moved(move)

    def _sampling(self) -> dict[str, Any]:
        names = ("interpolation", "fill_value", "border")
        return {name: getattr(self, name) for name in names}

    def _change_pixels(self, batch: Batch, parameters: Any, active: Tensor) -> Batch:
        """`apply` may also give an `ImageBatch`, and has then seen to `active`."""

        def change(images: ImageBatch) -> ImageBatch:
            images = images.replace(active=images.per_frame(active))
            result = self.apply(
                images, tree.map_structure(images.per_frame, parameters)
            )
            if isinstance(result, ImageBatch):
                return result
            result = images.replace(pixels=self._checked_pixels(result, images))
            return result.where(active, images)

        return batch.map_pictures(change) if self._defines("apply") else batch

    def _checked_pixels(self, values: Any, images: ImageBatch) -> Tensor:
        values = images.checked(values, self._label())
        if images.dtype == "uint8" and not images.in_model:
            message = (
                f"{self._label()} gave floats far from 0 to 255, which uint8 images "
                "cannot hold. Rescale with `Normalize`, as the last layer."
            )
            ranges.warn_of_wrong_range(
                values,
                images.value_range,
                self._label(),
                self._warnings,
                message=message,
            )
        return images.in_own_dtype(values)

    # What built-in layers also define.

    def _infer(self, batch: Batch) -> Batch:
        """What happens outside training."""
        return batch

    def _output_size(self, size: Shape) -> Shape:
        """The sides that come out; raises for a size that cannot go in."""
        return size

    def _output_dtype(self, dtype: str) -> str:
        return dtype

    def _check_channels(self, channels: int) -> None:
        """Raises for a number of channels that cannot go in."""

    def _check_roles(self, roles: Roles) -> None:
        for kind in set(roles.leaves) & set(PICTURES) - set(self._SERVES):
            raise ValueError(
                f"{self._label()} cannot augment the role {kind!r}, only "
                f"{', '.join(map(repr, self._SERVES))}. Leave that layer out."
            )

    def _traits(self) -> Trait:
        if not self._defines("warp"):
            return self._TRAITS
        is_grey = self._uncovers() and self.fill_value is None and self.border == "fill"
        return (
            self._TRAITS | Trait.MOVES | (Trait.FILLS_GREY if is_grey else Trait.NONE)
        )

    def _uncovers(self) -> bool:
        """Whether its warp can reach past the picture."""
        return True

    def _label(self) -> str:
        return type(self).__name__

    def _note_unmoved_targets(self) -> None:
        """Records that it is being traced with masks or boxes that do not move."""

    def _split(self, size: Shape) -> tuple[list[Augmentation], list[Augmentation]]:
        """The parts that must see images one by one, and those that can see batches."""
        return ([], [self]) if self._find(Trait.MIXES_EXAMPLES) else ([self], [])

    def _joined(self, parts: list[Augmentation]) -> Augmentation:
        """One layer that applies some of those parts, with this layer's options."""
        return self

    # What they can use.

    def _find(self, traits: Trait) -> str | None:
        """Names the first layer that has any of these traits."""
        for layer in self._walk():
            scheduled = Trait.FOLLOWS_EPOCHS if layer._has_schedule else Trait.NONE
            if (layer._traits() | scheduled) & traits:
                return layer._label()
        return None

    def _takes_any_rank(self) -> bool:
        return all(Trait.ANY_RANK in layer._traits() for layer in self._walk())

    def _reads_range(self, kind: str) -> bool:
        """Volumes and series are filled with 0, whatever their range."""
        spared = Trait.FILLS if kind in ("volume", "series") else Trait.NONE
        traits = (layer._traits() for layer in self._walk())
        return any(Trait.READS_RANGE in one and not one & spared for one in traits)

    def _refuse_probability(self) -> None:
        if self.probability != 1:
            fix = f"{self._label()} acts on every image."
            raise checks.invalid("probability", "left out", self.probability, fix)
