"""The base class of the augmentations: its options, its ways in and its hooks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_hidden._core import checks, compat, processes, seeds, tensorflow_glue
from keras_hidden._core.config import Configured
from keras_hidden._core.data import ranges
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.lazy import has_tensorflow, tf
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import _element, _inputs, _preview, _schedule, _stream
from keras_hidden.augment._engine._batch import Batch
from keras_hidden.augment._engine._element import IMAGES
from keras_hidden.augment._engine._inputs import InputAdapter, merged
from keras_hidden.augment._engine._schedule import Schedule, Scheduled
from keras_hidden.augment._engine._targets import BOX_FORMATS
from keras_hidden.augment._engine._traits import Trait


class Augmentation(Configured, keras.layers.Layer):
    """The base of every augmentation: for a model, a direct call, `map` and `stream`.

    Its subclasses draw parameters for each example, and apply a kernel.

    Args:
        probability: The chance that an example is augmented at all, or a function
            that gives it for each epoch of a stream.
        seed: Makes the draws repeatable.
        value_range: The values of black and white in float images. It defaults to
            that of the enclosing `Compose` or `OneOf`, else to `(0, 255)`.
        data_format: `"channels_last"` or `"channels_first"`. It defaults to
            Keras's setting.
        bounding_box_format: One of Keras's names, such as `"xyxy"`.
        mask_fill: What a mask gets where a warp uncovers it; 0 by default.
        member_seeds: For a group, the seeds given to its members. Any seed in a
            group makes all of it repeatable.

    Example:
        >>> isinstance(kh.augment.RandomFlip(), kh.augment.Augmentation)
        True
    """

    _TRAITS = Trait.NONE
    num_classes: int | None = None

    def __init__(
        self,
        *,
        probability: Scheduled = 1.0,
        seed: int | None = None,
        value_range: ValueRange | None = None,
        data_format: str | None = None,
        bounding_box_format: str | None = None,
        mask_fill: float | None = None,
        member_seeds: Sequence[int] = (),
        **kwargs: Any,
    ) -> None:
        # Images keep their dtype under mixed precision.
        super().__init__(**{**kwargs, "autocast": False})
        self._has_schedule = False
        self.probability = self._scheduled("probability", probability, (0, 1))
        self.seed = checks.seed(seed)
        self.data_format = checks.data_format(data_format)
        self._given_range = self.bounding_box_format = self.mask_fill = None
        if value_range is not None:
            self._given_range = ranges.check_value_range(value_range)
        if bounding_box_format is not None:
            self.bounding_box_format = checks.choice(
                "bounding_box_format", bounding_box_format, BOX_FORMATS
            )
        if mask_fill is not None:
            self.mask_fill = checks.number("mask_fill", mask_fill)
        own_seeds = () if self.seed is None else (self.seed,)
        self._seeds = (*own_seeds, *member_seeds)
        self._key = self._make_key()
        self._generator = keras.random.SeedGenerator(self._key)
        self._calls = tensorflow_glue.Counter()
        self._made_in = os.getpid()
        self._warnings = tensorflow_glue.Counter("CPU")

    @property
    def value_range(self) -> ValueRange:
        return self._given_range or ranges.UINT8_RANGE

    @tensorflow_glue.without_autograph
    def __call__(self, inputs: Any, *targets: Any, **kwargs: Any) -> Any:
        """Augments images, `(images, labels)`, the same with weights, or a dict."""
        if any(isinstance(target, bool) for target in targets):
            raise TypeError("Pass `training` by keyword.")
        # `dataset.map` spreads a tuple over the arguments.
        element = (inputs, *targets) if targets else inputs
        fields = _element.split(element)
        is_symbolic = keras.backend.is_keras_tensor(fields[IMAGES])
        if is_symbolic or compat.is_inside_layer(self):
            used = InputAdapter(self, fields, True).used
            result = super().__call__(used if len(used) > 1 else used[IMAGES], **kwargs)
            return _element.join(element, merged(fields, _element.split(result)))
        training = kwargs.pop("training", None)
        if kwargs:
            raise TypeError(f"Unexpected keyword arguments: {list(kwargs)}")
        is_on = training is None or checks.flag("training", training)
        seed = self._next_seed() if is_on else None
        return _element.join(element, _inputs.augment(self, fields, seed, None))

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        adapter = InputAdapter(self, _element.split(inputs), True)
        draws = Draws.next(self._generator) if training else None
        return _element.join(inputs, adapter.run(adapter.used, draws, None))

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
        as a crop has given them one size.

        Args:
            data: `ImageFiles`, a `tf.data.Dataset` (batched or not, and its images may
                be encoded), a `PyDataset`, a generator of batches, or arrays: images,
                a tuple or a dict.
            batch_size: Batches files and arrays (by 32 unless given) or an unbatched
                dataset.
            shuffle: Whether files or arrays come in a new order each epoch.
            training: With `False`, shapes are as in training but nothing is random.
            class_weight: A weight for each class id (1 for those left out). It
                multiplies the sample weights, which are added if there are none.
            drop_remainder: Whether to leave out a short last batch, so that the batch
                size is part of the shape.
        """
        return _stream.Pipeline(
            self, batch_size, shuffle, training, class_weight, drop_remainder
        ).build(data)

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
        adapter = InputAdapter(self, _element.split(inputs), True)
        return _element.join(inputs, adapter.specs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.compute_output_spec(keras.KerasTensor(tuple(input_shape))).shape

    def build(self, input_shape: Any) -> None:
        """There is nothing to build: each call checks its own input."""

    # What subclasses define.

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        """Augments the examples where `active`; the others fare as in `_infer`."""
        raise NotImplementedError

    def _infer(self, batch: Batch) -> Batch:
        """What happens outside training."""
        return batch

    def _output_size(self, size: Shape) -> Shape:
        """The height and width that come out; raises for a size that cannot go in."""
        return size

    def _output_dtype(self, dtype: str) -> str:
        return dtype

    def _check_channels(self, channels: int) -> None:
        """Raises for a number of channels that cannot go in."""

    def _traits(self) -> Trait:
        return self._TRAITS

    def _walk(self) -> Iterator[Augmentation]:
        """This layer and all its members, at any depth."""
        yield self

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

    def _next_seed(self) -> Tensor:
        """The seeds of the layer's generator, from a count that threads can share."""
        processes.refuse_forked()
        key = self._key
        if worker := processes.worker_id(self._made_in):
            key = seeds.make_key("worker", key, worker)
        if not has_tensorflow():
            return np.array([key, self._calls.next()])
        return tf.stack([tf.constant(key, tf.int64), self._calls.next()])

    def _scheduled(
        self,
        name: str,
        value: Scheduled,
        limits: tuple[float, float] | Callable[[Any], float],
    ) -> float | Schedule:
        """Checks a number or a function of the epoch, by limits or by a function."""

        def check(one: Any) -> float:
            if callable(limits):
                return limits(one)
            return checks.number(name, one, *limits)

        result = _schedule.checked(name, value, check)
        self._has_schedule |= isinstance(result, Schedule)
        return result

    def _find(self, traits: Trait) -> str | None:
        """Names the first layer that has any of these traits."""
        for layer in self._walk():
            scheduled = Trait.FOLLOWS_EPOCHS if layer._has_schedule else Trait.NONE
            if (layer._traits() | scheduled) & traits:
                return layer._label()
        return None

    def _takes_any_rank(self) -> bool:
        return all(Trait.ANY_RANK in layer._traits() for layer in self._walk())

    def _make_key(self) -> int:
        return seeds.make_key(type(self).__name__, *self._seeds)

    def _refuse_probability(self) -> None:
        if self.probability != 1:
            fix = f"{self._label()} acts on every image."
            raise checks.invalid("probability", "left out", self.probability, fix)

    def _draw_active(self, batch: Batch, draws: Draws) -> Tensor:
        """The examples that `probability` lets this layer augment."""
        return draws.chance((batch.count,), batch.at_epoch(self.probability))

    def _augment(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        if self.probability != 1:
            active = active & self._draw_active(batch, draws)
        return self._apply(batch, draws, active)

    def __reduce__(self) -> tuple[Any, ...]:
        return *super().__reduce__(), {"_made_in": self._made_in}

    def get_config(self) -> dict[str, Any]:
        names = ("seed", "data_format", "bounding_box_format", "mask_fill")
        config = super().get_config() | {name: getattr(self, name) for name in names}
        config |= {"probability": self.probability, "value_range": self._given_range}
        return {name: _schedule.config(value) for name, value in config.items()}
