"""Translations, kept in SQLite.

The file is `translations.sqlite`, with the format's version in `user_version`. Its one
table maps the SHA-256 of a request's JSON to the JSON of its translation.
"""

import hashlib
import json
import os
import pathlib
import sqlite3
import weakref
from collections.abc import Iterable
from typing import Any

FORMAT_VERSION = 1


def _key(request: Any) -> bytes:
    return hashlib.sha256(json.dumps(request).encode()).digest()


class Cache:
    """On disk in `folder`, or else in memory. One thread may use it at a time."""

    def __init__(self, folder: str | os.PathLike | None) -> None:
        path = ":memory:"
        if folder is not None:
            pathlib.Path(folder).mkdir(parents=True, exist_ok=True)
            path = os.path.join(folder, "translations.sqlite")
        self._database = database = sqlite3.connect(path, 60, check_same_thread=False)
        weakref.finalize(self, database.close)
        try:
            (version,) = database.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            raise ValueError(f"{path} is no cache of translations: {error}") from None
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{path} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade keras_hidden."
            )
        database.executescript(
            "CREATE TABLE IF NOT EXISTS translations (key BLOB PRIMARY KEY, text TEXT);"
            f"PRAGMA user_version = {FORMAT_VERSION};"
        )

    def get(self, request: Any) -> str | None:
        query = "SELECT text FROM translations WHERE key = ?"
        row = self._database.execute(query, [_key(request)]).fetchone()
        return None if row is None else json.loads(row[0])

    def put(self, pairs: Iterable[tuple[Any, str]]) -> None:
        """Commits before it returns."""
        rows = [(_key(request), json.dumps(text)) for request, text in pairs]
        query = "INSERT OR IGNORE INTO translations VALUES (?, ?)"
        with self._database as database:
            database.executemany(query, rows)
