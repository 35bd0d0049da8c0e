"""Cuts a text into whole words, and the spaces and punctuation between them."""

import bisect
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Self

_CURRENCY = r"$\xa2-\xa5\u20a0-\u20c0"
# A run of non-space. The space in "$ 5", "5 %" or a no-break "10 000" is part of it.
_TOKEN = re.compile(
    rf"""(?: \S
    | (?<=\d) [\ \xa0\u202f] (?=[%{_CURRENCY}] (?!\ ?\w*\d) (?!\w))
    | (?<=[{_CURRENCY}]) [\ \xa0\u202f] (?=\d)
    | (?<=\d) [\xa0\u202f] (?=\d)
    )+""",
    re.VERBOSE,
)
# Unicode files these under punctuation, but they are part of what a word says.
_SIGNS = "#%&@/\\*_-\u2013§‰‱\u2032\u2033\u066a\uff03\uff05\u05f3"
_APOSTROPHES = "'\u2019"
_BRACKETS = (("(", ")"), ("[", "]"), ("{", "}"))
_OPENING = re.compile(r"\.{2,}|[\"'`¿¡…—]")
_CLOSING_QUOTE = re.compile(r"['\u2019](?!\w)")
_SHORTENED = re.compile(r"['\u2019](s|d|m|ll|re|ve|n|em|til|tis|\d\ds?)\b", re.I)
_ABBREVIATION = re.compile(r"([^\W\d_]{1,2}\.)+[^\W\d_]\.|(mrs?|dr|prof|vs)\.", re.I)
# What protected phrases are compared by: runs of letters and digits with their accents,
# and single signs.
_PIECE = re.compile(r"(?:[^\W_][\u0300-\u036f\u3099\u309a]*)+|\S")


def _start_of_word(token: str) -> int:
    """The length of the quotes, brackets and dashes that open a token."""
    start = 0
    while not _SHORTENED.match(token, start):
        if opening := _OPENING.match(token, start):
            start = opening.end()
        elif unicodedata.category(token[start]) in ("Ps", "Pi", "Pf"):
            start += 1
        else:
            break
    return start


def _end_of_word(token: str) -> int:
    """Where the punctuation that closes a token begins."""
    end = len(token)
    while unicodedata.category(token[end - 1])[0] == "P":
        if token[end - 1] in _SIGNS:
            break
        end -= 1
    return end


def _with_own_punctuation(token: str, start: int, end: int) -> tuple[int, int]:
    """Widens a word by the bracket of "f(x)" or "(s)he", and the last dot of "U.S."."""
    for opening, closing in _BRACKETS:
        unclosed = token.count(opening, start, end) - token.count(closing, start, end)
        if unclosed > 0 and (found := token.find(closing, end)) >= 0:
            end = found + 1
            while unclosed > 1 and token.startswith(closing, end):
                end, unclosed = end + 1, unclosed - 1
        elif unclosed < 0 and token.endswith(opening, 0, start):
            start -= 1
    if _ABBREVIATION.fullmatch(token, start, end + 1) and token.startswith(".", end):
        end += 1
    return start, end


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each word starts and ends. It has a letter or a digit."""
    last_quote = max((m.start() for m in _CLOSING_QUOTE.finditer(text)), default=-1)
    in_single_quotes = False
    for match in _TOKEN.finditer(text):
        token, at = match[0], match.start()
        if not any(map(str.isalnum, token)):
            continue
        start, end = _start_of_word(token), _end_of_word(token)
        start, end = _with_own_punctuation(token, start, end)
        # A mark without a partner is not a quote: 'cause, dogs' bowls, a 12" record.
        if token.endswith("'", 0, start) and last_quote < at + start:
            start -= 1
        if "'" in token[:start] or "\u2018" in token[:start]:
            in_single_quotes = True
        if in_single_quotes:
            in_single_quotes = not any(mark in token[end:] for mark in _APOSTROPHES)
        elif token.startswith(tuple(_APOSTROPHES), end):
            end += 1
        is_inches = token[end - 1].isdigit() and token.startswith('"', end)
        if is_inches and text.count('"', 0, at + end) % 2 == 0:
            end += 1
        yield at + start, at + end


def _folded(piece: str) -> str:
    return unicodedata.normalize("NFC", piece.casefold()).replace("\u2019", "'")


class Phrases:
    """Finds words and phrases in a text, whatever their case and spacing."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self._known = {tuple(map(_folded, _PIECE.findall(one))) for one in phrases}
        self._lengths = sorted({len(pieces) for pieces in self._known if pieces})

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        matches = list(_PIECE.finditer(text)) if self._lengths else []
        pieces = tuple(_folded(match[0]) for match in matches)
        for length in self._lengths:
            for first in range(len(pieces) - length + 1):
                if pieces[first : first + length] in self._known:
                    yield matches[first].start(), matches[first + length - 1].end()


class Words:
    """A text, to be edited word by word.

    Attributes:
        words: The words. A protected phrase is one of them.
        gaps: What comes before each word, and after the last.
        free: The places of the words that are not protected, before any edit.
    """

    def __init__(self, words: list[str], gaps: list[str], free: list[int]) -> None:
        self.words, self.gaps, self.free = words, gaps, free

    @classmethod
    def of(cls, text: str, protected: Phrases) -> Self:
        spans = list(_spans(text))
        starts, ends = [span[0] for span in spans], [span[1] for span in spans]
        fixed: set[int] = set()
        continuing: set[int] = set()
        for start, end in protected.spans(text):
            first = bisect.bisect_right(ends, start)
            touched = range(first, bisect.bisect_left(starts, end))
            fixed.update(touched)
            continuing.update(touched[1:])
        result, done = cls([], [], []), 0
        for index, (start, end) in enumerate(spans):
            if index in continuing:
                result.words[-1] += text[done:end]
            else:
                if index not in fixed:
                    result.free.append(len(result.words))
                result.gaps.append(text[done:start])
                result.words.append(text[start:end])
            done = end
        result.gaps.append(text[done:])
        return result

    def copy(self) -> Self:
        return type(self)(list(self.words), list(self.gaps), self.free)

    def __str__(self) -> str:
        return "".join(map("".join, zip(self.gaps, [*self.words, ""], strict=True)))

    def swap(self, first: int, second: int) -> None:
        self.words[first], self.words[second] = self.words[second], self.words[first]

    def insert(self, place: int, word: str) -> None:
        self.gaps.insert(min(place + 1, len(self.words)), " ")
        self.words.insert(place, word)

    def delete(self, place: int) -> None:
        """Takes a word and one space away. The punctuation around it stays."""
        left, right = self.gaps[place : place + 2]
        if right.startswith(" ") or not place:
            gap = left + right.removeprefix(" ")
        else:
            gap = left.removesuffix(" ") + right
        self.gaps[place : place + 2] = [gap]
        del self.words[place]
