"""Keeps resumable work in a directory, which one run uses at a time."""

import contextlib
import io
import json
import os
import pathlib
import re
import tempfile
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from keras_hidden._core.store import files, lock


class Store:
    """A directory of results that were all made with the same settings.

    It is locked until the end of its `with` block. Call `claim` first. A reader gives
    `None` for a file that is missing, and the caller then computes that result again.

    Args:
        directory: It is made if there is none.
        kind: What the work is called, in errors and in the name of its manifest.
        results: A regular expression for the names of the files with results.
    """

    def __init__(self, directory: str | os.PathLike, kind: str, results: str) -> None:
        self.folder = pathlib.Path(directory).absolute()
        self._kind, self._results = kind, re.compile(results)
        # With the spare copy, a lost manifest costs no work.
        self._manifest, self._spare = f"{kind}.json", f".{kind}.json"
        with files.explained(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            names = sorted(os.listdir(self.folder))
        self._refuse_foreign(names)
        self._lock = lock.Lock(self.folder, kind)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._lock.release()

    @property
    def is_writable(self) -> bool:
        return self._lock.write_error is None

    def require_writable(self) -> None:
        """Call this before long work whose result is to be stored."""
        if self._lock.write_error is not None:
            with files.explained(self.folder):
                raise self._lock.write_error

    def _refuse_foreign(self, names: list[str]) -> None:
        has_manifest = self._manifest in names or self._spare in names
        if has_manifest or any(map(self._results.fullmatch, names)):
            return
        for name in names:
            if not name.startswith(".") and not name.endswith(files.PARTIAL):
                raise ValueError(
                    f"{self.folder} holds {name!r}, but no {self._kind}. Pass a new or "
                    "empty `directory`."
                )

    def claim(
        self,
        settings: dict[str, Any],
        version: int,
        details: dict[str, Any] | None = None,
        **facts: Any,
    ) -> dict[str, Any]:
        """Starts the work, or checks that it is the same. Gives the manifest.

        Args:
            settings: What tells this work from other work.
            version: The version of the directory's format.
            details: More settings, which manifests of earlier releases lack.
            **facts: The manifest has these as they were at the start, such as a key.
        """
        new = {"format_version": version, **facts, "settings": settings}
        new = json.loads(json.dumps(new | {"details": details or {}}))
        results = sorted(filter(self._results.fullmatch, os.listdir(self.folder)))
        holds = f"another {self._kind}"
        saved = self._read_manifest(self._manifest, new)
        if saved is None and results:
            holds = f"{results[0]!r}, but no {self._kind} like this one"
            saved = self._read_manifest(self._spare, new)
        if saved is None:
            saved = new
            self._set_aside(results)

        changes = _changes(saved["settings"], new["settings"])
        if not changes and "details" in saved:
            changes = _changes(saved["details"], new["details"])
        if changes:
            raise ValueError(
                f"{self.folder} holds {holds}: {'; '.join(changes[:4])}. Pass a new "
                "`directory`, or go back to those settings."
            )
        if self.is_writable:
            for left_by_a_kill in self.folder.glob(f"*{files.PARTIAL}"):
                self.remove(left_by_a_kill.name)
            self.write_text(self._spare, json.dumps(saved, indent=2))
            self.write_text(self._manifest, json.dumps(saved, indent=2))
        return saved

    def _read_manifest(self, name: str, new: dict[str, Any]) -> dict[str, Any] | None:
        saved = self.read(name, "format_version")
        if saved is None:
            return None
        if saved["format_version"] != new["format_version"]:
            raise ValueError(
                f"{self.folder / name} has format_version {saved['format_version']!r}, "
                f"and this release reads {new['format_version']}. Upgrade keras_hidden."
            )
        for key, value in new.items():
            if type(({"details": {}} | saved).get(key)) is not type(value):
                raise self.damaged(name, f"it has no valid {key!r}")
        return saved

    def _set_aside(self, names: list[str]) -> None:
        """Results without a manifest cannot be trusted, but may be wanted."""
        self.require_writable()
        if not names:
            return
        with files.explained(self.folder):
            place = tempfile.mkdtemp(prefix="old-", dir=self.folder)
            for name in names:
                (self.folder / name).rename(pathlib.Path(place, name))
        warnings.warn(
            f"{self.folder / self._manifest} is missing, so the {self._kind} starts "
            f"again. Its earlier results are now in {place}.",
            stacklevel=2,
        )

    def damaged(self, name: str, reason: object) -> ValueError:
        return files.damaged(self.folder / name, reason)

    def _bytes(self, name: str) -> bytes | None:
        path = self.folder / name
        with files.explained(path), contextlib.suppress(FileNotFoundError):
            return path.read_bytes()
        return None

    def read(self, name: str, *keys: str) -> dict[str, Any] | None:
        """A JSON record that must have these keys."""
        if (content := self._bytes(name)) is None:
            return None
        try:
            record = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise self.damaged(name, error) from None
        if not isinstance(record, dict) or not set(keys) <= set(record):
            raise self.damaged(name, f"it must be an object with the keys {keys}")
        return record

    def write(self, name: str, record: dict[str, Any]) -> None:
        self.write_text(name, json.dumps(record))

    def write_text(self, name: str, text: str) -> None:
        """Leaves the file alone if it already has this text."""
        if self._bytes(name) != text.encode():
            self.require_writable()
            files.write(self.folder / name, text)

    def read_arrays(self, name: str, like: Sequence[Any]) -> list[np.ndarray] | None:
        """The values for the variables in `like`."""
        if (content := self._bytes(name)) is None:
            return None
        try:
            with np.load(io.BytesIO(content)) as stored:
                arrays = [_unpacked(key, array) for key, array in stored.items()]
        except MemoryError:
            raise
        except Exception as error:  # A broken zip file can raise nearly anything.
            raise self.damaged(name, "it is no whole .npz file") from error
        if [array.shape for array in arrays] != [tuple(one.shape) for one in like]:
            raise self.damaged(name, "its arrays do not fit the model")
        # The first release stored bfloat16 as bytes of no type.
        return [
            array.view(one.dtype) if array.dtype.type is np.void else array
            for array, one in zip(arrays, like, strict=True)
        ]

    def write_arrays(self, name: str, arrays: Sequence[Any]) -> None:
        self.require_writable()
        packed: Any = dict(_packed(f"arr_{i}", one) for i, one in enumerate(arrays))
        np.savez(buffer := io.BytesIO(), **packed)
        files.write(self.folder / name, buffer.getvalue())

    def remove(self, name: str) -> None:
        """Does nothing in a directory that is read-only."""
        if self.is_writable:
            with files.explained(self.folder / name):
                (self.folder / name).unlink(missing_ok=True)


def _packed(key: str, value: Any) -> tuple[str, np.ndarray]:
    """`.npz` files know only NumPy's own dtypes. Others follow a dot in the key."""
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    if array.dtype == object:
        texts = np.array([item.hex() for item in array.flat], str)
        return f"{key}.bytes", texts.reshape(array.shape)
    is_from_another_library = array.dtype.isbuiltin == 2
    if is_from_another_library:
        return f"{key}.{array.dtype.name}", array.view(f"u{array.itemsize}")
    return key, array


def _unpacked(key: str, array: np.ndarray) -> np.ndarray:
    dtype = key.partition(".")[2]
    if dtype == "bytes":
        items = [bytes.fromhex(text) for text in array.flat]
        return np.array(items, object).reshape(array.shape)
    return array.view(dtype) if dtype else array


def _changes(before: dict[str, Any], now: dict[str, Any], place: str = "") -> list[str]:
    """A phrase for each value that differs, at any depth."""
    found = []
    for name in now | before:
        old, new = before.get(name), now.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            found += _changes(old, new, f"{place}{name} > ")
        elif old != new:
            found.append(
                f"its {place}{name} is {old!r:.200}, and this one's is {new!r:.200}"
            )
    return found
