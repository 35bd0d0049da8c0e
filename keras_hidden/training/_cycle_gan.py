"""CycleGAN, and its translator as an augmentation."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.data import ranges
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.model import copying
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment import Augmentation, Restyle
from keras_hidden.training._shared import _base, _networks
from keras_hidden.training._shared._base import TrainingModel
from keras_hidden.training._shared._networks import Discriminator, SideNetwork


@keras.saving.register_keras_serializable(package="keras_hidden")
class CycleGAN(TrainingModel):
    """Learns to give your images the style of another collection, without pairs.

    Compile it with an optimizer for the two translators and no loss, and call
    `fit(images, styled)`. The loss is the two least-squares adversarial losses, plus
    `cycle_weight` times the absolute errors of both round trips. Compiled metrics
    compare your images with their round trip. A call translates. TensorFlow only.

    Args:
        forward: A model from one of your images to a styled one, with pixels from -1 to
            1 on both sides. By default a small residual net.
        backward: The same for the way back.
        discriminator: A model that scores your images, or their patches, with no last
            activation. By default a small one.
        style_discriminator: The same for the styled images.
        cycle_weight: The factor on the round trips' errors.
        learning_rate: The discriminators' learning rate.
        value_range, data_format: As for every augmentation.

    Example:
        >>> gan = kh.training.CycleGAN()
        >>> gan.compile(keras.optimizers.Adam(2e-4, beta_1=0.5))
        >>> gan.build((None, 8, 8, 3))
        >>> np.array(gan.augmenter()(np.zeros((2, 8, 8, 3), "uint8"))).shape
        (2, 8, 8, 3)

    Reference:
        Zhu, Park, Isola and Efros, 2017, https://arxiv.org/abs/1703.10593; as
        augmentation, Perez and Wang, 2017, https://arxiv.org/abs/1712.04621
    """

    _PARTS = ("forward", "backward", "discriminator", "style_discriminator")
    _ARGUMENTS = ("cycle_weight", "learning_rate", "value_range", "data_format")
    _LOGS = ("cycle_error", "discriminator_loss")
    _HAS_OWN_STEP = True

    def __init__(
        self,
        forward: keras.Model | None = None,
        backward: keras.Model | None = None,
        *,
        discriminator: keras.Model | None = None,
        style_discriminator: keras.Model | None = None,
        cycle_weight: float = 10.0,
        learning_rate: float = 2e-4,
        value_range: ValueRange = (0, 255),
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.cycle_weight = checks.number("cycle_weight", cycle_weight, 0)
        self.learning_rate = rate = checks.positive("learning_rate", learning_rate)
        self.value_range = ranges.check_value_range(value_range)
        self.data_format = checks.data_format(data_format)
        self._translators = [
            SideNetwork("forward", forward),
            SideNetwork("backward", backward),
        ]
        # Each scores the fakes of the translator in its place.
        self._discriminators = [
            Discriminator("style_discriminator", style_discriminator, rate, True),
            Discriminator("discriminator", discriminator, rate, True),
        ]

    forward = property(lambda self: self._translators[0].network)
    backward = property(lambda self: self._translators[1].network)
    style_discriminator = property(lambda self: self._discriminators[0].network)
    discriminator = property(lambda self: self._discriminators[1].network)

    def augmenter(self, *, probability: Any = 0.5, **options: Any) -> Augmentation:
        """A `kh.augment` layer with a frozen copy of `forward`, as it is now.

        Args:
            probability: The chance that an image is restyled. The default equals adding
                one restyled copy of each.
            **options: The options of every augmentation, such as `seed`.
        """
        if not self.built:
            raise ValueError("There is no translator yet. Call `fit` first.")
        copy = copying.copy(self.forward)
        own = {"value_range": self.value_range, "data_format": self.data_format}
        return Restyle(copy, probability=probability, **{**own, **options})

    def _trained(self) -> list[keras.Layer]:
        return list(self._translators)

    def _training_data(self, x: Any, y: Any) -> tuple[Any, Any]:
        if self.loss is not None:
            raise ValueError("CycleGAN has its own loss. Compile it without one.")
        if not (isinstance(x, np.ndarray) and isinstance(y, np.ndarray)):
            return x, y
        # The losses see each collection by itself, so the shorter can start again.
        rows = np.arange(max(len(x), len(y)))
        x, y = (a if len(a) == len(rows) else a[rows % len(a)] for a in (x, y))
        return x, y

    def build(self, input_shape: Shape) -> None:
        shape, form = self._image_shape(input_shape)[1:], self.data_format
        for network in self._translators:
            network.prepare(lambda: _networks.translator(shape, form), shape, shape)
        for network in self._discriminators:
            network.prepare(lambda: _networks.patch_discriminator(shape, form), shape)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        images = ranges.to_unit(images, self.value_range)
        styled = self._translators[0].run(images, training)
        return ranges.from_unit(styled, self.value_range)

    def _step(self, data: Any, training: bool) -> dict[str, Tensor]:
        x, y, weights = self._unpack(data)
        pairs = zip(x.shape[1:], getattr(y, "shape", ())[1:], strict=False)
        is_alike = y is not None and len(y.shape) == 4 and all(a == b for a, b in pairs)
        if not is_alike or weights is not None:
            raise ValueError(
                "CycleGAN needs two collections of images of one shape, and no "
                "weights: `fit(images, styled)`, or `tf.data.Dataset.zip(images, "
                f"styled)`. Received: {x.shape} and {getattr(y, 'shape', y)}"
            )
        real = [ranges.to_unit(one, self.value_range) for one in (x, y)]

        def objective() -> tuple[Tensor, Any]:
            fakes, returns, loss, error = [], [], 0.0, 0.0
            for side in (0, 1):
                there, back = self._translators[side], self._translators[1 - side]
                fakes.append(there.run(real[side], training))
                returns.append(back.run(fakes[side], training))
                error += ops.mean(ops.abs(returns[side] - real[side]))
                costs = self._discriminators[side].cost(fakes[side])
                loss += ops.mean(costs) + there.penalty()
            return loss + self.cycle_weight * error, (fakes, returns[0], error)

        if training:
            self._watch_range(x, self.value_range)
            step = _base.descend(self.optimizer, self.trainable_weights, objective)
            loss, (fakes, returned, error) = step
            self._log("cycle_error", error)
            for side, discriminator in enumerate(self._discriminators):
                own_loss = discriminator.learn(real[1 - side], fakes[side])
                self._log("discriminator_loss", own_loss)
        else:
            loss, (_, returned, _) = objective()
        returned = ranges.from_unit(returned, self.value_range)
        return self._report(loss, ops.shape(x)[0], x, returned)

    def train_step(self, data: Any) -> dict[str, Tensor]:
        return self._step(data, True)

    def test_step(self, data: Any) -> dict[str, Tensor]:
        return self._without_own_logs(self._step(data, False))
