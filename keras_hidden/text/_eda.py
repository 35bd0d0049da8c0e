"""Easy data augmentation: four small edits of a text's words."""

import functools
import os
import random
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeAlias

from keras_hidden._core import checks
from keras_hidden.text import _wordnet
from keras_hidden.text._base import TextAugmenter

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
    """.split()  # noqa: SIM905
)


def _is_word_character(character: str) -> bool:
    """Accents and the vowel signs of Indic scripts are marks, not letters."""
    return unicodedata.category(character)[0] in "LNM" and character != "\ufe0f"


def _in_case_of(word: str, synonym: str) -> str:
    if word.isupper() and len(word) > 1:
        return synonym.upper()
    return synonym[:1].upper() + synonym[1:] if word[0].isupper() else synonym


class _Words:
    """Each run of non-space is a word, less the punctuation at its ends.

    Attributes:
        words: The words.
        gaps: What comes before each word, and after the last.
    """

    def __init__(self, text: str) -> None:
        self.words: list[str] = []
        self.gaps: list[str] = []
        done = 0
        for token in re.finditer(r"\S+", text):
            start, end = token.span()
            while start < end and not text[start].isalnum():
                start += 1
            while start < end and not _is_word_character(text[end - 1]):
                end -= 1
            if start < end:
                self.gaps.append(text[done:start])
                self.words.append(text[start:end])
                done = end
        self.gaps.append(text[done:])

    def __str__(self) -> str:
        return "".join(map("".join, zip(self.gaps, [*self.words, ""], strict=True)))

    def insert(self, place: int, word: str) -> None:
        self.gaps.insert(min(place + 1, len(self.words)), " ")
        self.words.insert(place, word)

    def delete(self, place: int) -> None:
        """Takes a word and one space away. Its punctuation stays."""
        left, right = self.gaps[place : place + 2]
        if right.startswith(" ") or not place:
            gap = left + right.removeprefix(" ")
        else:
            gap = left.removesuffix(" ") + right
        self.gaps[place : place + 2] = [gap]
        del self.words[place]


def _strings(name: str, values: object) -> list[str]:
    if isinstance(values, Iterable) and not isinstance(values, str):
        values = list(values)
        if all(isinstance(value, str) for value in values):
            return values
    raise checks.invalid(name, "a list of strings", values)


def _lookup(synonyms: Synonyms) -> Lookup:
    if synonyms is None or isinstance(synonyms, str | os.PathLike):
        return _wordnet.load(synonyms)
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
    exchanges `n` pairs, and *delete* drops each word with the chance `alpha`, but never
    all. Unlike the paper's code, it keeps case, punctuation and every script.

    Args:
        synonyms: A mapping or a function from a lower-case word to a list of them, or
            the folder of a WordNet. By default an installed WordNet is looked for.
        alpha: The share of words to change; 0 changes nothing.
        seed: Makes the sequence of calls, and every stream, repeatable.
        operations: The edits to use. `("swap", "delete")` needs no synonyms.
        stop_words: The words that get no synonym; by default English function words.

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
    ) -> None:
        super().__init__(seed)
        self.alpha = checks.number("alpha", alpha, 0, 1)
        names = _strings("operations", operations) or [""]
        self.operations = [checks.choice("operations", n, _OPERATIONS) for n in names]
        words = (
            _STOP_WORDS if stop_words is None else _strings("stop_words", stop_words)
        )
        self._stop_words = {word.lower() for word in words}
        if synonyms is not None or {"replace", "insert"} & set(self.operations):
            self._lookup = _lookup(synonyms)
        self._synonyms = functools.lru_cache(2**17)(self._look_up)

    def _look_up(self, word: str) -> list[str]:
        found = None if word in self._stop_words else self._lookup(word)
        found = _strings(f"synonyms({word!r})", () if found is None else found)
        # Sorted, since the order of a set differs from process to process.
        return sorted({one for one in found if one.strip() and one.lower() != word})

    def _variants(
        self, texts: list[str], count: int, draws: random.Random
    ) -> list[list[str]]:
        pool = self.operations * (count // len(self.operations) + 1)
        return [
            [self._edit(text, name, draws) for name in draws.sample(pool, count)]
            for text in texts
        ]

    def _edit(self, original: str, operation: str, draws: random.Random) -> str:
        text = _Words(original)
        if text.words and self.alpha:
            count = max(1, int(round(self.alpha * len(text.words), 9)))
            getattr(self, f"_{operation}")(text, count, draws)
        return str(text)

    def _with_synonyms(self, text: _Words) -> list[str]:
        return [word for word in map(str.lower, text.words) if self._synonyms(word)]

    def _replace(self, text: _Words, count: int, draws: random.Random) -> None:
        distinct = list(dict.fromkeys(self._with_synonyms(text)))
        chosen = draws.sample(distinct, min(count, len(distinct)))
        new = {word: draws.choice(self._synonyms(word)) for word in chosen}
        for place, word in enumerate(text.words):
            if word.lower() in new:
                text.words[place] = _in_case_of(word, new[word.lower()])

    def _insert(self, text: _Words, count: int, draws: random.Random) -> None:
        sources = self._with_synonyms(text)
        if not sources:
            return
        for _ in range(count):
            synonym = draws.choice(self._synonyms(draws.choice(sources)))
            text.insert(draws.randint(0, len(text.words)), synonym)

    def _swap(self, text: _Words, count: int, draws: random.Random) -> None:
        words = text.words
        if len(words) < 2:
            return
        for _ in range(count):
            a, b = draws.sample(range(len(words)), 2)
            words[a], words[b] = words[b], words[a]

    def _delete(self, text: _Words, count: int, draws: random.Random) -> None:
        dropped = [i for i in range(len(text.words)) if draws.random() < self.alpha]
        if len(dropped) == len(text.words):
            dropped.pop(draws.randrange(len(dropped)))
        for place in reversed(dropped):
            text.delete(place)
