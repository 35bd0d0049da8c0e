"""Finds a WordNet, and reads its synonyms through NLTK."""

import contextlib
import functools
import io
import os
import threading
from collections.abc import Callable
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


def load(folder: str | os.PathLike | None) -> Callable[[str], list[str]]:
    """A function from a word, in any inflection, to the words of all its senses."""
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
        return _synonyms(path)
    if not given:
        for name in ("corpora/wordnet", "corpora/wordnet.zip/wordnet/"):
            with contextlib.suppress(LookupError):
                return _synonyms(nltk.data.find(name))
    raise FileNotFoundError(f"There is no WordNet in {path}. {_HELP}")


@functools.cache
def _synonyms(root: Any) -> Callable[[str], list[str]]:
    from nltk.corpus.reader import WordNetCorpusReader

    class Reader(WordNetCorpusReader):
        """Does without two files that Debian lacks, and synonyms never need."""

        def open(self, file: str) -> Any:
            if file == "lexnames":
                return io.StringIO("".join(f"{i} topic 0\n" for i in range(100)))
            return super().open(file)

        def map_wn(self, version: str = "wordnet") -> None:
            return None

    # Without a stand-in for the other languages' reader, NLTK warns.
    reader, lock = Reader(root, omw_reader=False), threading.Lock()

    def synonyms(word: str) -> list[str]:
        # The reader seeks in files that it keeps open.
        with lock:
            senses = reader.synsets(word)
        return [name.replace("_", " ") for one in senses for name in one.lemma_names()]

    return synonyms
