"""CycleGAN, and its translator as an augmentation."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine._base import Augmentation
from keras_hidden.augment._engine._batch import Batch
from keras_hidden.augment._engine._stage import Trait
from keras_hidden.augment.kernels import _images
from keras_hidden.retrofit import _layer_copy, _model_copy
from keras_hidden.training._shared import _gradients, _networks
from keras_hidden.training._shared._players import Discriminator, Player
from keras_hidden.training._shared._wrapper import Wrapper


@keras.saving.register_keras_serializable(package="keras_hidden")
class Restyle(Augmentation):
    """Passes images through a frozen translator. `CycleGAN.augmenter` makes one."""

    _TRAITS = Trait.READS_RANGE
    _PARTS = ("translator",)

    def __init__(self, translator: keras.Model, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.translator = translator
        translator.trainable = False

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        is_first = self.data_format == "channels_first"
        images = _networks.to_unit(batch.pixels, batch.value_range)
        images = self.translator(ops.moveaxis(images, 3, 1) if is_first else images)
        images = ops.clip(ops.moveaxis(images, 1, 3) if is_first else images, -1, 1)
        # It stays as it is, even if the model around it is unfrozen.
        images = _networks.from_unit(ops.stop_gradient(images), batch.value_range)
        images = ops.round(images) if batch.dtype == "uint8" else images
        return batch.but(pixels=ops.cast(images, batch.dtype)).where(active, batch)


@keras.saving.register_keras_serializable(package="keras_hidden")
class CycleGAN(Wrapper):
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
        cycle_weight: That of the round trips.
        learning_rate: That of the discriminators.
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
        value_range: _images.ValueRange = (0, 255),
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.cycle_weight = checks.number("cycle_weight", cycle_weight, 0)
        self.learning_rate = rate = checks.positive("learning_rate", learning_rate)
        self.value_range = _images.check_value_range(value_range)
        self.data_format = checks.data_format(data_format)
        self._translators = [Player("forward", forward), Player("backward", backward)]
        # Each judges the fakes of the translator in its place.
        self._judges = [
            Discriminator("style_discriminator", style_discriminator, rate, True),
            Discriminator("discriminator", discriminator, rate, True),
        ]

    forward = property(lambda self: self._translators[0].network)
    backward = property(lambda self: self._translators[1].network)
    style_discriminator = property(lambda self: self._judges[0].network)
    discriminator = property(lambda self: self._judges[1].network)

    def augmenter(self, *, probability: Any = 0.5, **options: Any) -> Augmentation:
        """A `kh.augment` layer with a frozen copy of `forward`, as it is now.

        Args:
            probability: The chance that an image is restyled. The default equals adding
                one restyled copy of each.
            **options: Those of every augmentation, such as `seed`.
        """
        if not self.built:
            raise ValueError("There is no translator yet. Call `fit` first.")
        has_graph = _model_copy.has_graph(self.forward)
        copy = (_model_copy.copy if has_graph else _layer_copy.built_copy)(self.forward)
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
        for player in self._translators:
            player.prepare(lambda: _networks.translator(shape, form), shape, shape)
        for judge in self._judges:
            judge.prepare(lambda: _networks.patch_discriminator(shape, form), shape)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        styled = self._translators[0].run(
            _networks.to_unit(images, self.value_range), training
        )
        return _networks.from_unit(styled, self.value_range)

    def _step(self, data: Any, training: bool) -> dict[str, Tensor]:
        x, y, weights = self._open(data)
        pairs = zip(x.shape[1:], getattr(y, "shape", ())[1:], strict=False)
        is_alike = y is not None and len(y.shape) == 4 and all(a == b for a, b in pairs)
        if not is_alike or weights is not None:
            raise ValueError(
                "CycleGAN needs two collections of images of one shape, and no "
                "weights: `fit(images, styled)`, or `tf.data.Dataset.zip(images, "
                f"styled)`. Received: {x.shape} and {getattr(y, 'shape', y)}"
            )
        real = [_networks.to_unit(one, self.value_range) for one in (x, y)]

        def objective() -> tuple[Tensor, Any]:
            fakes, returns, loss, error = [], [], 0.0, 0.0
            for side in (0, 1):
                there, back = self._translators[side], self._translators[1 - side]
                fakes.append(there.run(real[side], training))
                returns.append(back.run(fakes[side], training))
                error += ops.mean(ops.abs(returns[side] - real[side]))
                loss += ops.mean(self._judges[side].cost(fakes[side])) + there.penalty()
            return loss + self.cycle_weight * error, (fakes, returns[0], error)

        if training:
            self._watch_range(x, self.value_range)
            step = _gradients.descend(self.optimizer, self.trainable_weights, objective)
            loss, (fakes, returned, error) = step
            self._log("cycle_error", error)
            for side, judge in enumerate(self._judges):
                self._log(
                    "discriminator_loss", judge.learn(real[1 - side], fakes[side])
                )
        else:
            loss, (_, returned, _) = objective()
        returned = _networks.from_unit(returned, self.value_range)
        return self._report(loss, ops.shape(x)[0], x, returned)

    def train_step(self, data: Any) -> dict[str, Tensor]:
        return self._step(data, True)

    def test_step(self, data: Any) -> dict[str, Tensor]:
        return self._without_own_logs(self._step(data, False))
