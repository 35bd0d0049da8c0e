"""Seeds the global generators for one thread, so that resumed work draws as before.

Keras takes its default seeds from `random`, and users' code draws from `np.random`.
Seeding those would disturb other threads. So for the duration both modules hand this
thread the functions of a generator of its own, and every other thread the usual ones.
"""

import contextlib
import contextvars
import random
import threading
import types
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

# By the name of the module that each stands in for.
_GENERATORS: contextvars.ContextVar[dict[str, Any] | None] = contextvars.ContextVar(
    "generators", default=None
)
_LOCK = threading.Lock()
_users = 0


class _Redirected(types.ModuleType):
    def __getattribute__(self, name: str) -> Any:
        usual, generators = super().__getattribute__(name), _GENERATORS.get()
        if generators is None or name.startswith("_"):
            return usual
        module = self.__name__
        if not hasattr(generators[module], name):
            return usual

        # It asks again, since `from random import choice` keeps it for good.
        def draw(*args: Any, **kwargs: Any) -> Any:
            current = _GENERATORS.get()
            function = getattr(current[module], name) if current else usual
            return function(*args, **kwargs)

        return draw


def _count_users(change: int) -> None:
    global _users
    with _LOCK:
        _users += change
        for module in (random, np.random):
            module.__class__ = _Redirected if _users else types.ModuleType


@contextlib.contextmanager
def seeded(seed: int | str) -> Iterator[None]:
    """In here, `random` and `np.random` start from this seed in the calling thread."""
    number = seed if isinstance(seed, int) else zlib.crc32(seed.encode())
    generators = {
        "random": random.Random(seed),
        "numpy.random": np.random.RandomState(number % 2**32),
    }
    _count_users(1)
    token = _GENERATORS.set(generators)
    try:
        yield
    finally:
        _GENERATORS.reset(token)
        _count_users(-1)
