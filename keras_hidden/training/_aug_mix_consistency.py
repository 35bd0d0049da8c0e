"""AugMix's training: a classifier's loss, plus agreement between views."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.model.losses import jensen_shannon
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment import Augmentation, AugMix, Trait, hooks
from keras_hidden.training._shared._wrapper import ModelWrapper


@keras.saving.register_keras_serializable(package="keras_hidden")
class AugMixConsistency(ModelWrapper):
    """Trains a classifier to predict the same for an image and two AugMix views of it.

    Compile and fit it as you would the classifier. The compiled loss and metrics see
    the clean images alone, and `weight` times the Jensen-Shannon divergence of all
    three predictions is added. Outside training it is the classifier.

    Args:
        model: A classifier of raw pixels, which does its own rescaling. It is trained
            in place, and stays available as `.model`.
        augment: The `kh.augment` layer that makes the views; `AugMix()` by default.
        weight: The factor on the divergence term.
        outputs: What the classifier puts out, as for `kh.uncertainty.mc_predict`. By
            default its last activation and the compiled loss tell.

    Example:
        >>> model = keras.Sequential(
        ...     [keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(2)]
        ... )
        >>> trainer = kh.training.AugMixConsistency(model)
        >>> loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        >>> trainer.compile("adam", loss)
        >>> trainer.model is model
        True

    Reference:
        Hendrycks, Mu, Cubuk, Zoph, Gilmer and Lakshminarayanan, 2019,
        https://arxiv.org/abs/1912.02781
    """

    _PARTS = ("model", "augment")
    _ARGUMENTS = ("weight",)
    _TAKES_IMAGES = True

    def __init__(
        self,
        model: keras.Model,
        augment: Augmentation | None = None,
        *,
        weight: float = 12.0,
        outputs: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, outputs=outputs, **kwargs)
        augment = AugMix() if augment is None else augment
        unfit = Trait.MIXES_EXAMPLES | Trait.FOLLOWS_EPOCHS | Trait.ALWAYS_ACTS
        if not isinstance(augment, Augmentation) or hooks.has_trait(augment, unfit):
            rule = "a `kh.augment` layer that does not mix, crop or follow a schedule"
            raise checks.invalid("augment", rule, augment, "Apply those in a stream.")
        self.augment = augment
        self.weight = checks.number("weight", weight, 0)
        self._build_like_model()

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.augment.compute_output_shape(input_shape)
        self.augment.build(input_shape)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        if not training:
            return super().call(images)
        if hooks.has_trait(self.augment, Trait.READS_RANGE):
            self._watch_range(images, self.augment.value_range)
        # One batch for all three, so that they share batch normalization's statistics.
        views = self.augment(ops.concatenate([images, images]), training=True)
        result = super().call(ops.concatenate([images, views]), training=True)
        reading = self._reading(result)
        count = ops.shape(images)[0]
        shape = (3, count, *ops.shape(result)[1:])
        parts = ops.unstack(ops.reshape(reading.tensor(result, vote=False), shape), 3)
        if reading.result == "sigmoid":
            parts = [ops.stack([p, 1 - p], -1) for p in parts]
        self.add_loss(self.weight * ops.mean(jensen_shannon(parts, reading.axis)))
        return ops.reshape(result, shape)[0]
