"""Keeps each finished run in a file, so that a stopped experiment can go on."""

import hashlib
import json
import pathlib
import re
from collections.abc import Callable
from typing import Any

Record = dict[str, Any]


def _write(path: pathlib.Path, record: Record) -> None:
    """All or nothing, should the process end halfway."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(record))
    partial.replace(path)


class Store:
    """A directory of runs that were all made with the same `settings`."""

    def __init__(self, directory: pathlib.Path, settings: Record) -> None:
        self.directory = directory
        path = directory / "settings.json"
        if path.exists():
            before = json.loads(path.read_text())
            changes = [
                f"{name} was {before.get(name)}, is {settings.get(name)}"
                for name in sorted({*before, *settings})
                if before.get(name) != settings.get(name)
            ]
            if changes:
                raise ValueError(
                    f"{directory} was made with other settings: {'; '.join(changes)}. "
                    "Give another --directory."
                )
        elif any(other.suffix != ".partial" for other in directory.glob("*")):
            raise ValueError(f"{directory} holds other files. Give a new --directory.")
        else:
            directory.mkdir(parents=True, exist_ok=True)
            _write(path, settings)

    def run(self, key: Record, compute: Callable[[], Record]) -> Record:
        """The stored result for `key`, which is computed if there is none."""
        words = re.findall(r"[\w.]+", " ".join(map(str, key.values())))
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
        path = self.directory / f"{'-'.join(words)[:80]}-{digest[:8]}.run.json"
        if not path.exists():
            _write(path, {**key, "result": compute()})
        return json.loads(path.read_text())["result"]
