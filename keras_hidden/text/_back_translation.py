"""Back-translation: paraphrases by way of another language."""

import os
import random
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import keras

from keras_hidden._core import checks, seeds
from keras_hidden.text._base import TextAugmenter
from keras_hidden.text._cache import Cache
from keras_hidden.text._translator import Translator, split_text

Translate: TypeAlias = Callable[[list[str]], Sequence[str]]
# A text or a sentence, and the number of the variant that is wanted of it.
Request: TypeAlias = tuple[str, int]

_DEFAULTS = ("Helsinki-NLP/opus-mt-en-fr", "Helsinki-NLP/opus-mt-fr-en")
_RULE = "take a list of strings, and give a list of as many"


def _translate_function(name: str, value: Any) -> Translate:
    if isinstance(value, str | os.PathLike):
        return Translator(value)
    if not callable(value):
        raise checks.invalid(name, "a function, or a model's name or folder", value)
    return value


def _cache_name(function: Translate) -> str:
    """What the cache knows a function by."""
    if isinstance(function, Translator):
        return repr(function)
    return getattr(function, "__qualname__", type(function).__qualname__)


class BackTranslation(TextAugmenter):
    """Translates each sentence into another language and back, to paraphrase it.

    A text has a fixed list of variants, each translated once. A stream draws among the
    first `variants` of them.

    Args:
        forward: A function from a list of sentences to their translations, a
            `Translator`, or the name or folder of a Hugging Face model. It should
            sample, or all variants will be equal. By default, OPUS-MT's English to
            French.
        backward: The same for the way back.
        variants: How many to make of each text.
        batch_size: The most sentences per call of a function.
        cache: A folder that keeps every finished batch, for later and interrupted runs.
        seed: Makes a `Translator`'s samples, and every stream, repeatable.
        verbose: Whether to show a progress bar.

    Example:
        >>> there = lambda texts: [text.replace("large", "grand") for text in texts]
        >>> back = lambda texts: [text.replace("grand", "big") for text in texts]
        >>> kh.text.BackTranslation(there, back, verbose=0)("A large dog. It ran.", 1)
        ['A big dog. It ran.']

    Reference:
        Xie, Dai, Hovy, Luong and Le, 2019, https://arxiv.org/abs/1904.12848
    """

    def __init__(
        self,
        forward: Translate | str | os.PathLike | None = None,
        backward: Translate | str | os.PathLike | None = None,
        *,
        variants: int = 4,
        batch_size: int = 32,
        cache: str | os.PathLike | None = None,
        seed: int | None = None,
        verbose: int = 1,
    ) -> None:
        super().__init__(seed)
        self.variants = checks.integer("variants", variants, 1)
        self.batch_size = checks.integer("batch_size", batch_size, 1)
        self.verbose = checks.verbose(verbose)
        if not isinstance(cache, str | os.PathLike | None):
            raise checks.invalid("cache", "a folder", cache)
        if (forward is None) != (backward is None):
            raise ValueError("Give both `forward` and `backward`, or neither.")
        if forward is None:
            forward, backward = _DEFAULTS
        self._cache, self._lock = Cache(cache), threading.Lock()
        self.forward = _translate_function("forward", forward)
        self.backward = _translate_function("backward", backward)

    def _variants(
        self, texts: list[str], count: int, draws: random.Random
    ) -> list[list[str]]:
        requests = [(text, index) for text in texts for index in range(count)]
        results = self._round_trip(requests, self.verbose)
        return [results[at : at + count] for at in range(0, len(results), count)]

    def _one_each(self, texts: list[str], draws: random.Random) -> list[str]:
        return self._round_trip([(t, draws.randrange(self.variants)) for t in texts], 0)

    def _prepare(self, texts: Iterable[str]) -> None:
        self(texts)

    def _round_trip(self, requests: list[Request], verbose: int) -> list[str]:
        texts = [(split_text(text), index) for text, index in requests]
        wanted = {
            (piece.strip(), index)
            for pieces, index in texts
            for piece in pieces
            if any(map(str.isalpha, piece))
        }
        with self._lock:
            there = self._translate("forward", {one: one[0] for one in wanted}, verbose)
            back = self._translate("backward", there, verbose)

        def paraphrase(piece: str, index: int) -> str:
            sentence = piece.strip()
            return piece.replace(sentence, back.get((sentence, index), sentence), 1)

        return [
            "".join(paraphrase(p, index) for p in pieces) for pieces, index in texts
        ]

    def _translate(
        self, way: str, sources: dict[Request, str], verbose: int
    ) -> dict[Request, str]:
        """Leaves out what comes back empty, so that its original stands."""
        function = getattr(self, way)
        name = [way, _cache_name(function), self.seed]
        keys = {request: [*name, *request, text] for request, text in sources.items()}
        found = {request: self._cache.get(key) for request, key in keys.items()}
        missing = [request for request, text in found.items() if text is None]
        # Like lengths need little padding, and a resumed run forms the same batches.
        missing.sort(key=lambda request: (-len(sources[request]), request))
        if missing and verbose:
            print(f"Translating {way}")
        bar = keras.utils.Progbar(len(missing), verbose=verbose, unit_name="sentence")
        for start in range(0, len(missing), self.batch_size):
            batch = missing[start : start + self.batch_size]
            seed = seeds.make_key(f"{way} {batch}", self._key)
            results = _call(way, function, [sources[one] for one in batch], seed)
            self._cache.put(zip(map(keys.get, batch), results, strict=True))
            found.update(zip(batch, results, strict=True))
            bar.add(len(batch))
        return {request: text for request, text in found.items() if text}


def _call(way: str, function: Translate, sentences: list[str], seed: int) -> list[str]:
    try:
        if isinstance(function, Translator):
            results: Any = function(sentences, seed)
        else:
            results = function(list(sentences))
    except (TypeError, AttributeError) as error:
        error.add_note(f"`{way}` must {_RULE}.")
        raise
    is_list = isinstance(results, Iterable) and not isinstance(results, str)
    texts = list(results) if is_list else []
    if len(texts) != len(sentences) or not all(isinstance(t, str) for t in texts):
        raise ValueError(
            f"`{way}` must {_RULE}. For {len(sentences)} it gave: {results!r:.200}"
        )
    return [text.strip() for text in texts]
