"""The versioned JSON file of a policy or a schedule."""

import abc
import json
import os
import pathlib
from typing import Any, Self

from keras_hidden._core import checks, store

FORMAT_VERSION = 1


def fields_of(content: Any, required: str, *optional: str) -> dict[str, Any]:
    """Checks an object's keys. A misspelt one must not fall back on a default."""
    if not isinstance(content, dict):
        raise checks.invalid("policy", f"an object with the key {required!r}", content)
    for key in content:
        checks.choice("key", key, (required, *optional))
    if required not in content:
        raise ValueError(f"The key {required!r} is missing.")
    return content


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"The key {key!r} appears twice.")
        content[key] = value
    return content


def _layout(value: Any, indent: str = "") -> str:
    """JSON with one sub-policy per line."""
    inner = indent + "  "
    if isinstance(value, dict):
        lines = [f"{json.dumps(key)}: {_layout(v, inner)}" for key, v in value.items()]
        start, end = "{}"
    elif isinstance(value, list):
        lines = [
            _layout(item, inner) if isinstance(item, dict) else json.dumps(item)
            for item in value
        ]
        start, end = "[]"
    else:
        return json.dumps(value)
    return f"{start}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{end}"


class Document(abc.ABC):
    """Reading and writing for a class that can give and take its content."""

    @abc.abstractmethod
    def _content(self) -> dict[str, Any]: ...

    @classmethod
    @abc.abstractmethod
    def _from_content(cls, content: Any) -> Self: ...

    def get_config(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **self._content()}

    @classmethod
    def from_config(cls, config: Any) -> Self:
        if not isinstance(config, dict) or "format_version" not in config:
            raise ValueError(
                "Expected a JSON object with the key 'format_version', which is "
                f"{FORMAT_VERSION} for this release."
            )
        content = dict(config)
        version = checks.integer("format_version", content.pop("format_version"), 1)
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This release reads policies up to format_version {FORMAT_VERSION}. "
                f"Received: format_version={version}. Upgrade keras_hidden."
            )
        return cls._from_content(content)

    def to_json(self) -> str:
        """The JSON text."""
        return _layout(self.get_config()) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Reads JSON text. For a file, use `load`."""
        if isinstance(text, os.PathLike) or str(text).endswith(".json"):
            fix = f"Read a file with `{cls.__name__}.load(path)`."
            raise checks.invalid("text", "JSON text", text, fix)
        try:
            config = json.loads(text, object_pairs_hook=_without_repeats)
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ValueError(f"Not valid JSON: {error}") from None
        return cls.from_config(config)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the JSON text to a file."""
        store.write(path, self.to_json())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a JSON file."""
        try:
            return cls.from_json(pathlib.Path(path).read_bytes())
        except ValueError as error:
            raise ValueError(f"Cannot read {os.fspath(path)}. {error}") from None
