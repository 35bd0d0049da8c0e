"""What the searches share: their arguments, their directory, and running trials."""

import os
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_hidden._core import checks, seeds
from keras_hidden._core.data import sampling
from keras_hidden._core.model import walk
from keras_hidden.augment import Policy, PolicySchedule
from keras_hidden.augment._engine._base import Augmentation
from keras_hidden.augment._policies import _search_space
from keras_hidden.augment.kernels._images import ValueRange
from keras_hidden.search._examples import Examples
from keras_hidden.search._ray import Cluster
from keras_hidden.search._result import Result, Trial
from keras_hidden.search._store import Store
from keras_hidden.search._worker import Job, Setup, Worker

_VALIDATION_SHARE = 0.2


def policy_of(steps: Sequence[tuple[str, float, float]]) -> Policy:
    starts = range(0, len(steps), _search_space.STEPS)
    pairs = [steps[start : start + _search_space.STEPS] for start in starts]
    return Policy(pairs, mapping=_search_space.MAPPING)


def steps_of(trial: Trial) -> list[Any]:
    assert trial.policy is not None
    return [step for sub_policy in trial.policy.sub_policies for step in sub_policy]


def pooled(trials: Sequence[Trial]) -> Policy:
    return policy_of([step for trial in trials for step in steps_of(trial)])


def _described(layer: Augmentation | None) -> list[str] | None:
    def settings(stage: Any) -> str:
        names = ("probability", *stage._ARGUMENTS)
        return f"{stage._label()}{tuple(getattr(stage, name) for name in names)}"

    return None if layer is None else list(map(settings, layer._walk()))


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
        build_model: Callable[[], keras.Model],
        data: Any,
        validation_data: Any,
        seed: int | None,
        directory: str | os.PathLike | None,
        settings: dict[str, Any],
        total: int,
        /,
        *,
        ops: Sequence[str] | None = None,
        batch_size: int = 64,
        then: Augmentation | None = None,
        value_range: ValueRange | None = None,
        data_format: str | None = None,
        ray: bool | Mapping[str, Any] = False,
        verbose: int = 1,
    ) -> None:
        if isinstance(build_model, keras.Layer) or not callable(build_model):
            rule = "a function that returns a new, compiled model"
            raise checks.invalid("build_model", rule, build_model)
        if not isinstance(directory, str | os.PathLike | None):
            raise checks.invalid("directory", "a folder", directory)
        if not isinstance(ray, bool | Mapping):
            raise checks.invalid("ray", "True, False or the options of a task", ray)
        seed, self.ops = checks.seed(seed), _search_space.check_names(ops)
        batch_size = checks.integer("batch_size", batch_size, 1)
        _search_space.check_then(then)
        if any(isinstance(one, sampling.Files) for one in (data, validation_data)):
            model = build_model()
            walk.check_model(model)
            data = sampling.for_model(data, model, shuffle=False)
            validation_data = sampling.for_model(validation_data, model, shuffle=False)
        self._data, validation = Examples.read("data", data), None
        if validation_data is not None:
            validation = Examples.read("validation_data", validation_data)
        self._has_validation = validation is not None
        setup = Setup(
            *(build_model, self._data, validation, self.ops, batch_size),
            *(then, value_range, data_format),
        )
        self._worker = Worker(setup)
        self._worker.check()

        self._scratch = tempfile.TemporaryDirectory()
        self._method, self._store = method, Store(directory or self._scratch.name)
        settings = {
            "method": method,
            "data": self._data.fingerprint(),
            "validation_data": validation and validation.fingerprint(),
            "model": self._worker.child.description(),
            **{"seed": seed, "ops": self.ops, "batch_size": batch_size},
            **{"then": _described(then), "value_range": value_range, **settings},
        }
        self.key = self._store.claim(settings, seeds.make_key(method, seed))
        self._cluster = None
        if ray is not False:
            self._cluster = Cluster(setup, {} if ray is True else ray)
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
            if (trial := self._store.load(job.trial.name)) is None:
                waiting.append(job)
            else:
                trials[trial.name] = self._counted(trial)
        arguments = (
            (job, self.key, self._store.state(job.start) if job.start else None)
            for job in waiting
        )
        if self._cluster is None:
            outcomes: Any = (self._worker.run(*one) for one in arguments)
        else:
            outcomes = self._cluster.run(list(arguments))
        for trial, state in outcomes:
            self._store.save(trial, state)
            trials[trial.name] = self._counted(trial)
        ordered = [trials[job.trial.name] for job in jobs]
        self._history += ordered
        return ordered

    def _counted(self, trial: Trial) -> Trial:
        self._done, self._best = self._done + 1, max(self._best, trial.accuracy or 0)
        self._bar.update(self._done, [("best_accuracy", self._best)])
        return trial

    def successes(self, trials: Sequence[Trial]) -> list[Trial]:
        """Those that did not fail, best first. There must be one."""
        good = sorted(
            (trial for trial in trials if trial.error is None), key=Trial.rank
        )
        if not good:
            # So that they run again once the cause is mended.
            self._store.remove(trials, ".json")
            raise RuntimeError(
                f"All {len(trials)} trials failed, the first with {trials[0].error}"
            )
        return good

    def drop_weights(self, trials: Sequence[Trial]) -> None:
        self._store.remove(trials, ".npz")

    def result(self, policy: Policy | PolicySchedule) -> Result:
        self._store.write("policy.json", policy.to_json())
        if errors := [trial.error for trial in self._history if trial.error]:
            warnings.warn(
                f"{len(errors)} of {len(self._history)} trials failed, the first with "
                f"{errors[0]}",
                stacklevel=3,
            )
        return Result(policy, tuple(self._history), self._method)
