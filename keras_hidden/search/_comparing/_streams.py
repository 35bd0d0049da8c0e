"""Makes the batches that one run trains on, and those that it is scored on."""

from __future__ import annotations

from typing import Any

import keras

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.data.source import Examples, Source
from keras_hidden._core.lazy import tf
from keras_hidden.augment import Compose, ImageFiles, Resize, Trait, hooks
from keras_hidden.search._comparing import _data_checks, _split
from keras_hidden.search._comparing._split import Split, Validation
from keras_hidden.search._comparing._techniques import Technique


def _composed(layers: list[keras.Layer], seed: int) -> Compose:
    """With `Normalize` last, since a technique's layers follow the common ones."""

    def rescales(layer: keras.Layer) -> bool:
        return hooks.has_trait(Compose([layer]), Trait.LEAVES_RANGE)

    return Compose(sorted(layers, key=rescales), seed=seed)


def _for_files(technique: Technique, size: Any, seed: int) -> Compose:
    """Files are stretched to the model's size first, unless a layer sizes them."""
    layers = list(technique.layers)
    if not (layers and hooks.resizes(Compose(layers))):
        layers.insert(0, Resize(size))
    return _composed(layers, seed)


def mixes_labels(technique: Technique) -> bool:
    layers = list(technique.layers)
    return bool(layers) and hooks.has_trait(Compose(layers), Trait.MIXES_LABELS)


def _resampled(technique: Technique, split: Split, model: keras.Model) -> Any:
    train = split.train
    for resample in technique.resamplers:
        if not isinstance(train, Examples):
            train = _split.in_memory(Source(train, model), "a resampler")
        result = resample(train.inputs, train.labels)
        if tensorflow_glue.is_dataset(result):
            train = result
            continue
        if not isinstance(result, tuple) or len(result) not in (2, 3):
            raise TypeError(
                "A function of `(x, y)` must return `(x, y)`, `(x, y, weights)` or a "
                f"dataset. Received: {type(result)}"
            )
        if train.weights is not None and len(result) == 2:
            raise ValueError("A resampler would lose the sample weights of `data`.")
        before, train = train, _split.in_memory(Source(result), "a resampler")
        _data_checks.warn_if_rescaled(before, train)
    return train


def training(
    technique: Technique, split: Split, model: keras.Model, key: int
) -> tf.data.Dataset:
    """One pass. For one `key`, all techniques get the examples in one order."""
    train, size = _resampled(technique, split, model), split.batch_size
    if isinstance(train, ImageFiles):
        augment = _for_files(technique, split.image_size, key)
        return augment.stream(train, batch_size=size, shuffle=True)
    if isinstance(train, Examples):
        batches = _split.batches_of(train, size, key)
    else:
        batches = Source(train).dataset()
    for augmenter in technique.text_augmenters:
        batches = augmenter.stream(batches)
    if technique.layers:
        batches = _composed(list(technique.layers), key).stream(batches)
    return batches


def acts_on_validation(technique: Technique) -> bool:
    if not technique.layers or not technique.changes_validation:
        return False
    traits = Trait.ALWAYS_ACTS | Trait.MIXES_LABELS | Trait.LEAVES_RANGE
    return hooks.has_trait(Compose(list(technique.layers)), traits)


def validation(technique: Technique, split: Split) -> tf.data.Dataset:
    """It passes the technique's layers as in inference: a crop takes the centre."""
    sizes = split.batch_size, split.has_fixed_batch
    if not acts_on_validation(technique):
        return split.validation.dataset(*sizes)
    if (files := split.validation_files) is not None:
        augment = _for_files(technique, split.validation.image_size(), 0)
        stream = Source(augment.stream(files, training=False), name="validation_data")
        return Validation.read(stream, True).dataset(*sizes)
    augment = _composed(list(technique.layers), 0)
    return augment.stream(split.validation.dataset(*sizes), training=False)
