"""Changes an attribute of a layer for a while, in the calling thread alone.

Keras has no hooks, so probing a model means standing in for a `call` or a setting.
The object itself is never written to. For the duration its class has a descriptor,
which asks a context variable, and gives every other reader the usual value.
"""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, TypeAlias

Override: TypeAlias = contextlib.AbstractContextManager[None]
Change: TypeAlias = Callable[[Any], Any]

# By the `id` of an object and the name of an attribute, from the first to the latest.
_CHANGES: contextvars.ContextVar[Mapping[tuple[int, str], tuple[Change, ...]]] = (
    contextvars.ContextVar("changes", default=MappingProxyType({}))
)
_LOCK = threading.Lock()
_ABSENT: Any = object()


class _Overridable:
    """Stands in a class for one attribute, as long as any thread overrides it."""

    def __init__(self, owner: type, name: str) -> None:
        self.owner, self.name, self.users = owner, name, 0
        self.original = vars(owner).get(name, _ABSENT)

    def _in_class(self, kind: type) -> Any:
        """What Python would find from `owner` upwards, without these descriptors."""
        for base in kind.__mro__[kind.__mro__.index(self.owner) :]:
            found = vars(base).get(self.name, _ABSENT)
            found = found.original if isinstance(found, _Overridable) else found
            if found is not _ABSENT:
                return found
        return _ABSENT

    def _usual(self, instance: Any, kind: type) -> Any:
        found = self._in_class(kind)
        own = {} if instance is None else vars(instance)
        if self.name in own and not hasattr(found, "__set__"):
            return own[self.name]
        if found is _ABSENT:
            raise AttributeError(f"{kind.__name__} has no attribute {self.name!r}")
        return found.__get__(instance, kind) if hasattr(found, "__get__") else found

    def __get__(self, instance: Any, kind: type) -> Any:
        value = self._usual(instance, kind)
        # A subclass that gets here through `super()` has had its changes.
        if type(instance) is self.owner:
            for target in (self.owner, instance):
                for change in _CHANGES.get().get((id(target), self.name), ()):
                    value = change(value)
        return value

    def __set__(self, instance: Any, value: Any) -> None:
        found = self._in_class(type(instance))
        if hasattr(found, "__set__"):
            found.__set__(instance, value)
        else:
            vars(instance)[self.name] = value


@contextlib.contextmanager
def changed(target: Any, name: str, change: Change) -> Iterator[None]:
    """Has each read of an attribute give `change(usual value)`.

    `target` is an object, or a class for all its instances. Overrides nest.
    """
    owner = target if isinstance(target, type) else type(target)
    with _LOCK:
        descriptor = vars(owner).get(name)
        if not isinstance(descriptor, _Overridable):
            setattr(owner, name, descriptor := _Overridable(owner, name))
        descriptor.users += 1
    changes, key = _CHANGES.get(), (id(target), name)
    token = _CHANGES.set({**changes, key: (*changes.get(key, ()), change)})
    try:
        yield
    finally:
        _CHANGES.reset(token)
        with _LOCK:
            descriptor.users -= 1
            if not descriptor.users and descriptor.original is _ABSENT:
                delattr(owner, name)
            elif not descriptor.users:
                setattr(owner, name, descriptor.original)


def replaced(target: Any, name: str, value: Any) -> Override:
    return changed(target, name, lambda _: value)


def intercepted(
    target: Any, function: Callable[..., Any], name: str = "call"
) -> Override:
    """Has `function(method, *args, **kwargs)` run in place of a method."""

    def intercept(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def interceptor(*args: Any, **kwargs: Any) -> Any:
            return function(method, *args, **kwargs)

        return interceptor

    return changed(target, name, intercept)
