"""Unsupervised data augmentation: consistency on unlabeled examples."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks, seeds, tensorflow_glue
from keras_hidden._core.data import epochs
from keras_hidden._core.data.labels import class_ids
from keras_hidden._core.data.source import Source
from keras_hidden._core.lazy import tf
from keras_hidden._core.model import tasks
from keras_hidden._core.typing import Tensor
from keras_hidden.augment import (
    Augmentation,
    Compose,
    Cutout,
    Trait,
    hooks,
    search_space,
)
from keras_hidden.text import TextAugmenter
from keras_hidden.training._shared._empty import require_examples
from keras_hidden.training._shared._wrapper import ModelWrapper

LABELED, UNLABELED, AUGMENTED = "labeled", "unlabeled", "augmented"
_ANNEALINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda s: s,
    "exp": lambda s: ops.exp(5 * (s - 1)),
    "log": lambda s: 1 - ops.exp(-5 * s),
}


def _is_streamed(inputs: Any) -> bool:
    return isinstance(inputs, dict) and set(inputs) == {LABELED, UNLABELED, AUGMENTED}


@keras.saving.register_keras_serializable(package="keras_hidden")
class UDA(ModelWrapper):
    """Trains a classifier to predict the same for unlabeled data and its augmentation.

    It adds `weight` times the mean Kullback-Leibler divergence from the sharpened
    prediction for an unlabeled example, held constant, to that for its augmentation.
    Fit it on `trainer.stream(labeled, unlabeled)`. The logs gain `consistency`, that
    mean, and `confident`, the share of unlabeled examples that counted.

    Args:
        model: A classifier of images or text. It is trained in place, and stays
            available as `.model`.
        weight: The factor on the divergence term.
        temperature: Divides the logits of the constant prediction; 1 sharpens nothing.
        confidence: An example counts if its top probability, unsharpened, exceeds this.
        annealing: `"linear"`, `"exp"` or `"log"` leaves out labeled examples whose true
            class is more probable than a threshold, which rises from chance to 1 over
            the epochs of `fit`. `"exp"` holds back most, and suits the fewest labels.
        outputs: What the classifier puts out, as for `kh.uncertainty.mc_predict`.

    Example:
        >>> stages = [keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
        >>> trainer = kh.training.UDA(keras.Sequential(stages))
        >>> trainer.compile("adam", "sparse_categorical_crossentropy")
        >>> x, noise = np.ones((70, 3), "float32"), kh.augment.GaussianNoise(0.1)
        >>> data = trainer.stream((x[:2], [0, 1]), x, noise, batch_size=2)
        >>> len(data), sorted(trainer.fit(data, shuffle=False, verbose=0).history)
        (5, ['confident', 'consistency', 'loss'])

    Reference:
        Xie, Dai, Hovy, Luong and Le, 2019, https://arxiv.org/abs/1904.12848
    """

    _ARGUMENTS = ("weight", "temperature", "confidence", "annealing")
    _LOGS = ("consistency", "confident")

    def __init__(
        self,
        model: keras.Model,
        *,
        weight: float = 1.0,
        temperature: float = 0.4,
        confidence: float = 0.8,
        annealing: str | None = None,
        outputs: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, outputs, **kwargs)
        self.weight = checks.number("weight", weight, 0)
        self.temperature = checks.positive("temperature", temperature)
        self.confidence = checks.number("confidence", confidence, 0, 0.9999)
        if annealing is not None:
            checks.choice("annealing", annealing, _ANNEALINGS)
        self.annealing = annealing
        # The share of the training that is done, and that of one step.
        self._progress = self._add_state("progress", np.array([1.0, 0.0]))
        self._build_like_model()

    @tensorflow_glue.without_autograph
    def stream(
        self,
        labeled: Any,
        unlabeled: Any,
        augment: Any = None,
        *,
        batch_size: int = 32,
        ratio: int = 7,
        then: Augmentation | None = None,
        preprocess: Callable[[Tensor], Tensor] | None = None,
        seed: int | None = None,
    ) -> tf.data.Dataset:
        """Joins both kinds of data for `fit`. An epoch is one pass over the longer.

        A generator cannot start again, so it sets the length of the epoch.

        Args:
            labeled: `(x, y)`, the same with weights, or a batched dataset of either.
            unlabeled: Examples, or a batched dataset of them. Labels are ignored.
            augment: A `kh.augment` layer or a `kh.text` augmenter, for the unlabeled
                examples. For raw images the default is the paper's: two random ops,
                then Cutout.
            batch_size: The labeled examples per step, if they are arrays.
            ratio: The unlabeled examples per labeled one, if they are arrays; at most
                10,000.
            then: A `kh.augment` layer for all images after that: the labeled, the
                unlabeled and the augmented ones, each with draws of its own. The
                authors' code flips and crops here.
            preprocess: Applied to all inputs afterwards, such as `TextVectorization`.
                A task needs none: `fit` applies its preprocessor.
            seed: Makes the order, the default augmentation and `then` repeatable.
        """
        batch_size = checks.batch_size(batch_size)
        ratio, seed = checks.integer("ratio", ratio, 1, 10_000), checks.seed(seed)
        if not (preprocess is None or callable(preprocess)):
            raise checks.invalid("preprocess", "a layer or a function", preprocess)
        own = getattr(self.model, "preprocessor", None)
        if preprocess is own and tasks.is_task(self):
            preprocess = None  # Or `fit` would apply it a second time.
        if any(
            hooks.has_trait(one, Trait.MIXES_EXAMPLES) for one in hooks.check_then(then)
        ):
            rule = "a `kh.augment` layer that mixes no examples"
            raise checks.invalid("then", rule, then)
        is_generator = isinstance(labeled, Iterator)
        labeled_leads = is_generator and not isinstance(unlabeled, Iterator)
        labeled = _dataset(labeled, self.model, batch_size, LABELED, seed)
        if not isinstance(labeled.element_spec, tuple) or len(labeled.element_spec) < 2:
            raise checks.invalid("labeled", "`(x, y)` or a dataset of those", labeled)
        examples = _dataset(unlabeled, self.model, batch_size * ratio, UNLABELED, seed)
        examples = examples.map(lambda first, *_: first)
        if not isinstance(examples.element_spec, tf.TensorSpec):
            rule = "one array, or a dataset of them"
            raise checks.invalid("unlabeled", rule, examples)
        if then is not None and examples.element_spec.dtype == tf.string:
            raise checks.invalid("then", "left out for text", then)
        augment = augment or _default_augmentation(examples.element_spec, seed)
        pairs = _pairs(examples, augment)

        @tensorflow_glue.without_autograph
        def join(batch: tuple[Tensor, ...], pair: tuple[Tensor, Tensor]) -> tuple:
            inputs = {LABELED: batch[0], AUGMENTED: pair[0], UNLABELED: pair[1]}
            return (inputs, *batch[1:])

        @tensorflow_glue.without_autograph
        def preprocessed(inputs: dict[str, Tensor], *targets: Tensor) -> tuple:
            assert preprocess is not None
            return ({name: preprocess(x) for name, x in inputs.items()}, *targets)

        # Where a length is unknown, the unlabeled data sets the epoch, unless it alone
        # can start again.
        if labeled_leads or 0 < pairs.cardinality() < labeled.cardinality():
            joined = tf.data.Dataset.zip(labeled, pairs.repeat())
        else:
            joined = tf.data.Dataset.zip(labeled.repeat(), pairs)
        joined = joined.map(join)
        if then is not None:
            joined = _augment_all(joined, then, seed)
        if preprocess is not None:
            joined = joined.map(preprocessed)
        return epochs.prefetched(joined)

    def _begin_epoch(self, epoch: int, epochs: int, steps: int | None) -> None:
        self._progress.assign([epoch / epochs, 1 / (epochs * steps) if steps else 0])

    def _end_epoch(self, logs: dict[str, float]) -> None:
        self._progress.assign([self._progress.numpy()[0], 0])

    def preprocess_samples(
        self, x: Any, y: Any = None, sample_weight: Any = None
    ) -> Any:
        """What `fit`, `evaluate` and `predict` do to a batch before their step."""
        if not _is_streamed(x):
            return super().preprocess_samples(x, y, sample_weight)
        labeled, y, weights = tasks.preprocess(self.model, x[LABELED], y, sample_weight)
        inputs = {LABELED: labeled}
        for name in (UNLABELED, AUGMENTED):
            inputs[name] = tasks.preprocess(self.model, x[name])[0]
        return keras.utils.pack_x_y_sample_weight(inputs, y, weights)

    def _model_inputs(self, inputs: Any) -> Any:
        inputs = inputs[LABELED] if _is_streamed(inputs) else inputs
        return super()._model_inputs(inputs)

    def _annealed(self, y: Tensor, result: Tensor, weights: Tensor) -> Tensor:
        logs = ops.stop_gradient(self._log_probabilities(result))
        true = ops.take_along_axis(logs, class_ids(y)[:, None], 1)[:, 0]
        done, step = ops.unstack(ops.convert_to_tensor(self._progress))
        self._progress.assign(ops.stack([ops.minimum(done + step, 1), step]))
        chance, rise = 1 / logs.shape[1], _ANNEALINGS[str(self.annealing)](done)
        kept = ops.cast(ops.exp(true) <= chance + rise * (1 - chance), "float32")
        # Keras divides by the number of all rows.
        kept *= ops.sum(ops.ones_like(kept)) / ops.maximum(ops.sum(kept), 1)
        if weights is None:
            return kept
        return kept * ops.cast(ops.reshape(weights, (-1,)), "float32")

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        if training and not _is_streamed(x):
            raise ValueError(
                "UDA needs unlabeled data too. Fit it on "
                "`trainer.stream(labeled, unlabeled)`."
            )
        if training and self.annealing:
            sample_weight = self._annealed(y, y_pred, sample_weight)
        loss = super().compute_loss(x, y, y_pred, sample_weight, training)
        if not training:
            return loss
        unlabeled = super().call(x[UNLABELED], training=True)
        clean = ops.stop_gradient(self._log_probabilities(unlabeled))
        logs = self._log_probabilities(super().call(x[AUGMENTED], training=True))
        counts = ops.cast(ops.exp(ops.max(clean, 1)) > self.confidence, "float32")
        target = ops.log_softmax(clean / self.temperature)
        divergence = counts * ops.sum(ops.exp(target) * (target - logs), 1)
        self._log("consistency", divergence)
        self._log("confident", counts)
        mean = ops.sum(divergence) / ops.maximum(ops.sum(ops.ones_like(counts)), 1)
        return loss + self.weight * mean / tensorflow_glue.replicas()


def _dataset(
    data: Any, model: keras.Model, batch_size: int, role: str, seed: int | None
) -> tf.data.Dataset:
    require_examples(role, data)
    key = seeds.make_key(role, seed)
    data = Source(data, model, name=role, batch_size=batch_size, seed=key)
    if not data.is_arrays:
        return data.dataset()
    passes = epochs.Epochs(key, seed is not None)
    return passes.batches(data, batch_size, True)


def _default_augmentation(spec: tf.TensorSpec, seed: int | None) -> Augmentation:
    if spec.dtype == tf.string or spec.shape.rank != 4:
        raise ValueError(
            "`augment` has a default for batches of images only, but the unlabeled "
            f"data is {spec}. Batch a dataset first. For text, pass "
            "`kh.text.BackTranslation` or `kh.text.EDA`."
        )
    is_first = checks.data_format(None) == "channels_first"
    sides = [side or 32 for side in (spec.shape[2:] if is_first else spec.shape[1:3])]
    two_ops = search_space.SampledOps(search_space.SEARCHED, range(1, 10), 2)
    return Compose([two_ops, Cutout(max(2, min(sides) // 2))], seed=seed)


def _augment_all(
    joined: tf.data.Dataset, layer: Augmentation, seed: int | None
) -> tf.data.Dataset:
    """Applies `layer` to each of the three inputs, with other draws for each."""
    key = hooks.key_of(layer) if seed is None else seeds.make_key("then", seed)
    passes = epochs.Epochs(key, seed is not None or layer.seed is not None)

    def apply(element: tuple, step_seed: Tensor, _epoch: Tensor) -> tuple:
        inputs, *targets = element
        own_seeds = tf.unstack(tf.random.split(step_seed, 3))
        results = {
            name: hooks.apply(layer, inputs[name], own_seed)
            for name, own_seed in zip(
                (LABELED, UNLABELED, AUGMENTED), own_seeds, strict=True
            )
        }
        return (results, *targets)

    return epochs.map_seeded(passes.beside(joined), apply)


def _pairs(examples: tf.data.Dataset, augment: Any) -> tf.data.Dataset:
    """Each batch's augmentation, and the batch."""
    if isinstance(augment, TextAugmenter):
        return augment.stream(examples.map(lambda u: (u, u)), probability=1.0)
    is_layer = isinstance(augment, Augmentation)
    if not is_layer or hooks.has_trait(augment, Trait.MIXES_EXAMPLES):
        rule = "a `kh.augment` layer that mixes no examples, or a `kh.text` augmenter"
        raise checks.invalid("augment", rule, augment)
    pairs = augment.stream(examples.map(lambda u: {"images": u, hooks.UNAUGMENTED: u}))

    # As in validation: a crop becomes a centre crop.
    @tensorflow_glue.without_autograph
    def unpack(pair: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        return pair["images"], augment(pair[hooks.UNAUGMENTED], training=False)

    return pairs.map(unpack)
