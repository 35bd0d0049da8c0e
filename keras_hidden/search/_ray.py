"""Runs trials on Ray, in processes that keep their compiled model until the end."""

import collections
import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras

from keras_hidden._core import checks, lazy

Call = tuple[Any, ...]

_RETRIES = 3  # As Ray has for a task.


def check_options(ray: Any) -> Mapping[str, Any] | None:
    """A task's options, or `None` if Ray is not to be used."""
    if not isinstance(ray, bool | Mapping):
        raise checks.invalid("ray", "True, False or the options of a task", ray)
    return None if ray is False else {} if ray is True else ray


def sparing_the_gpu(ray: Any) -> contextlib.AbstractContextManager[Any]:
    """With Ray, has this process check models on the CPU.

    Its first tensor on a GPU would take the memory that a worker needs.
    """
    is_local = check_options(ray) is None
    return contextlib.nullcontext() if is_local else keras.device("cpu:0")


def start(
    make_worker: Callable[[Any], Any], setup: Any, options: Mapping[str, Any] | None
) -> contextlib.AbstractContextManager["Cluster | None"]:
    """A cluster until the end of the block, or `None` if Ray is not to be used."""
    if options is None:
        return contextlib.nullcontext()
    return contextlib.closing(Cluster(make_worker, setup, options))


class _Process:
    """A Ray actor. A task's process would keep its GPU's memory after its turn."""

    def __init__(self, shared: tuple[Any, ...]) -> None:
        self._make_worker, self._setup, dtype_policy, data_format = shared
        self._worker: Any = None
        keras.config.set_dtype_policy(dtype_policy)
        keras.config.set_image_data_format(data_format)

    def start(self) -> None:
        """Returns once Ray has found it a place."""
        # Several may share a GPU.
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    def run(self, *arguments: Any) -> Any:
        self._worker = self._worker or self._make_worker(self._setup)
        return self._worker.run(*arguments)


class Cluster:
    """Each process calls `make_worker(setup)` once. `close` ends them all."""

    def __init__(
        self, make_worker: Callable[[Any], Any], setup: Any, options: Mapping[str, Any]
    ) -> None:
        self._ray = ray = lazy.require("ray", "ray", "Running trials on Ray")
        if not ray.is_initialized():
            ray.init()
        options = {"num_cpus": 1, **options}
        retries = options.pop("max_retries", _RETRIES)
        self._retries = float("inf") if retries == -1 else retries
        self._most_calls = options.pop("max_calls", 0)
        self._of_calls = {"name": options.pop("name")} if "name" in options else {}
        if retried := options.pop("retry_exceptions", False):
            self._of_calls |= {"retry_exceptions": retried, "max_task_retries": retries}
        self._actor_class = ray.remote(**options)(_Process)
        settings = keras.config.dtype_policy().name, keras.config.image_data_format()
        self._shared = ray.put((make_worker, setup, *settings))
        # The living actors, with the number of calls that each has had.
        self._actors: dict[Any, int] = {}
        self._idle: list[Any] = []
        # What each of the others is busy with: a call, or `None` for its start.
        self._busy: dict[Any, tuple[Any, Call | None]] = {}

    def close(self) -> None:
        for actor in list(self._actors):
            self._end(actor)
        self._idle, self._busy = [], {}

    def _end(self, actor: Any) -> None:
        del self._actors[actor]
        self._ray.kill(actor)

    def _hand_out(self, waiting: collections.deque[Call]) -> None:
        """Gives calls to idle actors, and asks for an actor for each call left."""
        while waiting and self._idle:
            actor, call = self._idle.pop(), waiting.popleft()
            self._actors[actor] += 1
            self._busy[actor.run.options(**self._of_calls).remote(*call)] = actor, call
        starting = sum(call is None for _, call in self._busy.values())
        for _ in range(len(waiting) - starting):
            actor = self._actor_class.remote(self._shared)
            self._actors[actor] = 0
            self._busy[actor.start.remote()] = actor, None

    def run(self, calls: Sequence[Call]) -> Iterator[tuple[Any, Any]]:
        """Each call's job, with what the worker's `run` gave, as they finish.

        Args:
            calls: The arguments of `run`, which start with a job. For a job whose
                process or machine keeps dying, the error's text stands in place of a
                result.
        """
        ray, errors = self._ray, self._ray.exceptions
        deaths = (errors.RayActorError, errors.NodeDiedError, errors.OutOfMemoryError)
        waiting, left = collections.deque(calls), len(calls)
        losses: collections.Counter[int] = collections.Counter()
        while left:
            self._hand_out(waiting)
            (done,), _ = ray.wait(list(self._busy))
            actor, call = self._busy.pop(done)
            try:
                result = ray.get(done)
            except deaths as error:
                self._end(actor)
                losses[id(call)] += 1
                if call is None:
                    if losses[id(call)] > _RETRIES * len(calls):
                        raise
                    continue
                if losses[id(call)] <= self._retries:
                    waiting.append(call)
                    continue
                result = f"{type(error).__name__}: {error}"
            else:
                if call is not None and self._actors[actor] == self._most_calls:
                    self._end(actor)
                else:
                    self._idle.append(actor)
            if call is not None:
                left -= 1
                yield call[0], result
