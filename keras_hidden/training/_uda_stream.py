"""Joins labeled examples, unlabeled ones and their augmentations into one dataset."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_hidden._core import checks, seeds, tensorflow_glue
from keras_hidden._core.data import epochs, py_datasets, sampling
from keras_hidden._core.data.epochs import Dataset
from keras_hidden._core.typing import Tensor
from keras_hidden.augment import Compose, Cutout
from keras_hidden.augment._engine._base import Augmentation
from keras_hidden.augment._engine._stage import Trait
from keras_hidden.augment._policies import _search_space
from keras_hidden.text._base import TextAugmenter

LABELED, UNLABELED, AUGMENTED = "labeled", "unlabeled", "augmented"


def _batches(
    data: Any, model: keras.Model, batch_size: int, role: str, seed: int | None
) -> Dataset:
    if isinstance(data, sampling.Files):
        key = seeds.make_key(role, seed)
        return sampling.for_model(data, model, batch_size=batch_size, seed=key)
    if isinstance(data, tf.data.Dataset):
        return data
    if isinstance(data, keras.utils.PyDataset):
        return py_datasets.to_dataset(data)
    passes = epochs.Epochs(seeds.make_key(role, seed), seed is not None)
    return passes.number(data, batch_size, True).map(lambda _, batch: batch)


def _default(spec: tf.TensorSpec, seed: int | None) -> Augmentation:
    if spec.dtype == tf.string or spec.shape.rank != 4:
        raise ValueError(
            "`augment` has a default for batches of images only, but the unlabeled "
            f"data is {spec}. Batch a dataset first. For text, pass "
            "`kh.text.BackTranslation` or `kh.text.EDA`."
        )
    is_first = checks.data_format(None) == "channels_first"
    sides = [side or 32 for side in (spec.shape[2:] if is_first else spec.shape[1:3])]
    stages = [
        _search_space.Ops(_search_space.SEARCHED, range(1, 10), 2),
        Cutout(max(2, min(sides) // 2)),
    ]
    return Compose(stages, seed=seed)


def _pairs(examples: Dataset, augment: Any) -> Dataset:
    """Each batch's augmentation, and the batch."""
    if isinstance(augment, TextAugmenter):
        return augment.stream(examples.map(lambda u: (u, u)), probability=1.0)
    if not isinstance(augment, Augmentation) or augment._find(Trait.MIXES_EXAMPLES):
        rule = "a `kh.augment` layer that mixes no examples, or a `kh.text` augmenter"
        raise checks.invalid("augment", rule, augment)
    pairs = augment.stream(examples.map(lambda u: {"images": u, "clean": u}))

    # As in validation: a crop becomes a centre crop.
    @tensorflow_glue.without_autograph
    def unpack(pair: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        return pair["images"], augment(pair["clean"], training=False)

    return pairs.map(unpack)


@tensorflow_glue.without_autograph
def stream(
    model: keras.Model,
    labeled: Any,
    unlabeled: Any,
    augment: Any,
    batch_size: int,
    ratio: int,
    preprocess: Callable[[Tensor], Tensor] | None,
    seed: int | None,
) -> Dataset:
    batch_size = checks.batch_size(batch_size)
    ratio, seed = checks.integer("ratio", ratio, 1), checks.seed(seed)
    if not (preprocess is None or callable(preprocess)):
        raise checks.invalid("preprocess", "a layer or a function", preprocess)
    labeled = _batches(labeled, model, batch_size, LABELED, seed)
    if not isinstance(labeled.element_spec, tuple) or len(labeled.element_spec) < 2:
        raise checks.invalid("labeled", "`(x, y)` or a dataset of those", labeled)
    examples = _batches(unlabeled, model, batch_size * ratio, UNLABELED, seed)
    examples = examples.map(lambda first, *_: first)
    if not isinstance(examples.element_spec, tf.TensorSpec):
        raise checks.invalid("unlabeled", "one array, or a dataset of them", examples)
    pairs = _pairs(examples, augment or _default(examples.element_spec, seed))

    @tensorflow_glue.without_autograph
    def join(batch: tuple[Tensor, ...], pair: tuple[Tensor, Tensor]) -> tuple[Any, ...]:
        inputs = {LABELED: batch[0], AUGMENTED: pair[0], UNLABELED: pair[1]}
        if preprocess is not None:
            inputs = {name: preprocess(value) for name, value in inputs.items()}
        return (inputs, *batch[1:])

    # Where a length is unknown, the unlabeled data sets the epoch.
    if 0 < pairs.cardinality() < labeled.cardinality():
        joined = Dataset.zip(labeled, pairs.repeat())
    else:
        joined = Dataset.zip(labeled.repeat(), pairs)
    return epochs.prefetched(joined.map(join))
