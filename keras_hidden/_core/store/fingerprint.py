"""Describes values and functions in plain data that is equal in every process."""

import contextlib
import dis
import enum
import functools
import hashlib
import inspect
import json
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np

# How far attributes are followed, and how much of that a library's object uses up.
_DEPTH, _LIBRARY_STEP = 8, 4
_CHUNK = 2**20
# Their objects are plain values, which print as such, or locks, files and generators.
_STANDARD = {*sys.stdlib_module_names, "numpy"}


def digest(description: Any) -> str:
    text = json.dumps(description, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def of_array(value: Any) -> str:
    """Reads it in pieces, since it may be mapped from a file."""
    array, total = np.asarray(value), hashlib.sha256()
    rows = np.atleast_1d(array)
    step = max(1, _CHUNK // max(1, rows[:1].size))
    for start in range(0, len(rows), step):
        total.update(_content(rows[start : start + step]))
    return f"{array.dtype.name} {array.shape}, SHA-256 {total.hexdigest()[:24]}"


def of_rows(arrays: Sequence[np.ndarray]) -> list[bytes]:
    """A hash for each example, which has a row in each of the arrays."""
    rows = (slice(row, row + 1) for row in range(len(arrays[0])))
    contents = (b"".join(_content(array[row]) for array in arrays) for row in rows)
    return [hashlib.sha256(content).digest() for content in contents]


def _content(array: np.ndarray) -> bytes:
    is_text = array.dtype.kind in "OT"
    return ascii(array.tolist()).encode() if is_text else array.tobytes()


def _package(definition: Any) -> str:
    return (definition.__module__ or "").partition(".")[0]


def is_from_library(definition: Any) -> bool:
    """Whether a class or a function is installed, and not the user's own code."""
    package = _package(definition)
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    is_known = package in sys.stdlib_module_names or package == "keras_hidden"
    return is_known or "site-packages" in path or "dist-packages" in path


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _state_of(function: Any) -> set[str]:
    """The names that a function assigns or appends to: counters and logs."""
    names: set[str] = set()
    if not isinstance(function, types.FunctionType):
        return names
    for code in _codes(function.__code__):
        steps = list(dis.get_instructions(code))
        for step, second, third in zip(steps, steps[1:], steps[2:], strict=False):
            is_assigned = step.opname in ("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL")
            is_appended = second.argval in ("append", "extend")
            # As in `counts["calls"] += 1`.
            is_counted = (third.opname, third.arg) == ("COPY", 2)
            is_changed = is_assigned or is_appended or is_counted
            if is_changed and isinstance(step.argval, str):
                names.add(step.argval)
    return names


class Describer:
    """Follows a value into its parts: a function's code, arguments and closure, or an
    object's attributes.

    Attributes:
        opaque: The classes of other libraries' objects that showed nothing of
            themselves, although the value holds them.
    """

    def __init__(self) -> None:
        self.opaque: list[str] = []
        # By `id`. Each entry keeps its object alive, so that no other gets that id.
        self._seen: dict[int, tuple[Any, Any]] = {}

    def describe(self, value: Any, depth: int = _DEPTH) -> Any:
        if isinstance(value, enum.Enum):
            return str(value)
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return value if np.isfinite(value) else str(value)
        if isinstance(value, tuple):
            return [self.describe(item, depth) for item in value]
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "itself"
            self._seen[id(value)] = value, self._parts(value, depth)
        return self._seen[id(value)][1]

    def _parts(self, value: Any, depth: int) -> Any:
        describe = functools.partial(self.describe, depth=depth)
        if isinstance(value, list):
            return list(map(describe, value))
        if isinstance(value, set | frozenset):
            return sorted(map(describe, value), key=str)
        if isinstance(value, Mapping):
            return {str(describe(key)): describe(item) for key, item in value.items()}
        if isinstance(value, types.ModuleType):
            return value.__name__
        if isinstance(value, type):
            return value.__qualname__
        if isinstance(value, np.ndarray | keras.Variable) or hasattr(
            type(value), "iloc"
        ):
            return of_array(value)
        if isinstance(value, functools.partial):
            return describe((value.func, value.args, value.keywords))
        if isinstance(value, types.MethodType):
            owner = self._object(value.__self__, depth, value.__func__)
            return [describe(value.__func__), owner]
        if isinstance(value, types.BuiltinMethodType):
            return [value.__qualname__, describe(value.__self__)]
        if isinstance(value, types.MethodDescriptorType):
            return value.__qualname__
        if isinstance(value, types.FunctionType):
            return self._function(value, depth)
        return self._object(
            value, depth, inspect.getattr_static(value, "__call__", None)
        )

    def _function(self, function: Any, depth: int) -> Any:
        code, state = function.__code__, _state_of(function)
        is_installed = is_from_library(function)
        if depth <= 0 or (is_installed and "<" not in code.co_qualname):
            return function.__qualname__
        held = {"defaults": (function.__defaults__, function.__kwdefaults__)}
        for name, cell in zip(
            code.co_freevars, function.__closure__ or (), strict=True
        ):
            with contextlib.suppress(ValueError):  # The cell may still be empty.
                held[name] = cell.cell_contents
        held = {name: value for name, value in held.items() if name not in state}
        parts = [self.describe(held, depth - 1)]

        opaque = list(self.opaque)
        for one in _codes(code):
            constants = [c for c in one.co_consts if not isinstance(c, types.CodeType)]
            parts += [one.co_code.hex(), one.co_names, self.describe(constants)]
            for step in dis.get_instructions(one):
                is_setting = step.opname == "LOAD_GLOBAL" and step.argval not in state
                if is_setting and not is_installed:
                    value = function.__globals__.get(step.argval)
                    parts.append(self.describe(value, depth - 1))
        self.opaque = opaque  # A global is at least known by its name.
        return f"{function.__name__} {digest(parts)}"

    def _object(self, value: Any, depth: int, method: Any) -> Any:
        """`method` is the one that will be called, if any."""
        kind = type(value)
        if isinstance(value, type):
            return value.__qualname__
        if depth <= 0 or isinstance(value, Iterator):
            return kind.__name__
        if isinstance(value, keras.Layer):
            return [kind.__name__, *map(of_array, value.weights)]
        attributes = _attributes(value)
        if "__wrapped__" in attributes:
            return self.describe(attributes["__wrapped__"], depth - 1)
        is_record = isinstance(value, types.SimpleNamespace)
        is_standard = _package(kind) in _STANDARD and not is_record
        is_installed = is_from_library(kind) and not is_record
        if is_standard or (is_installed and not attributes):
            text = repr(value)
            if not text.startswith("<") and " at 0x" not in text:
                return text
            if not is_standard and depth > _LIBRARY_STEP:
                self.opaque.append(kind.__name__)
            return kind.__name__

        # The methods that the call may reach, as far as their names tell.
        named = method.__code__.co_names if inspect.isfunction(method) else ()
        reached = [getattr(kind, name, None) for name in ("__call__", *named)]
        state = set().union(*map(_state_of, [method, *reached]))
        # A private integer is most often a counter or a handle.
        settings = {
            name: item
            for name, item in attributes.items()
            if name not in state
            and not (name.startswith("_") and isinstance(item, int | None))
        }
        depth -= _LIBRARY_STEP if is_installed else 1
        return [kind.__name__, self.describe((settings, method), depth)]


def _attributes(value: Any) -> dict[str, Any]:
    """The entries of its `__dict__` and `__slots__`, and a user's class's constants."""
    found = {}
    for kind in reversed(type(value).__mro__):
        for name, item in vars(kind).items():
            if name.startswith("__"):
                continue
            if isinstance(item, types.MemberDescriptorType):
                found[name] = getattr(value, name, None)
            elif isinstance(item, str | int | float) and not is_from_library(kind):
                found[name] = item
    return found | dict(getattr(value, "__dict__", {}))
