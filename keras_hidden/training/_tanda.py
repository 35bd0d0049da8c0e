"""TANDA: learns sequences of transformations that keep examples realistic."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks, seeds
from keras_hidden._core.data import ranges
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.lazy import tf
from keras_hidden._core.model import copying
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment import Augmentation, ImageSequences
from keras_hidden.text import TextSequences, text_states
from keras_hidden.training._shared import _base, _networks
from keras_hidden.training._shared._base import TrainingModel
from keras_hidden.training._shared._controller import Controller
from keras_hidden.training._shared._networks import Discriminator


def _hashed_words(texts: Tensor) -> Tensor:
    words = tf.strings.split(texts)
    ids = tf.strings.to_hash_bucket_fast(words, _networks.WORD_IDS - 1)
    return (ids + 1).to_tensor(shape=(None, _networks.WORDS))


@keras.saving.register_keras_serializable(package="keras_hidden")
class TANDA(TrainingModel):
    """Learns from unlabeled images or texts which transformations are safe to chain.

    A generator draws sequences, and a discriminator learns to tell their results from
    real examples. A state costs `-log D(state) + diversity / (distance + 1e-6)`, and
    the generator follows the policy gradient of each step's change in that cost.
    Compile it with an optimizer for the generator and no loss, and fit it on examples.
    Compiled metrics see the discriminator's scores, and a call gives those.
    TensorFlow only.

    Args:
        transformations: Small changes: functions from one NumPy image or one string to
            another, `kh.augment` layers, or `kh.text` augmenters. They need not
            compile.
        length: The transformations per sequence.
        discriminator: A model that gives a logit for an image with pixels from -1 to 1,
            or for a vectorized text. By default a small one.
        vectorize: For text, an adapted `TextVectorization` that gives ids. By default
            the first 64 words are hashed.
        recurrent: Whether the generator is an LSTM, or draws each step independently.
        sequences: How many to try on each example.
        discount: The weight of a later step's cost, per step.
        diversity: The weight of the term that punishes doing nothing. The distance is
            the mean squared error of pixels from 0 to 1, or the share of changed ids.
        learning_rate: The discriminator's learning rate.
        value_range, data_format, seed: As for every augmentation.

    Example:
        >>> tanda = kh.training.TANDA([np.fliplr, np.flipud], length=2)
        >>> tanda.compile(keras.optimizers.Adam(1e-3))
        >>> tanda.probabilities().round(1).tolist()
        [0.5, 0.5]

    Reference:
        Ratner, Ehrenberg, Hussain, Dunnmon and Ré, 2017,
        https://arxiv.org/abs/1709.01643
    """

    _PARTS = ("transformations", "discriminator", "vectorize")
    _ARGUMENTS = (
        "length",
        "recurrent",
        "sequences",
        "discount",
        "diversity",
        "learning_rate",
        "value_range",
        "data_format",
        "seed",
    )
    _LOGS = ("distance", "discriminator_loss")
    _HAS_OWN_STEP = True
    jit_compile: bool

    def __init__(
        self,
        transformations: Sequence[Callable[..., Any]],
        length: int = 5,
        *,
        discriminator: keras.Model | None = None,
        vectorize: keras.layers.TextVectorization | None = None,
        recurrent: bool = True,
        sequences: int = 2,
        discount: float = 0.5,
        diversity: float = 1e-3,
        learning_rate: float = 2e-4,
        value_range: ValueRange = (0, 255),
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        is_list = isinstance(transformations, list | tuple) and len(transformations) > 1
        if not is_list or not all(map(callable, transformations)):
            rule = "a list of two or more functions or layers"
            raise checks.invalid("transformations", rule, transformations)
        if not isinstance(vectorize, keras.layers.TextVectorization | None):
            raise checks.invalid("vectorize", "a TextVectorization layer", vectorize)
        self.transformations, self.vectorize = list(transformations), vectorize
        self.length = checks.integer("length", length, 1, 100)
        self.recurrent = checks.flag("recurrent", recurrent)
        self.sequences = checks.integer("sequences", sequences, 1, 100)
        self.discount = checks.number("discount", discount, 0, 1)
        self.diversity = checks.number("diversity", diversity, 0)
        self.learning_rate = rate = checks.positive("learning_rate", learning_rate)
        self.value_range = ranges.check_value_range(value_range)
        self.data_format, self.seed = checks.data_format(data_format), checks.seed(seed)
        self._draws = keras.random.SeedGenerator(seeds.make_key("sequences", self.seed))
        self._controller = Controller([len(transformations)], length, recurrent, seed)
        self._discriminator = Discriminator("discriminator", discriminator, rate)
        self._images: ImageSequences | None = None

    @property
    def discriminator(self) -> keras.Model | None:
        return self._discriminator.network

    def probabilities(self) -> np.ndarray:
        """Each transformation's share of the steps of 4,096 drawn sequences."""
        uniform = np.random.default_rng(0).random((4096, self.length))
        choices = np.ravel(self._controller.sample(uniform))
        return np.bincount(choices, minlength=len(self.transformations)) / len(choices)

    def augmenter(self, **options: Any) -> Augmentation | TextSequences:
        """An augmenter with a frozen copy of the generator, as it is now.

        For images it is a `kh.augment` layer, and takes the options of one. For text it
        works as `kh.text.EDA` does, and takes a `seed`.
        """
        if not self.built:
            raise ValueError("The generator has learned nothing yet. Call `fit` first.")
        controller = copying.copy(self._controller)
        controller.trainable = False
        parts = list(self.transformations), controller
        if self._images is None:
            return TextSequences(*parts, **options)
        return ImageSequences(*parts, **{**self._options(), **options})

    def _options(self) -> dict[str, Any]:
        return {"value_range": self.value_range, "data_format": self.data_format}

    def _trained(self) -> list[keras.Layer]:
        return [self._controller]

    def _training_data(self, x: Any, y: Any) -> tuple[Any, Any]:
        if self.loss is not None:
            raise ValueError("TANDA has its own loss. Compile it without one.")
        is_text = isinstance(x, list | np.ndarray) and len(x) and isinstance(x[0], str)
        return np.array(x, object) if is_text else x, y

    def build(self, input_shape: Shape) -> None:
        if tuple(input_shape[1:]) in ((), (1,)):
            ids = self._encoded(tf.constant(["a"]))
            length, size = ids.shape[1], _networks.WORD_IDS
            if self.vectorize:
                length, size = None, self.vectorize.vocabulary_size()
            default = functools.partial(_networks.text_discriminator, length, size)
            self._discriminator.prepare(default, (length,), dtype="int64")
            return
        shape, form = self._image_shape(input_shape)[1:], self.data_format
        self._images = ImageSequences(list(self.transformations), **self._options())
        self._images.compute_output_shape(input_shape)
        self._discriminator.prepare(lambda: _networks.discriminator(shape, form), shape)

    def _encoded(self, examples: Tensor) -> Tensor:
        """What the discriminator reads."""
        if self._images is not None:
            return ranges.to_unit(examples, self.value_range)
        if examples.dtype != tf.string:
            raise TypeError(f"TANDA takes images or strings. Received: {examples}")
        return (self.vectorize or _hashed_words)(tf.reshape(examples, [-1]))

    def _scores(self, encoded: Tensor) -> Tensor:
        return ops.exp(-self._discriminator.cost(encoded))[:, None]

    def call(self, examples: Tensor) -> Tensor:
        return self._scores(self._encoded(examples))

    def _states(self, x: Tensor, choices: Tensor, draws: Draws) -> Tensor:
        """All examples as they start, then all after the first step, and so on."""
        if self._images is not None:
            return self._images.states(x, draws, choices)
        follow = functools.partial(text_states, self.transformations)
        return tf.numpy_function(follow, [x, choices, draws.keys(1)], tf.string)

    def _score_and_learn(
        self, states: Tensor, choices: Tensor, training: bool
    ) -> dict[str, Tensor]:
        """All of a step that can compile."""
        count, steps = ops.shape(choices)[0], self.length + 1
        by_step = ops.reshape(states, (steps, count, -1))
        gaps = ops.not_equal(by_step, by_step[:1])
        if self._images is not None:
            gaps = ops.square(by_step - by_step[:1]) / 4
        distances = ops.mean(ops.cast(gaps, "float32"), 2)
        costs = ops.reshape(self._discriminator.cost(states), (steps, count))
        costs += self.diversity / (distances + 1e-6)
        real, fakes = states[:count], states[self.length * count :]
        scores = self._scores(ops.concatenate([real, fakes]))
        if training:
            later = np.arange(self.length) - np.arange(self.length)[:, None]
            discounts = np.triu(self.discount ** abs(later)).astype("float32")
            returns = ops.matmul(discounts, costs[1:] - costs[:-1])
            advantages = ops.mean(returns, 1, keepdims=True) - returns
            gradients = self._controller.gradients(choices, ops.transpose(advantages))
            gradients = list(map(self.optimizer.scale_loss, gradients))
            self.optimizer.apply(gradients, self._controller.weights)
            self._log("discriminator_loss", self._discriminator.learn(real, fakes))
            self._log("distance", distances[-1])
        truth = ops.cast(ops.arange(2 * count) < count, "float32")[:, None]
        return self._report(ops.mean(costs[-1]), count, truth, scores)

    def _step(self, data: Any, training: bool) -> dict[str, Tensor]:
        x = _base.repeated(self._unpack(data)[0], self.sequences)
        if training and self._images is not None:
            self._watch_range(x, self.value_range)
        # Validation always tries the same draws.
        fixed = ops.zeros((2,), "int32")
        draws = Draws.next(self._draws) if training else Draws(self._draws, fixed)
        choices = self._controller.sample(draws.uniform((ops.shape(x)[0], self.length)))
        states = self._encoded(self._states(x, choices, draws))
        step: Any = self._score_and_learn
        if self.jit_compile:
            step = tf.function(step, jit_compile=True, autograph=False)
        return step(states, choices, training)

    def train_step(self, data: Any) -> dict[str, Tensor]:
        return self._step(data, True)

    def test_step(self, data: Any) -> dict[str, Tensor]:
        return self._without_own_logs(self._step(data, False))

    # The transformations, and reading strings, stay outside XLA.

    def _uncompiled(self, make: Callable[[bool], Any], force: bool) -> Any:
        wanted, self.jit_compile = self.jit_compile, False
        try:
            return make(force)
        finally:
            self.jit_compile = wanted

    def make_train_function(self, force: bool = False) -> Any:
        return self._uncompiled(super().make_train_function, force)

    def make_test_function(self, force: bool = False) -> Any:
        return self._uncompiled(super().make_test_function, force)

    def make_predict_function(self, force: bool = False) -> Any:
        return self._uncompiled(super().make_predict_function, force)
