"""The ways into a text augmenter: a call, and a stream."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from keras_hidden._core import checks, seeds, tensorflow_glue
from keras_hidden._core.data import epochs
from keras_hidden._core.data.source import Source
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor


def decode(texts: Any) -> list[str]:
    """The strings of a tensor of any shape. Bytes that are not UTF-8 survive."""
    flat = np.asarray(texts, object).flat
    return [text.decode(errors="surrogateescape") for text in flat]


def encode(texts: list[str], shape: tuple[int, ...]) -> np.ndarray:
    encoded = [text.encode(errors="surrogateescape") for text in texts]
    return np.array(encoded, object).reshape(shape)


def _texts_of(element: Any) -> Any:
    return element[0] if isinstance(element, tuple) else element


def _all_texts(data: Source, batch_size: int | None) -> Iterator[str]:
    """A pass that the stream does not count. Unless it is read, it costs nothing."""
    for _, batch in epochs.Epochs(0).number(data, batch_size, False):
        yield from decode(_texts_of(batch))


def _listed(texts: Any) -> list[str]:
    is_list = isinstance(texts, Iterable) and not isinstance(texts, bytes | dict)
    is_tf = tensorflow_glue.is_dataset(texts) or tensorflow_glue.is_tensor(texts)
    if not is_list or is_tf:
        raise TypeError(
            "`texts` must be a string or a list of strings. Received: "
            f"{type(texts).__name__}. For a dataset, use `stream`."
        )
    texts = list(texts)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(
                f"`texts` must hold strings only. Received: texts[{index}]={text!r}"
            )
    return list(map(str, texts))


class TextAugmenter:
    """Subclasses define `_variants`."""

    # How many a call gives by default.
    variants = 4

    def __init__(self, seed: int | None) -> None:
        self.seed = checks.seed(seed)
        self._key = seeds.make_key(type(self).__name__, self.seed)
        self._calls = itertools.count()

    def _variants(
        self, texts: list[str], count: int, draws: random.Random
    ) -> list[list[str]]:
        raise NotImplementedError

    def _one_each(self, texts: list[str], draws: random.Random) -> list[str]:
        """What a stream puts in place of these texts."""
        return [variant for (variant,) in self._variants(texts, 1, draws)]

    def _prepare(self, texts: Iterable[str]) -> None:
        """Is called with all texts of a stream, if their number is known."""

    def __call__(self, texts: str | Iterable[str], variants: int | None = None) -> Any:
        """Gives a list of variants for a string, and a list of those for a list.

        The original is not added to them.
        """
        count = self.variants if variants is None else variants
        count = checks.integer("variants", count, 1)
        draws = random.Random(f"{self._key} call {next(self._calls)}")
        if isinstance(texts, str):
            return self._variants([str(texts)], count, draws)[0]
        return self._variants(_listed(texts), count, draws)

    @tensorflow_glue.without_autograph
    def stream(
        self,
        data: Any,
        *,
        batch_size: int | None = None,
        shuffle: bool = False,
        probability: float = 0.8,
    ) -> tf.data.Dataset:
        """Puts a variant in the place of each text, drawn anew in every epoch.

        Args:
            data: A dataset, batched or not, or lists: of texts, `(texts, labels)` or
                `(texts, labels, weights)`.
            batch_size: Batches lists (by 32 unless given) or an unbatched dataset.
            shuffle: Whether lists come in a new order each epoch.
            probability: The chance that a text is replaced. The default equals
                training on each original and four variants.
        """
        probability = checks.number("probability", probability, 0, 1)
        passes, data = epochs.Epochs(self._key), Source(data)
        numbered = passes.number(data, batch_size, shuffle)
        spec = _texts_of(numbered.element_spec[1])
        if not isinstance(spec, tf.TensorSpec) or spec.dtype != tf.string:
            raise TypeError(
                "`data` must hold strings, or tuples that start with them. Received: "
                f"{spec}. Augment before `TextVectorization`."
            )
        if numbered.cardinality() > 0 and probability:
            self._prepare(_all_texts(data, batch_size))

        def replace(array: Any, seed: np.ndarray) -> np.ndarray:
            texts, draws = decode(array), random.Random(seed.tobytes())
            chosen = [i for i in range(len(texts)) if draws.random() < probability]
            variants = self._one_each([texts[i] for i in chosen], draws)
            for index, variant in zip(chosen, variants, strict=True):
                texts[index] = variant
            return encode(texts, np.asarray(array, object).shape)

        def augment(element: Any, seed: Tensor, epoch: Tensor) -> Any:
            texts = tf.numpy_function(replace, [_texts_of(element), seed], tf.string)
            texts = tf.ensure_shape(texts, spec.shape)
            return (texts, *element[1:]) if isinstance(element, tuple) else texts

        return passes.finish(epochs.map_seeded(numbered, augment))
