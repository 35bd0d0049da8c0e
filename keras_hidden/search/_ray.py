"""Runs trials as Ray tasks. Ray places them, and retries those whose worker dies."""

import dataclasses
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras

from keras_hidden._core import lazy
from keras_hidden.search._result import State, Trial
from keras_hidden.search._worker import Job, Setup, Worker

# In a worker process: the one of the latest search.
_WORKERS: dict[str, Worker] = {}


def _trial(name: str, shared: Any, *arguments: Any) -> tuple[Trial, State | None]:
    if name not in _WORKERS:
        setup, dtype_policy, data_format = shared
        keras.config.set_dtype_policy(dtype_policy)
        keras.config.set_image_data_format(data_format)
        _WORKERS.clear()
        _WORKERS[name] = Worker(setup)
    return _WORKERS[name].run(*arguments)


class Cluster:
    def __init__(self, setup: Setup, options: Mapping[str, Any]) -> None:
        self._ray = ray = lazy.require("ray", "ray", "Running trials on Ray")
        if not ray.is_initialized():
            ray.init()
        # Ray would end a GPU task's process, and with it the compiled model.
        self._task = ray.remote(**{"max_calls": 0, **options})(_trial)
        settings = keras.config.dtype_policy().name, keras.config.image_data_format()
        self._name, self._shared = uuid.uuid4().hex, ray.put((setup, *settings))

    def run(
        self, jobs: Sequence[tuple[Job, int, State | None]]
    ) -> Iterator[tuple[Trial, State | None]]:
        """In the order in which they finish."""
        ray, errors = self._ray, self._ray.exceptions
        running = {self._task.remote(self._name, self._shared, *j): j[0] for j in jobs}
        try:
            while running:
                (done,), _ = ray.wait(list(running))
                trial = running.pop(done).trial
                try:
                    yield ray.get(done)
                except (errors.WorkerCrashedError, errors.OutOfMemoryError) as error:
                    message = f"{type(error).__name__}: {error}"
                    yield dataclasses.replace(trial, error=message), None
        finally:
            for reference in running:
                ray.cancel(reference)
