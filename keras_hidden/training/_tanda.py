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
from keras_hidden._core.model import copying, overrides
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


def _restore(
    load: Callable[..., Any], arguments: tuple, carried: dict[str, Any]
) -> Any:
    with keras.saving.custom_object_scope(carried):
        return load(*arguments)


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
            compile. At most 1,000.
        length: The transformations per sequence, at most 100.
        discriminator: A model that gives a logit for an image with pixels from -1 to 1,
            or for a vectorized text. By default a small one.
        vectorize: For text, an adapted `TextVectorization` that gives ids. By default
            the first 64 words are hashed.
        recurrent: Whether the generator is an LSTM, or draws each step independently.
        sequences: How many to try on each example, at most 100.
        discount: The weight of a later step's cost, per step.
        diversity: The weight of the term that punishes doing nothing. The distance is
            the mean squared error of pixels from 0 to 1, or the share of changed ids.
        distance_layer: The name or the index of a layer of the discriminator. The
            distance is then the mean squared error of that layer's outputs, as in the
            authors' code. -2 is the last hidden layer of the default networks.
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
        "distance_layer",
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
        distance_layer: str | int | None = None,
        learning_rate: float = 2e-4,
        value_range: ValueRange = (0, 255),
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        count = len(transformations) if isinstance(transformations, list | tuple) else 0
        if count > 1000:
            raise ValueError(
                f"`transformations` must have at most 1000 entries. Received: {count}. "
                "Let one function stand for several, and draw among them in it."
            )
        if count < 2 or not all(map(callable, transformations)):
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
        if not isinstance(distance_layer, str | None):
            fix = "It may also be a layer's name."
            distance_layer = checks.integer(
                "distance_layer", distance_layer, -10_000, 10_000, fix=fix
            )
        self.distance_layer = distance_layer
        self.learning_rate = rate = checks.positive("learning_rate", learning_rate)
        self.value_range = ranges.check_value_range(value_range)
        self.data_format, self.seed = checks.data_format(data_format), checks.seed(seed)
        self._draws = seeds.for_layer("sequences", self.seed)
        self._controller = Controller([count], length, recurrent, seed)
        self._discriminator = Discriminator("discriminator", discriminator, rate)
        self._images: ImageSequences | None = None
        if discriminator is not None and distance_layer is not None:
            self._find_distance_layer()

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
            length = None if self.vectorize else _networks.WORDS
            default = functools.partial(self._text_discriminator, length)
            self._discriminator.prepare(default, (length,), dtype="int64")
            return
        shape, form = self._image_shape(input_shape)[1:], self.data_format
        self._images = ImageSequences(list(self.transformations), **self._options())
        self._images.compute_output_shape(input_shape)
        self._discriminator.prepare(lambda: _networks.discriminator(shape, form), shape)

    def _text_discriminator(self, length: int | None) -> keras.Model:
        # This refuses a layer that is not adapted. `build` itself cannot, since a saved
        # model is built before its vocabulary is loaded.
        self._encoded(tf.constant(["a"]))
        ids = self.vectorize.vocabulary_size() if self.vectorize else _networks.WORD_IDS
        return _networks.text_discriminator(length, ids)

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

    def _find_distance_layer(self) -> keras.Layer:
        layers, wanted = self._discriminator.network.layers, self.distance_layer
        for index, layer in enumerate(layers):
            is_wanted = wanted in (layer.name, index, index - len(layers))
            if is_wanted and not isinstance(layer, keras.layers.InputLayer):
                return layer
        rule = "the name or the index of a layer after the discriminator's input"
        fix = f"Its layers are {[layer.name for layer in layers]}."
        raise checks.invalid("distance_layer", rule, wanted, fix)

    def _costs_and_features(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """One pass of the discriminator, which also shows `distance_layer`'s output."""
        outputs = []

        def record(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            outputs.append(call(*args, **kwargs))
            return outputs[-1]

        with overrides.intercepted(self._find_distance_layer(), record):
            costs = self._discriminator.cost(states)
        if len(outputs) != 1 or keras.tree.is_nested(outputs[0]):
            rule = "a layer that the discriminator calls once, and that has one output"
            raise checks.invalid("distance_layer", rule, self.distance_layer)
        return costs, ops.cast(outputs[0], "float32")

    def _costs(self, states: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        """Each state's cost, and its distance from the start: `(steps, count)`."""
        shape = (self.length + 1, count)
        if self.distance_layer is None:
            costs, compared = self._discriminator.cost(states), states
        else:
            costs, compared = self._costs_and_features(states)
        compared = ops.reshape(compared, (*shape, -1))
        if self.distance_layer is not None:
            gaps = ops.square(compared - compared[:1])
        elif self._images is not None:
            gaps = ops.square(compared - compared[:1]) / 4
        else:
            gaps = ops.not_equal(compared, compared[:1])
        distances = ops.mean(ops.cast(gaps, "float32"), 2)
        return ops.reshape(costs, shape) + self.diversity / (
            distances + 1e-6
        ), distances

    def _score_and_learn(
        self, states: Tensor, choices: Tensor, training: bool
    ) -> dict[str, Tensor]:
        """All of a step that can compile."""
        count = ops.shape(choices)[0]
        costs, distances = self._costs(states, count)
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

    def __reduce__(self) -> tuple:
        """Keras copies and pickles through a file, which holds no function itself.

        So the file names what is not a layer, and those objects travel beside it.
        """
        carried, saved = {}, []
        for index, transformation in enumerate(self.transformations):
            if isinstance(transformation, keras.Layer):
                saved.append(transformation)
            else:
                saved.append(name := f"tanda_transformation_{index}")
                carried[name] = transformation
        with overrides.replaced(self, "transformations", saved):
            return _restore, (*super().__reduce__(), carried)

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
