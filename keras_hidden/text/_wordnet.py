"""Finds a WordNet, and reads its synonyms through NLTK."""

import contextlib
import functools
import io
import os
from typing import Any

from keras_hidden._core import lazy

# Where Debian's and Ubuntu's package puts it.
SYSTEM_FOLDER = "/usr/share/wordnet"
_HELP = (
    "Install it with `apt install wordnet-base` or `python -m nltk.downloader "
    "wordnet`, and if it lies elsewhere, pass the folder of `data.noun` as "
    "`synonyms`. To do without, pass a mapping as `synonyms`, or "
    '`operations=("swap", "delete")`.'
)


class WordNet:
    """A function from a word, in any inflection, to the words of all its senses.

    All instances for one folder share a reader, which is not thread-safe.
    """

    def __init__(self, folder: str | os.PathLike | None) -> None:
        self._folder = folder and os.path.abspath(os.path.expanduser(folder))
        self._reader = _reader(_find(self._folder))

    def __reduce__(self) -> tuple[Any, ...]:
        return WordNet, (self._folder,)

    def __call__(self, word: str) -> list[str]:
        if word[:1].isdigit():
            return []  # It has "decade" for 10.
        senses = self._reader.synsets(word)
        return [name.replace("_", " ") for one in senses for name in one.lemma_names()]


def _find(folder: str | os.PathLike | None) -> Any:
    """The root of a WordNet, as NLTK takes it."""
    try:
        nltk = lazy.require("nltk", "wordnet", "Reading WordNet")
    except ImportError as error:
        raise ImportError(f"{error}. It also needs WordNet itself. {_HELP}") from error
    given = os.environ.get("WNSEARCHDIR") if folder is None else folder
    path = os.path.abspath(os.path.expanduser(given or SYSTEM_FOLDER))
    if os.path.isfile(os.path.join(path, "data.noun")):
        # NLTK reads from the folders of this list alone.
        if path not in nltk.data.path:
            nltk.data.path.append(path)
        return path
    if not given:
        for name in ("corpora/wordnet", "corpora/wordnet.zip/wordnet/"):
            with contextlib.suppress(LookupError):
                return nltk.data.find(name)
    raise FileNotFoundError(f"There is no WordNet in {path}. {_HELP}")


@functools.cache
def _reader(root: Any) -> Any:
    from nltk.corpus.reader import WordNetCorpusReader
    from nltk.data import SeekableUnicodeStreamReader

    class Reader(WordNetCorpusReader):
        """Does without two files that Debian lacks, and synonyms never need."""

        def open(self, file: str) -> Any:
            if file == "lexnames":
                return io.StringIO("".join(f"{i} topic 0\n" for i in range(100)))
            if not file.startswith("data."):
                return super().open(file)
            # The reader keeps these open and seeks in them. Forked processes would
            # share the position in a real file, and read each other's lines.
            with super().open(file) as stream:
                content = io.BytesIO(stream.read().encode())
            return SeekableUnicodeStreamReader(content, "utf8")

        def map_wn(self, version: str = "wordnet") -> None:
            return None

    # Without a stand-in for the other languages' reader, NLTK warns.
    return Reader(root, omw_reader=False)
