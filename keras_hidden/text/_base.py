"""The ways into a text augmenter: a call, and a stream."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from keras_hidden._core import checks, seeds, tensorflow_glue
from keras_hidden._core.data import epochs
from keras_hidden._core.data.source import Source
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor

# The paper's most is 32 per text.
MOST_VARIANTS = 100_000
_MOST_VARIANTS_IN_A_CALL = 10**8
# A forked process inherits this number, and has another itself.
_IMPORTING_PROCESS = os.getpid()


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
    for batch in epochs.Epochs(0).batches(data, batch_size, False):
        yield from decode(_texts_of(batch))


def _no_string(name: str, index: int, value: Any) -> TypeError:
    return TypeError(
        f"`{name}` must hold strings only. Received: texts[{index}]={value!r:.200}. "
        "If a text is missing, leave its row out or make it empty, as by pandas's "
        '`dropna()` or `fillna("")`.'
    )


def _listed(texts: Any) -> list[str]:
    is_list = isinstance(texts, Iterable) and not isinstance(texts, bytes | dict)
    is_tf = tensorflow_glue.is_dataset(texts) or tensorflow_glue.is_tensor(texts)
    if not is_list or is_tf or getattr(texts, "ndim", 1) != 1:
        raise TypeError(
            "`texts` must be a string or a list of strings. Received: "
            f"{type(texts).__name__}. Of a table, pass one column. For a dataset, use "
            "`stream`."
        )
    texts = list(texts)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise _no_string("texts", index, text)
    return list(map(str, texts))


def _refuse_missing(texts: Any) -> None:
    """Among texts, NumPy would make "nan" of NaN, and TensorFlow fail on `None`."""
    if hasattr(texts, "isna"):
        values = texts.to_numpy(object).ravel()
        gaps = np.asarray(texts.isna()).ravel()
        if gaps.any():
            row = int(gaps.argmax()) // (len(values) // len(texts))
            raise _no_string("data", row, values[gaps.argmax()])
        texts = values
    if isinstance(texts, np.ndarray) and texts.dtype == object:
        texts = texts.ravel().tolist()
    if isinstance(texts, list):
        has_text = any(isinstance(text, str | bytes) for text in texts)
        for index, text in enumerate(texts):
            if text is None or (has_text and not isinstance(text, Iterable)):
                raise _no_string("data", index, text)


class _Calls:
    """Numbers the calls. It has no lock, which a fork or a copy could find held."""

    def __init__(self, start: int = 0) -> None:
        self._numbers, self._done = itertools.count(start), start

    def __reduce__(self) -> tuple[Any, ...]:
        return _Calls, (self._done,)

    def __next__(self) -> int:
        number = next(self._numbers)
        self._done = number + 1
        return number


class TextAugmenter:
    """Subclasses define `_variants`."""

    # How many a call gives by default.
    variants = 4

    def __init__(self, seed: int | None) -> None:
        self.seed = checks.seed(seed)
        self._key = seeds.make_key(type(self).__name__, self.seed)
        self._calls = _Calls()
        self._process = os.getpid()

    def _draws(self) -> random.Random:
        """The draws of one call."""
        process = os.getpid()
        is_worker = process != _IMPORTING_PROCESS or multiprocessing.parent_process()
        if is_worker and process != self._process:
            # Every worker of every epoch starts from the same copy of this object.
            return random.Random()
        return random.Random(f"{self._key} call {next(self._calls)}")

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
        count = checks.integer("variants", count, 1, MOST_VARIANTS)
        if isinstance(texts, str):
            return self._variants([str(texts)], count, self._draws())[0]
        texts = _listed(texts)
        if len(texts) * count > _MOST_VARIANTS_IN_A_CALL:
            raise ValueError(
                f"One call makes at most {_MOST_VARIANTS_IN_A_CALL:,} variants. "
                f"Received: {len(texts):,} texts and variants={count}. Use `stream`."
            )
        return self._variants(texts, count, self._draws()) if texts else []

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
        _refuse_missing(_texts_of(data))
        passes, data = epochs.Epochs(self._key, self.seed is not None), Source(data)
        numbered = passes.number(data, batch_size, shuffle)
        spec = _texts_of(numbered.element_spec[0])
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
