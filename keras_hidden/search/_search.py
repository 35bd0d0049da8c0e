"""What the searches share: their arguments, their directory, and running trials."""

import dataclasses
import functools
import os
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_hidden._core import checks, seeds
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.data.source import Source
from keras_hidden._core.model import walk
from keras_hidden._core.store import Store
from keras_hidden.augment import (
    Augmentation,
    Policy,
    PolicySchedule,
    hooks,
    search_space,
)
from keras_hidden.search._examples import LabeledImages
from keras_hidden.search._ray import Cluster
from keras_hidden.search._result import Result, State, Trial
from keras_hidden.search._worker import Job, Setup, Worker

_VALIDATION_SHARE = 0.2
# Of the directory, which docs/search.md describes.
_FORMAT_VERSION = 1


def policy_of(steps: Sequence[tuple[str, float, float]]) -> Policy:
    starts = range(0, len(steps), search_space.STEPS)
    pairs = [steps[start : start + search_space.STEPS] for start in starts]
    return Policy(pairs, mapping=search_space.MAPPING)


def steps_of(trial: Trial) -> list[Any]:
    assert trial.policy is not None
    return [step for sub_policy in trial.policy.sub_policies for step in sub_policy]


def pooled(trials: Sequence[Trial]) -> Policy:
    return policy_of([step for trial in trials for step in steps_of(trial)])


class Search:
    """One run of a search. A trial that the directory has is not run again.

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
    ) -> None:
        checks.model_builder(build_model)
        if not isinstance(directory, str | os.PathLike | None):
            raise checks.invalid("directory", "a folder", directory)
        if not isinstance(ray, bool | Mapping):
            raise checks.invalid("ray", "True, False or the options of a task", ray)
        seed, self.ops = checks.seed(seed), search_space.check_names(ops)
        batch_size = checks.integer("batch_size", batch_size, 1)
        hooks.check_then(then)

        @functools.cache
        def model() -> keras.Model:
            walk.check_model(built := build_model())
            return built

        def read(data: Any, name: str) -> LabeledImages:
            return LabeledImages.read(Source(data, model, name=name, shuffle=False))

        self._data, validation = read(data, "data"), None
        if validation_data is not None:
            validation = read(validation_data, "validation_data")
        self._has_validation = validation is not None
        setup = Setup(
            build_model,
            self._data,
            validation,
            self.ops,
            batch_size,
            then,
            value_range,
            data_format,
        )
        self._worker = Worker(setup)
        self._worker.check()

        self._scratch = tempfile.TemporaryDirectory()
        self._method = method
        self._store = Store(directory or self._scratch.name, "search")
        settings = {
            "method": method,
            "data": self._data.fingerprint(),
            "validation_data": validation and validation.fingerprint(),
            "model": self._worker.child.description(),
            "seed": seed,
            "ops": self.ops,
            "batch_size": batch_size,
            "then": None if then is None else hooks.describe(then),
            "value_range": value_range,
            **settings,
        }
        key = seeds.make_key(method, seed)
        self.key = self._store.claim(settings, _FORMAT_VERSION, key=key)["key"]
        self._cluster = None
        if ray is not False:
            self._cluster = Cluster(setup, {} if ray is True else ray)
        self._history: list[Trial] = []
        self._bar = keras.utils.Progbar(
            total,
            verbose=checks.verbose(verbose),
            unit_name="trial",
            stateful_metrics=["best_accuracy"],
        )
        self._done, self._best = 0, 0.0

    def __enter__(self) -> "Search":
        return self

    def __exit__(self, *error: Any) -> None:
        self._scratch.cleanup()

    def random(self, *purpose: Any) -> np.random.RandomState:
        """Draws that do not depend on how often the search was resumed."""
        return np.random.RandomState(seeds.make_key(repr(purpose), self.key))

    def split(self, share: float | None = None, fold: int = 0) -> tuple[Any, Any]:
        """Rows to train on, and rows to score on if there is no validation data."""
        if share is None and self._has_validation:
            return np.arange(len(self._data)), None
        key = seeds.make_key("split", self.key, fold)
        return self._data.split(share or _VALIDATION_SHARE, key)

    def run(self, jobs: Sequence[Job]) -> list[Trial]:
        """The outcomes of jobs that do not depend on each other, in their order."""
        trials, waiting = {}, []
        for job in jobs:
            if (trial := self._load(job.trial)) is None:
                waiting.append(job)
            else:
                trials[trial.name] = self._record_progress(trial)
        arguments = ((job, self.key, self._weights(job.start)) for job in waiting)
        if self._cluster is None:
            outcomes: Any = (self._worker.run(*one) for one in arguments)
        else:
            outcomes = self._cluster.run(list(arguments))
        for trial, state in outcomes:
            self._save(trial, state)
            trials[trial.name] = self._record_progress(trial)
        ordered = [trials[job.trial.name] for job in jobs]
        self._history += ordered
        return ordered

    def _load(self, trial: Trial) -> Trial | None:
        fields = [field.name for field in dataclasses.fields(Trial)]
        saved = self._store.read(f"trial-{trial.name}.json", *fields)
        if saved is None:
            return None
        saved["policy"] = saved["policy"] and Policy.from_config(saved["policy"])
        return Trial(**{field: saved[field] for field in fields})

    def _weights(self, trial: Trial | None) -> State | None:
        return self._store.read_arrays(f"trial-{trial.name}.npz") if trial else None

    def _save(self, trial: Trial, state: State | None) -> None:
        """The weights go first, since the record says that the trial is finished."""
        if state is not None:
            self._store.write_arrays(f"trial-{trial.name}.npz", state)
        policy = trial.policy and trial.policy.get_config()
        self._store.write(f"trial-{trial.name}.json", {**vars(trial), "policy": policy})

    def _record_progress(self, trial: Trial) -> Trial:
        self._done, self._best = self._done + 1, max(self._best, trial.accuracy or 0)
        self._bar.update(self._done, [("best_accuracy", self._best)])
        return trial

    def successes(self, trials: Sequence[Trial]) -> list[Trial]:
        """Those that did not fail, best first. There must be one."""
        good = [trial for trial in trials if trial.error is None]
        if not good:
            # So that they run again once the cause is mended.
            for trial in trials:
                self._store.remove(f"trial-{trial.name}.json")
            raise RuntimeError(
                f"All {len(trials)} trials failed, the first with {trials[0].error}"
            )
        return sorted(good, key=Trial.rank)

    def drop_weights(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            self._store.remove(f"trial-{trial.name}.npz")

    def result(self, policy: Policy | PolicySchedule) -> Result:
        policy.save(self._store.folder / "policy.json")
        if errors := [trial.error for trial in self._history if trial.error]:
            warnings.warn(
                f"{len(errors)} of {len(self._history)} trials failed, the first with "
                f"{errors[0]}",
                stacklevel=3,
            )
        return Result(policy, tuple(self._history), self._method)
