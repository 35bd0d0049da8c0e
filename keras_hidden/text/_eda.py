"""Easy data augmentation: four small edits of a text's words."""

import functools
import os
import random
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from keras_hidden._core import checks
from keras_hidden.text import _wordnet
from keras_hidden.text._base import TextAugmenter
from keras_hidden.text._words import Phrases, Words

Lookup: TypeAlias = Callable[[str], Iterable[str] | None]
Synonyms: TypeAlias = Mapping[str, Iterable[str]] | Lookup | str | os.PathLike | None

_OPERATIONS = ("replace", "insert", "swap", "delete")
# English function words. WordNet would take "a" for a vitamin, and "in" for an inch.
_STOP_WORDS = frozenset(
    """
    a an the this that these those some any each every either neither all both few many
    much more most other another such no not nor only own same
    i me my mine myself you your yours yourself yourselves he him his himself she her
    hers herself it its itself we us our ours ourselves they them their theirs
    themselves what which who whom whose when where why how am is are was were be been
    being have has had having do does did doing can cannot could may might must shall
    should will would about above after against among at before below between by down
    during for from in into of off on onto out over through to under until up upon with
    within without and as because but if or since so than then though unless whether
    while again also ever here just never now once there too very s t d m ll re ve n't
    's 'd 'm 'll 're 've
    """.split()  # noqa: SIM905
)

# One lookup at a time: NLTK's reader is not thread-safe, and a user's function may
# read from it as well.
_lookup_lock = threading.RLock()


def _renew_lock() -> None:
    """The thread that held the lock during a fork does not exist in the child."""
    global _lookup_lock
    _lookup_lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=_renew_lock)


def _in_case_of(word: str, synonym: str) -> str:
    if word.isupper() and len(word) > 1:
        return synonym.upper()
    return synonym[:1].upper() + synonym[1:] if word[0].isupper() else synonym


def _strings(name: str, values: object) -> list[str]:
    if isinstance(values, Iterable) and not isinstance(values, str):
        values = list(values)
        if all(isinstance(value, str) for value in values):
            return values
    raise checks.invalid(name, "a list of strings", values)


def _lookup(synonyms: Synonyms) -> Lookup:
    if synonyms is None or isinstance(synonyms, str | os.PathLike):
        return _wordnet.WordNet(synonyms)
    if callable(synonyms):
        return synonyms
    if not isinstance(synonyms, Mapping):
        rule = "a mapping, a function or the folder of a WordNet"
        raise checks.invalid("synonyms", rule, synonyms)
    table: dict[str, list[str]] = {}
    for word, others in synonyms.items():
        entry = table.setdefault(str(word).lower(), [])
        entry += _strings(f"synonyms[{word!r}]", others)
    return table.get


class EDA(TextAugmenter):
    """Makes each variant of a text by one of four edits.

    For a text of `l` words, and `n = max(1, floor(alpha * l))`: *replace* gives `n`
    words a synonym wherever they occur, *insert* adds `n` synonyms of its words, *swap*
    exchanges `n` pairs, and *delete* drops each word with the chance `alpha`, at least
    one and never all. If an edit cannot change a text, another of `operations` does.
    Unlike the paper's code, it keeps case, punctuation and every script, and tokens
    such as "-5", "C++" or a URL stay whole.

    An emoji on its own stays in place. A variant equals the original only if `alpha` is
    0 or no edit is possible. A call makes at most 100,000 variants of a text. Several
    threads may call one `EDA`; in a worker process, every call draws afresh, whatever
    the `seed`.

    Args:
        synonyms: A mapping or a function from a lower-case word to a list of them, or
            the folder of a WordNet. By default an installed WordNet is looked for.
        alpha: The share of words to change; 0 changes nothing.
        seed: Makes the sequence of calls, and every stream, repeatable.
        operations: The edits to use. `("swap", "delete")` needs no synonyms.
        stop_words: The words that get no synonym; by default English function words.
        protect: Words and phrases, in any case, that no edit replaces, moves, deletes,
            splits or takes a synonym of.

    Example:
        >>> eda = kh.text.EDA({"quick": ["naïve"]}, operations=["replace"])
        >>> eda("Quick, said the fox.", variants=1)
        ['Naïve, said the fox.']

    Reference:
        Wei and Zou, 2019, https://arxiv.org/abs/1901.11196
    """

    def __init__(
        self,
        synonyms: Synonyms = None,
        alpha: float = 0.1,
        seed: int | None = None,
        *,
        operations: Sequence[str] = _OPERATIONS,
        stop_words: Collection[str] | None = None,
        protect: Collection[str] = (),
    ) -> None:
        super().__init__(seed)
        self.alpha = checks.number("alpha", alpha, 0, 1)
        names = _strings("operations", operations) or [""]
        self.operations = [checks.choice("operations", n, _OPERATIONS) for n in names]
        words = (
            _STOP_WORDS if stop_words is None else _strings("stop_words", stop_words)
        )
        self._stop_words = {word.lower() for word in words}
        self._protected = Phrases(_strings("protect", protect))
        if synonyms is not None or {"replace", "insert"} & set(self.operations):
            self._lookup = _lookup(synonyms)
        self._start_cache()

    def _start_cache(self) -> None:
        self._synonyms = functools.lru_cache(2**17)(self._look_up)

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if name != "_synonyms"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_cache()

    def _look_up(self, word: str) -> list[str]:
        if word in self._stop_words:
            return []
        with _lookup_lock:
            found = self._lookup(word)
            found = _strings(f"synonyms({word!r})", () if found is None else found)
        # Sorted, since the order of a set differs from process to process.
        return sorted({one for one in found if one.strip() and one.lower() != word})

    def _variants(
        self, texts: list[str], count: int, draws: random.Random
    ) -> list[list[str]]:
        pool = self.operations * (count // len(self.operations) + 1)
        return [
            [self._edit(text, name, draws) for name in draws.sample(pool, count)]
            for text in (Words.of(text, self._protected) for text in texts)
        ]

    def _edit(self, original: Words, operation: str, draws: random.Random) -> str:
        """Tries `operation`, and then the others, until one changes the text."""
        if original.free and self.alpha:
            count = max(1, int(round(self.alpha * len(original.words), 9)))
            others = [name for name in self.operations if name != operation]
            draws.shuffle(others)
            for name in (operation, *others):
                text = original.copy()
                getattr(self, f"_{name}")(text, count, draws)
                if text.words != original.words:
                    return str(text)
        return str(original)

    def _with_synonyms(self, text: Words) -> list[str]:
        words = (text.words[place].lower() for place in text.free)
        return [word for word in words if self._synonyms(word)]

    def _replace(self, text: Words, count: int, draws: random.Random) -> None:
        distinct = list(dict.fromkeys(self._with_synonyms(text)))
        chosen = draws.sample(distinct, min(count, len(distinct)))
        new = {word: draws.choice(self._synonyms(word)) for word in chosen}
        for place in text.free:
            word = text.words[place]
            if word.lower() in new:
                text.words[place] = _in_case_of(word, new[word.lower()])

    def _insert(self, text: Words, count: int, draws: random.Random) -> None:
        sources = self._with_synonyms(text)
        if not sources:
            return
        for _ in range(count):
            synonym = draws.choice(self._synonyms(draws.choice(sources)))
            text.insert(draws.randint(0, len(text.words)), synonym)

    def _swap(self, text: Words, count: int, draws: random.Random) -> None:
        before = list(text.words)
        if len({before[place] for place in text.free}) < 2:
            return
        for _ in range(count):
            text.swap(*draws.sample(text.free, 2))
        if text.words == before:  # The words were equal, or the swaps undid each other.
            first = draws.choice(text.free)
            unlike = [place for place in text.free if before[place] != before[first]]
            text.swap(first, draws.choice(unlike))

    def _delete(self, text: Words, count: int, draws: random.Random) -> None:
        dropped = [place for place in text.free if draws.random() < self.alpha]
        dropped = dropped or [draws.choice(text.free)]
        if len(dropped) == len(text.words):
            dropped.pop(draws.randrange(len(dropped)))
        for place in reversed(dropped):
            text.delete(place)
