"""Keeps resumable work in a directory. A file appears whole or not at all."""

import io
import json
import os
import pathlib
import uuid
from typing import Any

import numpy as np

_PARTIAL = ".partial"


def write(path: str | os.PathLike, content: str | bytes, *, sync: bool = True) -> None:
    """Replaces a file, or on any failure leaves the old one.

    `sync` also guards against a loss of power. A reader with a checksum needs none.
    """
    path = pathlib.Path(path).resolve()
    partial = path.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
    try:
        with partial.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


class Store:
    """A directory of results that were all made with the same settings.

    Args:
        directory: It is made if there is none.
        kind: What the work is called, in errors and in the name of its manifest.
    """

    def __init__(self, directory: str | os.PathLike, kind: str) -> None:
        self.folder, self._kind = pathlib.Path(directory), kind
        self.folder.mkdir(parents=True, exist_ok=True)

    def claim(self, settings: dict[str, Any], version: int, **facts: Any) -> Any:
        """Starts the work, or checks that it is the same. Gives the manifest.

        That has the `facts` as they were at the start, such as a random key.
        """
        kind, settings = self._kind, json.loads(json.dumps(settings))
        saved = self.read(f"{kind}.json", "format_version")
        if saved is None:
            for path in self.folder.iterdir():
                if not path.name.startswith(".") and path.suffix != _PARTIAL:
                    raise ValueError(
                        f"{self.folder} holds {path.name!r}, but no {kind}. Pass a new "
                        "or empty `directory`."
                    )
            saved = {"format_version": version, **facts, "settings": settings}
            write(self.folder / f"{kind}.json", json.dumps(saved, indent=2))
        if saved["format_version"] != version:
            raise ValueError(
                f"{self.folder} has format_version {saved['format_version']!r}, and "
                f"this release reads {version}. Upgrade keras_hidden."
            )
        before = saved.get("settings", {})
        changes = [
            f"its {name} is {before.get(name)!r}, and this one's is {value!r}"
            for name, value in settings.items()
            if before.get(name) != value
        ]
        if changes:
            raise ValueError(
                f"{self.folder} holds another {kind}: {'; '.join(changes)}. Pass a new "
                "`directory`."
            )
        return saved

    def read(self, name: str, *keys: str) -> dict[str, Any] | None:
        """A JSON record that must have these keys, or `None` if there is no file."""
        path = self.folder / name
        if not path.exists():
            return None
        try:
            content = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}. Delete it.") from None
        if not isinstance(content, dict) or not set(keys) <= set(content):
            raise ValueError(
                f"{path} is no file of a {self._kind}: it needs the keys {keys}."
            )
        return content

    def write(self, name: str, record: dict[str, Any]) -> None:
        write(self.folder / name, json.dumps(record))

    def read_arrays(self, name: str) -> list[np.ndarray]:
        with np.load(self.folder / name) as arrays:
            return list(arrays.values())

    def write_arrays(self, name: str, arrays: list[np.ndarray]) -> None:
        np.savez(buffer := io.BytesIO(), *arrays)
        write(self.folder / name, buffer.getvalue())

    def remove(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)
