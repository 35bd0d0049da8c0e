"""What the searches share: their arguments, their directory, and running trials."""

import contextlib
import dataclasses
import functools
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_hidden._core import checks, seeds
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.data.source import Source
from keras_hidden._core.model import walk
from keras_hidden._core.store import Store, fingerprint, model_settings, repeatable
from keras_hidden.augment import (
    Augmentation,
    Policy,
    PolicySchedule,
    hooks,
    search_space,
)
from keras_hidden.search import _holding_out, _ray, _records
from keras_hidden.search._examples import LabeledImages
from keras_hidden.search._result import Result, State, Trial
from keras_hidden.search._worker import Job, Setup, Worker

# docs/search.md describes the directory's format.
_FORMAT_VERSION = 1
# The limits of trials and epochs, and of what runs side by side: a round, the folds,
# the population, and the draws of an image.
MOST_IN_TURN, MOST_AT_ONCE = 1_000_000, 10_000


def policy_of(
    steps: Sequence[tuple[str, float, float]], mapping: str = search_space.MAPPING
) -> Policy:
    starts = range(0, len(steps), search_space.STEPS)
    pairs = [steps[start : start + search_space.STEPS] for start in starts]
    return Policy(pairs, mapping=mapping)


def steps_of(trial: Trial) -> list[Any]:
    assert trial.policy is not None
    return [step for sub_policy in trial.policy.sub_policies for step in sub_policy]


def pooled(trials: Sequence[Trial], mapping: str = search_space.MAPPING) -> Policy:
    return policy_of([step for trial in trials for step in steps_of(trial)], mapping)


class Search:
    """One run of a search. A trial that succeeded in the directory is not run again.

    Args:
        settings: The method's own, by which a directory is told from another's.
        total: The number of trials, for the progress bar.

    Attributes:
        key: The root of all draws.
    """

    def __init__(
        self,
        method: str,
        settings: dict[str, Any],
        total: int,
        *,
        build_model: Callable[[], keras.Model],
        data: Any,
        validation_data: Any,
        seed: int | None,
        directory: str | os.PathLike | None,
        ops: Sequence[str] | None,
        batch_size: int,
        then: Augmentation | None,
        value_range: ValueRange | None,
        data_format: str | None,
        ray: bool | Mapping[str, Any],
        verbose: int,
        mapping: str = search_space.MAPPING,
    ) -> None:
        checks.model_builder(build_model)
        checks.directory(directory)
        ray_options = _ray.check_options(ray)
        seed, self.ops = checks.seed(seed), search_space.check_names(ops)
        batch_size = checks.batch_size(batch_size)
        verbose = checks.verbose(verbose)
        hooks.check_then(then)

        @functools.cache
        def model() -> keras.Model:
            with repeatable.seeded(0):
                walk.check_model(built := build_model())
            return built

        def read(data: Any, name: str) -> LabeledImages:
            return LabeledImages.read(Source(data, model, name=name, shuffle=False))

        with _ray.sparing_the_gpu(ray):
            self._data, validation = read(data, "data"), None
            if validation_data is not None:
                validation = read(validation_data, "validation_data")
        self._has_validation = validation is not None
        setup = Setup(
            build_model,
            self._data,
            validation,
            self.ops,
            mapping,
            batch_size,
            then,
            value_range,
            data_format,
        )
        with _ray.sparing_the_gpu(ray):
            self._worker = Worker(setup)
            self._worker.check()
            description = self._worker.description()

        self._method = method
        settings = {
            "method": method,
            "data": self._data.fingerprint(),
            "validation_data": validation and validation.fingerprint(),
            "model": description,
            "seed": seed,
            "ops": self.ops,
            "batch_size": batch_size,
            "then": None if then is None else hooks.describe(then),
            "value_range": value_range,
            **settings,
        }
        details: dict[str, Any] = {}
        if directory:
            details = {
                "model": model_settings.of_model(self._worker.child.model),
                "then": None if then is None else model_settings.of_layers(then),
                "data_format": checks.data_format(data_format),
            }
            if own_ops := search_space.own_ops(self.ops):
                details["own_ops"] = fingerprint.Describer().describe(own_ops)
        with contextlib.ExitStack() as stack:
            stack.enter_context(_ray.sparing_the_gpu(ray))
            folder = directory or stack.enter_context(tempfile.TemporaryDirectory())
            self._store = stack.enter_context(Store(folder, "search", _records.NAMES))
            key = seeds.make_key(method, seed)
            manifest = self._store.claim(settings, _FORMAT_VERSION, details, key=key)
            self._cluster = stack.enter_context(_ray.start(Worker, setup, ray_options))
            self._resources = stack.pop_all()
        self.key, self._records = manifest["key"], _records.Records(self._store)
        self._jobs: dict[str, Job] = {}
        self._history: list[Trial] = []
        self._bar = keras.utils.Progbar(
            total,
            verbose=verbose,
            unit_name="trial",
            stateful_metrics=["best_accuracy"],
        )
        self._done, self._best = 0, 0.0

    def __enter__(self) -> "Search":
        return self

    def __exit__(self, *error: Any) -> None:
        self._resources.close()

    def random(self, *purpose: Any) -> np.random.RandomState:
        """Draws that do not depend on how often the search was resumed."""
        return np.random.RandomState(seeds.make_key(repr(purpose), self.key))

    def split(self, share: float | None = None, fold: int = 0) -> tuple[Any, Any]:
        """Rows to train on, and rows to score on if there is no validation data."""
        if share is None and self._has_validation:
            return np.arange(len(self._data)), None
        key = seeds.make_key("split", self.key, fold)
        return self._data.split(share or _holding_out.SHARE, key)

    def run(self, jobs: Sequence[Job]) -> list[Trial]:
        """The outcomes of jobs that do not depend on each other, in their order."""
        trials, waiting = {}, []
        for job in jobs:
            self._jobs[job.trial.name] = job
            if (trial := self._records.load(job)) is None:
                waiting.append(job)
            else:
                trials[trial.name] = self._record_progress(trial)
        arguments = ((job, self.key, self._weights(job.start)) for job in waiting)
        for trial, state in self._outcomes(arguments) if waiting else ():
            self._records.save(self._jobs[trial.name], trial, state)
            trials[trial.name] = self._record_progress(trial)
        ordered = [trials[job.trial.name] for job in jobs]
        self._history += ordered
        self._records.finish_round(ordered)
        return ordered

    def _outcomes(
        self, arguments: Iterator[tuple[Job, int, State | None]]
    ) -> Iterator[tuple[Trial, State | None]]:
        self._store.require_writable()
        if self._cluster is None:
            return (self._worker.run(*one) for one in arguments)
        return (
            (dataclasses.replace(job.trial, error=result), None)
            if isinstance(result, str)
            else result
            for job, result in self._cluster.run(list(arguments))
        )

    def _weights(self, trial: Trial | None) -> State | None:
        """Those that are gone are trained again, from the last ancestor with any."""
        lost, state = [], None
        while trial is not None:
            state = self._records.weights(trial, self._worker.child.variables)
            if state is not None:
                break
            lost.append(self._jobs[trial.name])
            trial = lost[-1].start
        for job in reversed(lost):
            ((again, state),) = self._outcomes(iter([(job, self.key, state)]))
            if state is None:
                raise RuntimeError(
                    f"{self._store.folder / _records.weights_name(again)} is gone, and "
                    f"training it again failed with {again.error}. Mend that, and run "
                    "the search again."
                )
            self._records.save_weights(again, state)
        return state

    def _record_progress(self, trial: Trial) -> Trial:
        self._done, self._best = self._done + 1, max(self._best, trial.accuracy or 0)
        self._bar.update(self._done, [("best_accuracy", self._best)])
        return trial

    def successes(self, trials: Sequence[Trial]) -> list[Trial]:
        """Those that did not fail, best first. There must be one."""
        good = [trial for trial in trials if trial.error is None]
        if not good:
            for trial in trials:
                self._store.remove(_records.record_name(trial))
            raise RuntimeError(
                f"All {len(trials)} trials failed, the first with {trials[0].error}"
            )
        return sorted(good, key=Trial.rank)

    def drop_weights(self, step: int) -> None:
        """Removes the weights of all trials before this step."""
        for path in list(self._store.folder.glob("trial-*-*.npz")):
            number = path.name.split("-")[1]
            if number.isdecimal() and int(number) < step:
                self._store.remove(path.name)

    def result(
        self, policy: Policy | PolicySchedule, metric: str = "accuracy"
    ) -> Result:
        if self._store.is_writable:
            self._store.write_text("policy.json", policy.to_json())
        if errors := [trial.error for trial in self._history if trial.error]:
            warnings.warn(
                f"{len(errors)} of {len(self._history)} trials failed, the first with "
                f"{errors[0]}. With a `directory`, running again retries them.",
                stacklevel=3,
            )
        return Result(policy, tuple(self._history), self._method, metric=metric)
