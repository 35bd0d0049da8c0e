"""Translations, kept in SQLite, whose transactions let processes share the file.

The file is `translations.sqlite`, with the format's version in `user_version`. Its one
table maps the SHA-256 of a request's JSON to the JSON of its translation.
"""

import contextlib
import errno
import hashlib
import json
import os
import pathlib
import sqlite3
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from keras_hidden._core import store

FORMAT_VERSION = 1
_SECONDS_TO_WAIT = 60
_SYSTEM_ERRORS = {
    sqlite3.SQLITE_FULL: errno.ENOSPC,
    sqlite3.SQLITE_IOERR: errno.EIO,
    sqlite3.SQLITE_READONLY: errno.EACCES,
    sqlite3.SQLITE_CANTOPEN: errno.EACCES,
    sqlite3.SQLITE_PERM: errno.EACCES,
}


def _key(request: Any) -> bytes:
    return hashlib.sha256(json.dumps(request).encode()).digest()


class Cache:
    """On disk in `folder`. Without a writable one, new entries stay in memory.

    No connection stays open, so a cache can be copied, pickled and forked.
    """

    def __init__(self, folder: str | os.PathLike | None) -> None:
        self._memory: dict[bytes, str] = {}
        self.path: pathlib.Path | None = None
        if folder is not None:
            self.path = pathlib.Path(folder, "translations.sqlite").absolute()
            with store.explained(folder):
                self.path.parent.mkdir(parents=True, exist_ok=True)
            self.get([])  # A file that cannot be used is refused at once.

    @contextlib.contextmanager
    def _connect(self, path: pathlib.Path) -> Iterator[sqlite3.Connection]:
        """Commits at the end, and words SQLite's errors as the store does."""
        try:
            database = sqlite3.connect(path, _SECONDS_TO_WAIT)
            with contextlib.closing(database), database:
                yield database
        except sqlite3.DatabaseError as error:
            # The low byte has the kind of the error.
            code = getattr(error, "sqlite_errorcode", 0) % 256
            if code == sqlite3.SQLITE_BUSY:
                raise RuntimeError(
                    f"{path} has been locked for {_SECONDS_TO_WAIT} seconds. Close the "
                    "program that holds it, and run again."
                ) from None
            if code in _SYSTEM_ERRORS:
                with store.explained(path):
                    raise OSError(_SYSTEM_ERRORS[code], str(error)) from None
            reason = f"it is not a cache of translations ({error})"
            raise store.damaged(path, reason) from None

    def _version(self, database: sqlite3.Connection) -> int:
        """It is 0 for a file that has no table yet."""
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{self.path} has format version {version}, and this release reads up "
                f"to {FORMAT_VERSION}. Upgrade keras_hidden."
            )
        return version

    def get(self, requests: Sequence[Any]) -> list[str | None]:
        keys = list(map(_key, requests))
        texts = [self._memory.get(key) for key in keys]
        if self.path is None or not self.path.exists():
            return texts
        query = "SELECT text FROM translations WHERE key = ?"
        with self._connect(self.path) as database:
            if self._version(database) == 0:
                return texts
            for place, key in enumerate(keys):
                rows = database.execute(query, [key]).fetchall()
                if rows and texts[place] is None:
                    try:
                        texts[place] = json.loads(rows[0][0])
                    except (TypeError, ValueError) as error:
                        raise store.damaged(self.path, error) from None
        return texts

    def put(self, requests: Sequence[Any], texts: Sequence[str]) -> list[str | None]:
        """Gives what is now stored: of two writers, the first one's texts stand."""
        entries = dict(zip(map(_key, requests), texts, strict=True))
        if self.path is None or not self._write(self.path, entries):
            for key, text in entries.items():
                self._memory.setdefault(key, text)
        return self.get(requests)

    def _write(self, path: pathlib.Path, entries: dict[bytes, str]) -> bool:
        """Whether the file could take them."""
        rows = [(key, json.dumps(text)) for key, text in entries.items()]
        try:
            with store.explained(path.parent):
                path.parent.mkdir(parents=True, exist_ok=True)
            with self._connect(path) as database:
                database.execute("BEGIN IMMEDIATE")
                if self._version(database) == 0:
                    database.execute(
                        "CREATE TABLE IF NOT EXISTS translations "
                        "(key BLOB PRIMARY KEY, text TEXT)"
                    )
                    database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                query = "INSERT OR IGNORE INTO translations VALUES (?, ?)"
                database.executemany(query, rows)
        except OSError as error:
            if not store.is_read_only(error):
                raise
            if not self._memory:
                warnings.warn(
                    f"{path} is read-only, so what it lacks is kept in memory alone. "
                    "To keep it for later, make the file and its folder writable.",
                    stacklevel=2,
                )
            return False
        return True
