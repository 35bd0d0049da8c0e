"""The ways into an augmentation: when it is on, and where its draws come from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops, tree

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.model import walk
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import _element, _preview, _stream
from keras_hidden.augment._engine._batch import Batch
from keras_hidden.augment._engine._element import IMAGES
from keras_hidden.augment._engine._intake import Fields, Intake, merged
from keras_hidden.augment._engine._stage import Stage, Trait
from keras_hidden.augment.kernels import _images


class Augmentation(Stage):
    """An augmentation for a model, a direct call, `dataset.map` and `stream`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._key = self._make_key()
        self._generator = keras.random.SeedGenerator(self._key)
        self._calls = tensorflow_glue.Counter()
        self._warnings = tensorflow_glue.Counter("CPU")
        self._streams = _stream.Positions()

    @tensorflow_glue.without_autograph
    def __call__(self, inputs: Any, *targets: Any, **kwargs: Any) -> Any:
        """Augments images, `(images, labels)`, the same with weights, or a dict."""
        if any(isinstance(target, bool) for target in targets):
            raise TypeError("Pass `training` by keyword.")
        # `dataset.map` spreads a tuple over the arguments.
        element = (inputs, *targets) if targets else inputs
        fields = _element.split(element)
        if keras.backend.is_keras_tensor(fields[IMAGES]) or walk.inside_layer(self):
            used = Intake(self, fields, True).used
            result = super().__call__(used if len(used) > 1 else used[IMAGES], **kwargs)
            return _element.join(element, merged(fields, _element.split(result)))
        training = kwargs.pop("training", None)
        if kwargs:
            raise TypeError(f"Unexpected keyword arguments: {list(kwargs)}")
        is_on = training is None or checks.flag("training", training)
        return self._on_element(element, self._next_seed() if is_on else None, None)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        intake = Intake(self, _element.split(inputs), True)
        draws = Draws.next(self._generator) if training else None
        return _element.join(inputs, self._run(intake, intake.used, draws, None))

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
                be encoded), a `PyDataset`, or arrays: images, a tuple or a dict.
            batch_size: Batches files and arrays (by 32 unless given) or an unbatched
                dataset.
            shuffle: Whether files or arrays come in a new order each epoch.
            training: With `False`, shapes are as in training but nothing is random.
            class_weight: A weight for each class id (1 for those left out). It
                multiplies the sample weights, which are added if there are none.
            drop_remainder: Whether to leave out a short last batch, so that the batch
                size is part of the shape.
        """
        options = (batch_size, shuffle, training, class_weight, drop_remainder)
        dataset = _stream.Pipeline(self, *options).build(data)
        if training:
            self._streams.all.append(dataset._augmentation_position)
        return dataset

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

    def _split(self, size: Shape) -> tuple[list["Augmentation"], list["Augmentation"]]:
        """The parts that must see images one by one, and those that can see batches."""
        return ([], [self]) if self._find(Trait.MIXES_EXAMPLES) else ([self], [])

    def _joined(self, parts: list["Augmentation"]) -> "Augmentation":
        """One layer that applies some of those parts, with this layer's options."""
        return self

    def _next_seed(self) -> Tensor:
        """The seeds of the layer's generator, from a count that threads can share."""
        return tf.stack([tf.constant(self._key, tf.int64), self._calls.next()])

    def _on_element(self, element: Any, seed: Tensor | None, epoch: Tensor) -> Any:
        """Augments outside a model. Without a seed it does what inference does."""
        fields = _element.split(element)
        in_host_graph = tensorflow_glue.in_graph() and not tensorflow_glue.is_backend()
        if not in_host_graph:
            fields[IMAGES] = _images.as_tensor(fields[IMAGES])
        intake = Intake(self, fields, False, may_train=seed is not None)
        acts = seed is not None or self._find(Trait.LEAVES_RANGE)
        if acts and intake.is_image and self._find(Trait.READS_RANGE):
            _images.warn_of_wrong_range(
                fields[IMAGES], self.value_range, self._label(), self._warnings
            )
        if in_host_graph:
            results = self._on_host(intake, seed, epoch)
        else:
            draws = None if seed is None else Draws(self._generator, seed)
            results = self._run(intake, intake.used, draws, epoch)
        return _element.join(element, merged(fields, results))

    def _on_host(self, intake: Intake, seed: Tensor | None, epoch: Tensor) -> Fields:
        """Lets another backend work inside tf.data."""
        specs, tensors = tree.flatten(intake.specs), tree.flatten(intake.used)
        counts = [value for value in (seed, epoch) if value is not None]

        def run(*arrays: np.ndarray) -> list[np.ndarray]:
            used = tree.pack_sequence_as(intake.used, arrays[: len(tensors)])
            seed, epoch = (*arrays[len(tensors) :], None, None)[:2]
            with keras.device("cpu:0"):
                draws = None if seed is None else Draws(self._generator, seed)
                results = tree.flatten(self._run(intake, used, draws, epoch))
            return [np.asarray(r, s.dtype) for r, s in zip(results, specs, strict=True)]

        results = tf.numpy_function(run, tensors + counts, [s.dtype for s in specs])
        pairs = zip(tree.flatten(results), specs, strict=True)
        results = [tf.ensure_shape(result, spec.shape) for result, spec in pairs]
        return tree.pack_sequence_as(intake.specs, results)

    def _in_step(self, element: Any, act: Callable[[Batch], Batch]) -> Any:
        """Lets a training step act on an element as this layer would see it."""
        fields = _element.split(element)
        intake = Intake(self, fields, True)
        used = intake.tensors(intake.used)
        results = intake.results(act(intake.batch(used, None)), used)
        return _element.join(element, merged(fields, results))

    def _run(
        self, intake: Intake, used: Fields, draws: Draws | None, epoch: Tensor | None
    ) -> Fields:
        used = intake.tensors(used)
        batch = intake.batch(used, epoch)
        if draws is None:
            batch = self._infer(batch.but(stays_plain=batch.in_model))
        else:
            batch = self._augment(batch, draws, ops.ones((batch.count,), "bool"))
        return intake.results(batch, used)

    def compute_output_spec(self, inputs: Any, training: Any = None) -> Any:
        return _element.join(inputs, Intake(self, _element.split(inputs), True).specs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.compute_output_spec(keras.KerasTensor(tuple(input_shape))).shape

    def build(self, input_shape: Any) -> None:
        """There is nothing to build: each call checks its own input."""
