"""What `compare` and `improve` share: their arguments, their directory, their runs."""

import contextlib
import dataclasses
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import keras

from keras_hidden._core import checks, seeds
from keras_hidden._core.model import optimizers
from keras_hidden._core.store import Store, fingerprint, model_settings, repeatable
from keras_hidden.search import _ray
from keras_hidden.search._comparing import _names, _runs, _scoring
from keras_hidden.search._comparing._runs import BASELINE, Job, Run
from keras_hidden.search._comparing._split import Split
from keras_hidden.search._comparing._techniques import Technique
from keras_hidden.search._comparing._worker import Setup, Worker, plain_model
from keras_hidden.search._result import State
from keras_hidden.search._search import MOST_IN_TURN

# docs/comparing.md describes the directory's format.
_FORMAT_VERSION = 1
_FIELDS = [field.name for field in dataclasses.fields(Run)]


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments that `compare` describes. Making these checks them."""

    epochs: int
    batch_size: int | None
    steps_per_epoch: int | None
    metric: str | None
    mode: str
    seed: int | None
    directory: str | os.PathLike | None
    ray: bool | Mapping[str, Any]
    verbose: int

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            "epochs": checks.integer("epochs", self.epochs, 1, MOST_IN_TURN),
            "seed": checks.seed(self.seed),
            "verbose": checks.verbose(self.verbose),
        }
        for name in ("batch_size", "steps_per_epoch"):
            if (value := getattr(self, name)) is not None:
                checked[name] = checks.integer(name, value, 1)
        checks.choice("mode", self.mode, ("auto", "min", "max"))
        checks.directory(self.directory)
        _ray.check_options(self.ray)
        vars(self).update(checked)


class Experiment:
    """Runs jobs on one model and one split. What the directory has is not run again.

    Args:
        common: What the baseline has too.

    Attributes:
        split: The data.
        metric, mode: What is compared, and whether its `"max"` or `"min"` is better.
        modes: The same for the other scores, where it is known.
        key: The root of all draws.
    """

    def __init__(
        self,
        build_model: Callable[[], keras.Model],
        data: Any,
        validation_data: Any,
        options: Options,
        common: Technique,
        measure: Callable[[keras.Model], Mapping[str, Any]] | None = None,
    ) -> None:
        ray_options = _ray.check_options(options.ray)
        with repeatable.seeded(0):
            self.split = Split.read(
                data,
                validation_data,
                plain_model(build_model),
                batch_size=options.batch_size,
                steps=options.steps_per_epoch,
                seed=options.seed,
                is_for_ray=ray_options is not None,
            )
        self.options = options
        self._worker = Worker(Setup(build_model, self.split, options.epochs, measure))
        model, untrained = self._worker.check(common)
        names = list(untrained)
        self.metric = _names.choose_metric(options.metric, model, names)
        self.modes = _names.directions(model, names)
        if options.mode != "auto":
            self.modes[self.metric] = options.mode
        if self.metric not in self.modes:
            rule = f'"max" or "min": {self.metric!r} does not say which is better'
            raise checks.invalid("mode", rule, options.mode)
        self.mode = self.modes[self.metric]
        self._worker.setup = setup = dataclasses.replace(
            self._worker.setup,
            metric=self.metric,
            mode=self.mode,
            loss_kind=_scoring.loss_kind(model),
            untrained_loss=untrained.get("loss", math.inf),
        )

        settings: dict[str, Any] = {"epochs": options.epochs, "seed": options.seed}
        if options.directory:
            settings |= self.split.settings() | {
                "scores": names,
                "model": model_settings.of_model(self.plain_model()),
                "measure": fingerprint.Describer().describe(measure),
            }
        with contextlib.ExitStack() as stack:
            folder = options.directory or stack.enter_context(
                tempfile.TemporaryDirectory()
            )
            self._store = stack.enter_context(Store(folder, "comparison", _runs.NAMES))
            key = seeds.make_key("comparison", options.seed)
            self.key = self._store.claim(settings, _FORMAT_VERSION, key=key)["key"]
            self._cluster = stack.enter_context(_ray.start(Worker, setup, ray_options))
            self._resources = stack.pop_all()
        self._bar: Any = None
        self._runs_left = self._epochs_done = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        if self._bar is not None and self._epochs_done < self._bar.target:
            self._bar.target = self._epochs_done
            self._bar.update(self._epochs_done)
        self._resources.close()

    def plain_model(self) -> keras.Model:
        """A new one, built."""
        return self._worker.new_model(Technique(), 0)

    def expect(self, runs: int) -> None:
        """Tells the progress bar how many runs are to come, finished ones included."""
        self._runs_left = runs

    def _advance(self, epochs: int) -> None:
        if self._bar is None:
            # It starts with the first run that trains, so that its estimate is true.
            total = self._runs_left * self.options.epochs
            self._bar = keras.utils.Progbar(
                total, verbose=self.options.verbose, interval=0.5, unit_name="epoch"
            )
        if epochs or not self._epochs_done:
            self._epochs_done = min(self._epochs_done + epochs, self._bar.target)
            self._bar.update(self._epochs_done)

    def _load(self, job: Job) -> Run | None:
        """A run that failed is tried again, if the directory can take its result."""
        name = job.file_name(".json")
        if (saved := self._store.read(name, *_FIELDS)) is None:
            return None
        run = Run(**{field: saved[field] for field in _FIELDS})
        blank = Run(0)
        for field in _FIELDS:
            if field != "error" and type(saved[field]) is not type(
                getattr(blank, field)
            ):
                raise self._store.damaged(name, f"it has no valid {field!r}")
        if not all(map(checks.is_number, run.scores.values())):
            raise self._store.damaged(name, "its scores are not numbers")
        return None if run.has_failed and self._store.is_writable else run

    def run(self, jobs: Sequence[Job]) -> list[Run]:
        """The outcomes of jobs that do not depend on each other, in their order."""
        runs = {job.file_name(""): self._load(job) for job in jobs}
        waiting = [job for job in jobs if runs[job.file_name("")] is None]
        if self._bar is None:
            self._runs_left -= len(jobs) - len(waiting)
        for job, run, state in self._outcomes(waiting) if waiting else ():
            if run.has_failed and job.name == BASELINE:
                # This is not a technique's fault, and all the others would follow.
                raise RuntimeError(f"The plain model failed with {run.error}")
            if state is not None:
                self._store.write_arrays(job.file_name(".npz"), state)
            # The record goes last, since it says that the run is finished.
            self._store.write(job.file_name(".json"), {"name": job.name, **vars(run)})
            runs[job.file_name("")] = run
        return [runs[job.file_name("")] for job in jobs]  # type: ignore[misc]

    def run_groups(self, groups: Mapping[str, Sequence[Job]]) -> dict[str, list[Run]]:
        runs = iter(self.run([job for jobs in groups.values() for job in jobs]))
        return {name: [next(runs) for _ in jobs] for name, jobs in groups.items()}

    def _outcomes(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Run, State | None]]:
        self._store.require_writable()
        self._advance(0)
        if self._cluster is not None:
            for job, result in self._cluster.run([(job, self.key) for job in jobs]):
                self._advance(self.options.epochs)
                is_lost = isinstance(result, str)
                yield (
                    (job, Run(job.seed, error=result), None)
                    if is_lost
                    else (job, *result)
                )
            return
        for job in jobs:
            end = self._epochs_done + self.options.epochs
            run, state = self._worker.run(job, self.key, lambda: self._advance(1))
            self._advance(min(end, self._bar.target) - self._epochs_done)
            yield job, run, state

    def trained_model(self, job: Job) -> keras.Model:
        """The model of a kept job that did not fail. Lost weights are trained again."""
        key = seeds.make_key("run", self.key, job.seed)
        model = self._worker.new_model(job.technique, key)
        name = job.file_name(".npz")
        state = self._store.read_arrays(name, optimizers.all_variables(model))
        if state is None:
            run, state = self._worker.run(job, self.key)
            if state is None:
                raise RuntimeError(
                    f"{self._store.folder / name} is gone, and training it again "
                    f"failed with {run.error}"
                )
        optimizers.restore(model, state)
        return model

    def on_current_device(self, job: Job, trained: keras.Model) -> keras.Model:
        """With Ray, a copy of a model that `sparing_the_gpu` kept on the CPU."""
        if self._cluster is None:
            return trained
        key = seeds.make_key("run", self.key, job.seed)
        model = self._worker.new_model(job.technique, key)
        state = [one.numpy() for one in optimizers.all_variables(trained)]
        optimizers.restore(model, state)
        return model
