"""Runs trials as Ray tasks. Ray places them, and retries those whose worker dies."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras

from keras_hidden._core import checks, lazy

# In a worker process: the one of the latest search or comparison.
_WORKERS: dict[str, Any] = {}


def check_options(ray: Any) -> Mapping[str, Any] | None:
    """A task's options, or `None` if Ray is not to be used."""
    if not isinstance(ray, bool | Mapping):
        raise checks.invalid("ray", "True, False or the options of a task", ray)
    return None if ray is False else {} if ray is True else ray


def _trial(name: str, shared: Any, *arguments: Any) -> Any:
    if name not in _WORKERS:
        make_worker, setup, dtype_policy, data_format = shared
        keras.config.set_dtype_policy(dtype_policy)
        keras.config.set_image_data_format(data_format)
        _WORKERS.clear()
        _WORKERS[name] = make_worker(setup)
    return _WORKERS[name].run(*arguments)


class Cluster:
    """Each process of the cluster calls `make_worker(setup)` once."""

    def __init__(
        self, make_worker: Callable[[Any], Any], setup: Any, options: Mapping[str, Any]
    ) -> None:
        self._ray = ray = lazy.require("ray", "ray", "Running trials on Ray")
        if not ray.is_initialized():
            ray.init()
        # Ray would end a GPU task's process, and with it the compiled model.
        self._task = ray.remote(**{"max_calls": 0, **options})(_trial)
        settings = keras.config.dtype_policy().name, keras.config.image_data_format()
        self._name = uuid.uuid4().hex
        self._shared = ray.put((make_worker, setup, *settings))

    def run(self, calls: Sequence[tuple[Any, ...]]) -> Iterator[tuple[Any, Any]]:
        """Each call's job, with what the worker's `run` gave, as they finish.

        Args:
            calls: The arguments of `run`, which start with a job. For a job whose
                process died, the error's text stands in place of a result.
        """
        ray, errors = self._ray, self._ray.exceptions
        running = {self._task.remote(self._name, self._shared, *c): c[0] for c in calls}
        try:
            while running:
                (done,), _ = ray.wait(list(running))
                job = running.pop(done)
                try:
                    yield job, ray.get(done)
                except (errors.WorkerCrashedError, errors.OutOfMemoryError) as error:
                    yield job, f"{type(error).__name__}: {error}"
        finally:
            for reference in running:
                ray.cancel(reference)
