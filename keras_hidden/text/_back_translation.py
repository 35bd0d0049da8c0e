"""Back-translation: paraphrases by way of another language."""

import inspect
import os
import random
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import keras

from keras_hidden._core import checks, seeds
from keras_hidden._core.store import fingerprint
from keras_hidden.text._base import TextAugmenter
from keras_hidden.text._cache import Cache
from keras_hidden.text._translator import Translator, split_text

Translate: TypeAlias = Callable[[list[str]], Sequence[str]]
# A text or a sentence, and the number of the variant that is wanted of it.
Request: TypeAlias = tuple[str, int]

_DEFAULTS = ("Helsinki-NLP/opus-mt-en-fr", "Helsinki-NLP/opus-mt-fr-en")
_MOST_VARIANTS = 10_000
_RULE = "take a list of strings, and give a list of as many"


def _translate_function(name: str, value: Any) -> Translate:
    if isinstance(value, str | os.PathLike):
        return Translator(value)
    if not callable(value):
        raise checks.invalid(name, "a function, or a model's name or folder", value)
    return value


def _identity(way: str, function: Translate) -> str:
    """What a cache on disk knows a function by."""
    if isinstance(function, Translator):
        return repr(function)
    describer = fingerprint.Describer()
    description = describer.describe(function)
    if describer.opaque:
        raise ValueError(
            f"`{way}` holds a {describer.opaque[0]}, which the cache cannot tell from "
            'another. Give this pair a name, such as `cache_name="en-fr"`.'
        )
    return fingerprint.digest(description)


def _bare_name(function: Translate) -> str:
    """What the first release knew a function by."""
    return getattr(function, "__qualname__", type(function).__qualname__)


class BackTranslation(TextAugmenter):
    """Translates each sentence into another language and back, to paraphrase it.

    A text has a fixed list of variants, each translated once. A stream draws among the
    first `variants` of them.

    Texts are cut into sentences of at most 400 characters. A sentence whose translation
    is empty stays as it was.

    Args:
        forward: A function from a list of sentences to their translations, a
            `Translator`, or the name or folder of a Hugging Face model. It should
            sample, or all variants will be equal. By default, OPUS-MT's English to
            French.
        backward: The same for the way back.
        variants: How many to make of each text, at most 10,000.
        batch_size: The most sentences per call of a function.
        cache: A folder that keeps every finished batch, for later and interrupted runs.
            What a read-only one lacks stays in memory.
        cache_name: What the cache knows this pair of translators by. By default that
            is their code, arguments, closures, globals and attributes, except private
            integers and what they assign or append to as they run.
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
        cache_name: str | None = None,
        seed: int | None = None,
        verbose: int = 1,
    ) -> None:
        super().__init__(seed)
        self.variants = checks.integer("variants", variants, 1, _MOST_VARIANTS)
        self.batch_size = checks.integer("batch_size", batch_size, 1)
        self.verbose = checks.verbose(verbose)
        if not isinstance(cache, str | os.PathLike | None):
            raise checks.invalid("cache", "a folder", cache)
        if not isinstance(cache_name, str | None):
            raise checks.invalid("cache_name", "a string", cache_name)
        if (forward is None) != (backward is None):
            raise ValueError("Give both `forward` and `backward`, or neither.")
        if forward is None:
            forward, backward = _DEFAULTS
        self._cache, self._cache_name = Cache(cache), cache_name
        # By process id, since a fork copies a lock that another thread may hold.
        self._locks: dict[int, threading.Lock] = {}
        self.forward = _translate_function("forward", forward)
        self.backward = _translate_function("backward", backward)
        # The function that each way had last, and its name in the cache.
        self._names: dict[str, tuple[Translate, Any]] = {}
        for way in ("forward", "backward"):
            self._name(way)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_locks": {}}

    def _name(self, way: str) -> Any:
        function = getattr(self, way)
        if way not in self._names or self._names[way][0] is not function:
            name: Any
            if self._cache_name is not None:
                name = ["named", self._cache_name]
            elif self._cache.path is None:
                name = [self._names.get(way, (None, None))[1]]  # Unlike the last.
            else:
                name = _identity(way, function)
            self._names[way] = function, name
        return self._names[way][1]

    def _variants(
        self, texts: list[str], count: int, draws: random.Random
    ) -> list[list[str]]:
        checks.integer("variants", count, 1, _MOST_VARIANTS)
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
        with self._locks.setdefault(os.getpid(), threading.Lock()):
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
        name = [way, self._name(way), self.seed]
        keys = {request: [*name, *request, text] for request, text in sources.items()}
        found = dict(zip(keys, self._cache.get(list(keys.values())), strict=True))
        found |= self._by_bare_name(way, {r: keys[r] for r in keys if found[r] is None})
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
            stored = self._cache.put([keys[one] for one in batch], results)
            found.update(zip(batch, stored, strict=True))
            bar.add(len(batch))
        return {request: text for request, text in found.items() if text}

    def _by_bare_name(self, way: str, keys: dict[Request, Any]) -> dict[Request, str]:
        """What the first release stored. It goes to the first function that asks."""
        function, name = getattr(self, way), self._name(way)
        if self._cache.path is None or self._cache_name is not None or not keys:
            return {}
        bare = _bare_name(function)
        texts = self._cache.get([[way, bare, *key[2:]] for key in keys.values()])
        pairs = zip(keys, texts, strict=True)
        found = {request: text for request, text in pairs if text is not None}
        if not found or (inspect.isfunction(function) and "<" not in bare):
            return found
        heir = ["heir", way, bare]
        if self._cache.get([heir]) == [None]:
            warnings.warn(
                f"{self._cache.path} has translations from an earlier release, which "
                f"knew their function only as {bare!r}. They are now used for `{way}`. "
                "If another function made them, pass a `cache_name`.",
                stacklevel=2,
            )
            self._cache.put([heir], [name])
        return found if self._cache.get([heir]) == [name] else {}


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
