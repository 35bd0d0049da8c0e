"""Lets one of Keras's own layers be a member of a group."""

import keras
from keras import ops

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.model import walk
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import (
    Augmentation,
    Batch,
    ImageBatch,
    Trait,
)
from keras_hidden.augment._engine._moves import Window, whole_windows
from keras_hidden.augment._engine._roles import Roles
from keras_hidden.augment.kernels import _rows

# Image layers by what they do to targets. Any other might do anything.
_IN_PLACE = {
    "AutoContrast",
    "ContrastLimitedAdaptiveHistogramEqualization",
    "Dropout",
    "Equalization",
    "GaussianNoise",
    "Normalization",
    "RandomBrightness",
    "RandomColorDegeneration",
    "RandomColorJitter",
    "RandomContrast",
    "RandomErasing",
    "RandomGaussianBlur",
    "RandomGrayscale",
    "RandomHue",
    "RandomInvert",
    "RandomPosterization",
    "RandomSaturation",
    "RandomSharpness",
    "Rescaling",
    "Solarization",
    "SpatialDropout2D",
}
_MIXERS = {"MixUp": "MixUp", "CutMix": "CutMix", "Mosaic": "CutMix"}


def _refuse_trainable(layer: keras.Layer) -> None:
    if layer.trainable_weights:
        rule = "preprocessing layers, without weights to train"
        raise checks.invalid("layers", rule, layer, "Put it in the model.")


class KerasLayerAdapter(Augmentation):
    """Gives the layer the group's draws, and refuses targets that cannot follow.

    It is never saved: a group's config holds the layer itself.
    """

    _CALLS_OTHERS = True

    def __init__(self, layer: keras.Layer) -> None:
        bases = type(layer).__mro__
        kinds = [one.__name__ for one in bases if one.__module__.startswith("keras.")]
        for kind in _MIXERS.keys() & kinds:
            raise ValueError(
                f"Keras's {kind} would mix the images and not their labels here. Use "
                f"`kh.augment.{_MIXERS[kind]}`."
            )
        _refuse_trainable(layer)
        seed = getattr(layer, "seed", None)
        super().__init__(
            data_format=getattr(layer, "data_format", None),
            member_seeds=[seed] if isinstance(seed, int) else [],
        )
        self.layer = layer
        self._is_in_place = not _IN_PLACE.isdisjoint(kinds)
        self._stretches = "Resizing" in kinds and not (
            layer.crop_to_aspect_ratio or layer.pad_to_aspect_ratio
        )
        self._keeps_range = hasattr(layer, "transform_images")

    def _label(self) -> str:
        return f"Keras's {type(self.layer).__name__}"

    def _traits(self) -> Trait:
        traits = Trait.ALWAYS_ACTS
        if not self._is_in_place:
            traits |= Trait.MOVES if self._stretches else Trait.REFUSES_TARGETS
        if getattr(self.layer, "value_range", None):
            traits |= Trait.READS_RANGE
        return traits if self._keeps_range else traits | Trait.LEAVES_RANGE

    def _output_size(self, size: Shape) -> Shape:
        if self._is_in_place:
            return size
        if self.data_format == "channels_first":
            return tuple(self.layer.compute_output_shape((None, 3, *size))[2:])
        return tuple(self.layer.compute_output_shape((None, *size, 3))[1:3])

    def _output_dtype(self, dtype: str) -> str:
        return "float32" if "int" in dtype and not self._keeps_range else dtype

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        # Inference goes first: the last `training` flag stays in force in a model.
        plain = self._infer(batch)
        mapping = [(one.state, draws.keys(2)) for one in self._generators()]

        def augment(images: ImageBatch) -> ImageBatch:
            with keras.StatelessScope(mapping, initialize_variables=False):
                return images.replace(pixels=self._pixels(images, training=True))

        pictures = batch.map_pictures(augment).pictures
        return plain.replace(pictures=pictures).where(active, plain)

    def _infer(self, batch: Batch) -> Batch:
        if self._stretches:
            windows = whole_windows(batch.count, batch.size)
            size = self._output_size((None, None))
            batch = batch.with_targets_moved(Window(windows, size=size))
        return batch.map_pictures(
            lambda images: images.replace(pixels=self._pixels(images, training=False))
        )

    def _generators(self) -> list[keras.random.SeedGenerator]:
        parts = walk.all_layers(self.layer)
        return [one for layer in parts for one in walk.generators(layer)]

    def _check_roles(self, roles: Roles) -> None:
        super()._check_roles(roles)
        if "video" in roles.leaves and self._generators():
            raise ValueError(
                f"{self._label()} would draw anew for each frame of a video. Use a "
                "layer of `kh.augment`, or subclass `Augmentation`."
            )

    def _pixels(self, batch: ImageBatch, training: bool) -> Tensor:
        layer, first = self.layer, batch.channels_first
        own_range = tuple(getattr(layer, "value_range", None) or batch.value_range)
        own_first = getattr(layer, "data_format", None) == "channels_first"
        other_format = hasattr(layer, "data_format") and own_first != first
        if own_range != batch.value_range or other_format:
            raise ValueError(
                f"{self._label()} must have the `value_range` and `data_format` of its "
                f"group. Its range is {own_range}, and the group's {batch.value_range}."
            )
        images = ops.transpose(batch.pixels, (0, 3, 1, 2)) if first else batch.pixels
        images = ops.cast(images, "float32")
        if not layer.built:
            with tensorflow_glue.outside_graphs():
                layer(keras.KerasTensor((None, *images.shape[1:])))
        _refuse_trainable(layer)
        result = layer(images, training=training)
        result = ops.transpose(result, (0, 2, 3, 1)) if first else result
        size = self._output_size(tuple(batch.pixels.shape[1:3]))
        if len(result.shape) != 4 or result.shape[-1] not in (None, batch.channels):
            raise ValueError(
                f"{self._label()} must give images with as many channels as it gets. "
                f"It gave the shape {tuple(result.shape)}. Apply it after the group."
            )
        found = zip(size, ops.shape(result)[1:3], strict=True)
        size = tuple(known or side for known, side in found)
        result = ops.reshape(result, (batch.count, *size, batch.channels))
        dtype = self._output_dtype(batch.dtype)
        if dtype == "uint8":
            return _rows.uint8(result + 0.5)
        return ops.cast(result, dtype)
