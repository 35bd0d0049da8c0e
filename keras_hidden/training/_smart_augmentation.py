"""Smart Augmentation: a network that blends images of one class into a new one."""

import warnings
from functools import partial
from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks, seeds, tensorflow_glue
from keras_hidden._core.data import ranges
from keras_hidden._core.data.labels import class_ids
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.training._shared import _networks
from keras_hidden.training._shared._networks import SideNetwork
from keras_hidden.training._shared._wrapper import ModelWrapper


@keras.saving.register_keras_serializable(package="keras_hidden")
class SmartAugmentation(ModelWrapper):
    """Trains a classifier together with a network that makes new images for it.

    For each image of a batch, the blender gets `sources` others of its class from the
    same batch. The loss is `alpha` times the squared error between the blend and that
    image, plus `beta` times the compiled loss on images and blends. Both networks
    descend it, with the compiled optimizer. Metrics see the real images alone, and
    `blended` in the logs is the share that had enough partners.

    Args:
        model: A classifier of raw pixels, which does its own rescaling. It is trained
            in place, and stays available as `.model`.
        blender: A model from `sources` images, stacked on the channels, to one. Pixels
            run from -1 to 1 on both sides. By default, five small convolutions.
        sources: The images per blend, at most 64.
        alpha, beta: The weights of the two losses.
        value_range, data_format, seed: As for every augmentation.
        outputs: What the classifier puts out, as for `kh.uncertainty.mc_predict`.

    Example:
        >>> stages = [keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
        >>> model = keras.Sequential([keras.Input((8, 8, 3)), *stages])
        >>> kh.training.SmartAugmentation(model).blender.input_shape
        (None, 8, 8, 6)

    Reference:
        Lemley, Bazrafkan and Corcoran, 2017, https://arxiv.org/abs/1703.08383
    """

    _PARTS = ("model", "blender")
    _ARGUMENTS = ("sources", "alpha", "beta", "value_range", "data_format", "seed")
    _LOGS = ("blend_error", "blended")
    _TAKES_IMAGES = True

    def __init__(
        self,
        model: keras.Model,
        blender: keras.Model | None = None,
        *,
        sources: int = 2,
        alpha: float = 0.3,
        beta: float = 0.7,
        value_range: ValueRange = (0, 255),
        data_format: str | None = None,
        seed: int | None = None,
        outputs: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, outputs, **kwargs)
        self.sources = checks.integer("sources", sources, 1, 64)
        self.alpha = checks.number("alpha", alpha, 0)
        self.beta = checks.positive("beta", beta)
        self.value_range = ranges.check_value_range(value_range)
        self.data_format, self.seed = checks.data_format(data_format), checks.seed(seed)
        self._axis = 1 if self.data_format == "channels_first" else 3
        self._draws = seeds.for_layer("blends", self.seed)
        self._blender = SideNetwork("blender", blender)
        self._build_like_model()

    @property
    def blender(self) -> keras.Model | None:
        return self._blender.network

    def _trained(self) -> list[keras.Layer]:
        return [self.model, self._blender]

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        shape, axis = tuple(input_shape[1:]), self._axis - 1
        channels: Any = shape[axis]
        stacked = (*shape[:axis], channels * self.sources, *shape[axis + 1 :])
        default = partial(_networks.blender, stacked, channels, self.data_format)
        self._blender.prepare(default, stacked, shape)

    def _end_epoch(self, logs: dict[str, float]) -> None:
        if logs["blended"] < 0.25:
            warnings.warn(
                f"Only {logs['blended']:.0%} of the images had {self.sources} others "
                "of their class in the batch to blend. Use a larger batch.",
                stacklevel=2,
            )

    def _partners(self, ids: Tensor) -> tuple[list[Tensor], Tensor]:
        """Rows of other images of each one's class, and whether there were enough."""
        count = ops.shape(ids)[0]
        rows = ops.arange(count)
        fits = ops.equal(ids[:, None], ids) & ops.not_equal(rows[:, None], rows)
        keys = ops.where(fits, Draws.next(self._draws).uniform((count, count)), -1.0)
        # The padding is for a batch with fewer images than sources.
        keys = ops.pad(keys, [[0, 0], [0, self.sources]], constant_values=-2.0)
        keys, chosen = ops.top_k(keys, self.sources)
        chosen = ops.unstack(ops.minimum(chosen, count - 1), self.sources, axis=1)
        return chosen, ops.cast(keys[:, -1] >= 0, "float32")

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        if not training:
            return super().compute_loss(x, y, y_pred, sample_weight, training)
        self._log_probabilities(y_pred)
        self._watch_range(x, self.value_range)
        real = ranges.to_unit(x, self.value_range)
        partners, enough = self._partners(class_ids(y))
        sources = [ops.take(real, rows, axis=0) for rows in partners]
        blends = self._blender.run(ops.concatenate(sources, self._axis), True)
        # On the scale of 0 to 1.
        errors = enough * ops.mean(ops.square(blends - real), (1, 2, 3)) / 4
        error = ops.sum(errors) / ops.maximum(ops.sum(enough), 1)
        self._log("blend_error", error)
        self._log("blended", enough)

        blends = ranges.from_unit(blends, self.value_range)
        result = self.call(blends, training=True)
        weights = ops.ones_like(enough) if sample_weight is None else sample_weight
        weights = ops.cast(ops.reshape(weights, (-1,)), "float32")
        # The mean runs over the real images and the blends that count.
        weights = ops.concatenate([weights, weights * enough])
        weights = weights * 2 / (1 + ops.mean(enough))
        both = ops.concatenate([y, y]), ops.concatenate([y_pred, result])
        images = ops.concatenate([ops.cast(x, blends.dtype), blends])
        loss = super().compute_loss(images, *both, weights)
        return self.beta * loss + self.alpha * error / tensorflow_glue.replicas()
