"""Changes an attribute of a layer for a while, in the calling thread alone.

Keras has no hooks, so probing a model means standing in for a `call` or a setting.
The object itself is never written to. For the duration its class has a descriptor,
which asks a context variable, and gives every other reader the usual value.
"""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, TypeAlias

Override: TypeAlias = contextlib.AbstractContextManager[None]
Change: TypeAlias = Callable[[Any], Any]

# By the `id` of an object and the name of an attribute, from the first to the latest.
_CHANGES: contextvars.ContextVar[Mapping[tuple[int, str], tuple[Change, ...]]] = (
    contextvars.ContextVar("changes", default=MappingProxyType({}))
)
# By the same keys, the values that this thread keeps apart from all others.
_SEPARATE: contextvars.ContextVar[Mapping[tuple[int, str], list[Any]]] = (
    contextvars.ContextVar("separate", default=MappingProxyType({}))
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
        own = _SEPARATE.get().get((id(instance), self.name))
        value = own[0] if own else self._usual(instance, kind)
        # A subclass that gets here through `super()` has had its changes.
        if type(instance) is self.owner:
            for target in (self.owner, instance):
                for change in _CHANGES.get().get((id(target), self.name), ()):
                    value = change(value)
        return value

    def __set__(self, instance: Any, value: Any) -> None:
        found = self._in_class(type(instance))
        if own := _SEPARATE.get().get((id(instance), self.name)):
            own[0] = value
        elif hasattr(found, "__set__"):
            found.__set__(instance, value)
        else:
            vars(instance)[self.name] = value


@contextlib.contextmanager
def _overridable(owner: type, name: str) -> Iterator[None]:
    with _LOCK:
        descriptor = vars(owner).get(name)
        if not isinstance(descriptor, _Overridable):
            setattr(owner, name, descriptor := _Overridable(owner, name))
        descriptor.users += 1
    try:
        yield
    finally:
        with _LOCK:
            descriptor.users -= 1
            if not descriptor.users and descriptor.original is _ABSENT:
                delattr(owner, name)
            elif not descriptor.users:
                setattr(owner, name, descriptor.original)


@contextlib.contextmanager
def changed(target: Any, name: str, change: Change) -> Iterator[None]:
    """Has each read of an attribute give `change(usual value)`.

    `target` is an object, or a class for all its instances. Overrides nest.
    """
    changes, key = _CHANGES.get(), (id(target), name)
    with _overridable(target if isinstance(target, type) else type(target), name):
        token = _CHANGES.set({**changes, key: (*changes.get(key, ()), change)})
        try:
            yield
        finally:
            _CHANGES.reset(token)


@contextlib.contextmanager
def separate(attributes: Iterable[tuple[Any, str, Any]]) -> Iterator[None]:
    """Gives this thread attributes of its own, to read and to write.

    Each is an object, a name and a first value. What is written is lost at the end.
    """
    attributes = list(attributes)
    values = {(id(target), name): [value] for target, name, value in attributes}
    with contextlib.ExitStack() as stack:
        for owner, name in {(type(target), name) for target, name, _ in attributes}:
            stack.enter_context(_overridable(owner, name))
        stack.callback(_SEPARATE.reset, _SEPARATE.set({**_SEPARATE.get(), **values}))
        yield


def replaced(target: Any, name: str, value: Any) -> Override:
    return changed(target, name, lambda _: value)


def intercepted(
    target: Any, function: Callable[..., Any], name: str = "call"
) -> Override:
    """Has `function(method, *args, **kwargs)` run in place of a method."""
    if name == "call" and getattr(target, "quantization_mode", None):
        name = "quantized_call"  # Keras calls this one instead.

    def intercept(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def interceptor(*args: Any, **kwargs: Any) -> Any:
            return function(method, *args, **kwargs)

        return interceptor

    return changed(target, name, intercept)


@contextlib.contextmanager
def each_intercepted(
    layers: Iterable[Any], function: Callable[..., Any]
) -> Iterator[None]:
    """Has `function(layer, call, *args, **kwargs)` run in place of each one's call."""
    with contextlib.ExitStack() as stack:
        for layer in layers:
            stack.enter_context(intercepted(layer, functools.partial(function, layer)))
        yield
