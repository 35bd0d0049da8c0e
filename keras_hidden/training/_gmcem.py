"""Bayesian data augmentation, by generalized Monte Carlo expectation maximization."""

from collections.abc import Sized
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks, seeds
from keras_hidden._core.data import ranges
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.model import tasks
from keras_hidden._core.model.losses import example_losses
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.training._shared import _networks
from keras_hidden.training._shared._networks import Discriminator, SideNetwork
from keras_hidden.training._shared._wrapper import ModelWrapper


@keras.saving.register_keras_serializable(package="keras_hidden")
class GMCEM(ModelWrapper):
    """Trains a classifier on real images, and on fakes that improve as it learns.

    Each step makes one fake of a random class per real image. The discriminator then
    learns to tell them apart, and the classifier learns from both. Last, the generator
    learns to pass the discriminator and to be classified as it was asked. Metrics see
    the real images alone. TensorFlow only.

    Args:
        model: A classifier of raw pixels, which does its own rescaling. It is trained
            in place, and stays available as `.model`.
        generator: A model from one vector, `noise` normal draws and then a one-hot
            class, to an image with pixels from -1 to 1. By default a small one.
        discriminator: A model from such an image to a logit. By default a small one.
        noise: The number of draws per fake, at most 10,000.
        learning_rate: The learning rate of the generator and the discriminator. Each
            has Adam, with `beta_1=0.5`.
        discriminator_optimizer: A new optimizer for the discriminator, in place of its
            Adam. The authors' code has `keras.optimizers.SGD(0.01)`.
        value_range, data_format, seed: As for every augmentation.
        outputs: What the classifier puts out, as for `kh.uncertainty.mc_predict`.

    Example:
        >>> stages = [keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
        >>> model = keras.Sequential([keras.Input((8, 8, 3)), *stages])
        >>> kh.training.GMCEM(model).generate([0, 1, 1]).shape
        (3, 8, 8, 3)

    Reference:
        Tran, Pham, Carneiro, Palmer and Reid, 2017, https://arxiv.org/abs/1710.10564
    """

    _PARTS = ("model", "generator", "discriminator", "discriminator_optimizer")
    _ARGUMENTS = ("noise", "learning_rate", "value_range", "data_format", "seed")
    _LOGS = ("generator_loss", "discriminator_loss")
    _TAKES_IMAGES = _HAS_OWN_STEP = True

    def __init__(
        self,
        model: keras.Model,
        generator: keras.Model | None = None,
        discriminator: keras.Model | None = None,
        *,
        noise: int = 100,
        learning_rate: float = 2e-4,
        discriminator_optimizer: keras.Optimizer | None = None,
        value_range: ValueRange = (0, 255),
        data_format: str | None = None,
        seed: int | None = None,
        outputs: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, outputs, **kwargs)
        tasks.warn_of_own_loss(model, "GMCEM")
        self.noise = checks.integer("noise", noise, 1, 10_000)
        self.learning_rate = rate = checks.positive("learning_rate", learning_rate)
        self.value_range = ranges.check_value_range(value_range)
        self.data_format, self.seed = checks.data_format(data_format), checks.seed(seed)
        self._draws = seeds.for_layer("fakes", self.seed)
        self._generator = SideNetwork("generator", generator, rate)
        if not isinstance(optimizer := discriminator_optimizer, keras.Optimizer | None):
            rule = "a Keras optimizer, such as `keras.optimizers.SGD(0.01)`"
            raise checks.invalid("discriminator_optimizer", rule, optimizer)
        self._has_given_optimizer = optimizer is not None
        self._discriminator = Discriminator(
            "discriminator", discriminator, rate, optimizer=optimizer
        )
        self._build_like_model()

    @property
    def generator(self) -> keras.Model | None:
        return self._generator.network

    @property
    def discriminator(self) -> keras.Model | None:
        return self._discriminator.network

    @property
    def discriminator_optimizer(self) -> keras.Optimizer | None:
        """The one that was given, with loss scaling under `mixed_float16`."""
        return self._discriminator.optimizer if self._has_given_optimizer else None

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        shape, form = tuple(input_shape[1:]), self.data_format
        result = self.model.compute_output_spec(self._model_spec(input_shape))
        self._classes = max(2, keras.tree.flatten(result)[0].shape[-1])
        self._generated_shape = shape
        size = self.noise + self._classes
        self._generator.prepare(
            lambda: _networks.generator(size, shape, form), (size,), shape
        )
        self._discriminator.prepare(lambda: _networks.discriminator(shape, form), shape)

    def generate(self, labels: Any, seed: int | None = None) -> np.ndarray:
        """A float32 image in `value_range` for each class id in `labels`.

        It makes at most a million in one call.
        """
        if not self.built:
            raise ValueError("There is no generator before the first call or `fit`.")
        is_list = isinstance(labels, Sized) and getattr(labels, "ndim", 1) > 0
        if is_list and len(labels) > 10**6:
            raise ValueError(
                f"`labels` must have at most a million ids. Received: {len(labels):,}. "
                "Call `generate` for one part at a time."
            )
        ids = np.asarray(labels)
        if ids.shape == (0,):
            shape: Any = (0, *self._generated_shape)
            return np.zeros(shape, "float32")
        if ids.ndim != 1 or ids.dtype.kind not in "iu" or (ids // self._classes).any():
            rule = f"a list of class ids from 0 to {self._classes - 1}"
            raise checks.invalid("labels", rule, labels)
        random = seeds.generator("generate", seed)
        noise = random.standard_normal((len(ids), self.noise))
        codes = np.hstack([noise, ids[:, None] == np.arange(self._classes)])
        images = self._generator.network.predict(codes, verbose=0)
        return np.asarray(ranges.from_unit(images, self.value_range))

    def _fakes(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """As many fakes as `like` has labels, and theirs in the same form."""
        draws, count = Draws.next(self._draws), ops.shape(like)[0]
        ids = draws.below((count,), self._classes)
        hot = ops.one_hot(ids, self._classes, dtype="float32")
        noise = seeds.to_normal(draws.uniform((count, self.noise)))
        fakes = self._generator.run(ops.concatenate([noise, hot], 1), True)
        is_hot = len(like.shape) > 1 and like.shape[-1] != 1
        labels = hot if is_hot else ops.reshape(ids, ops.shape(like))
        return fakes, ops.cast(labels, like.dtype)

    def _train_generator(self, like: Tensor) -> Tensor:
        def loss() -> Tensor:
            fakes, labels = self._fakes(like)
            result = self(ranges.from_unit(fakes, self.value_range), training=False)
            self._log_probabilities(result)
            losses = example_losses(self.loss, labels, result)
            return ops.mean(self._discriminator.cost(fakes) + losses)

        return self._generator.descend(loss)

    def train_step(self, data: Any) -> dict[str, Tensor]:
        x, y, weights = self._labeled(data)
        self._watch_range(x, self.value_range)
        fakes, labels = self._fakes(y)
        real = ranges.to_unit(x, self.value_range)
        self._log("discriminator_loss", self._discriminator.learn(real, fakes))
        fakes = ranges.from_unit(fakes, self.value_range)
        images = ops.concatenate([ops.cast(x, "float32"), fakes])
        all_weights = None
        if weights is not None:
            all_weights = ops.concatenate([weights, ops.ones_like(weights)])
        loss, result = self._learn(images, ops.concatenate([y, labels]), all_weights)
        self._log("generator_loss", self._train_generator(y))
        count = ops.shape(x)[0]
        return self._report(loss, count, y, result[:count], weights)
