"""Fast AutoAugment: policies under which held-out images look like training images."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras

from keras_hidden._core import checks, lazy
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden.augment import Augmentation, Policy, search_space
from keras_hidden.search import _search
from keras_hidden.search._result import Result, Trial
from keras_hidden.search._search import Search
from keras_hidden.search._worker import Job

_HELD_OUT = 0.4
_PLACES = range(search_space.SUB_POLICIES * search_space.STEPS)
_PARTS = ("op", "probability", "magnitude")


@contextlib.contextmanager
def _quiet_optuna() -> Iterator[Any]:
    optuna = lazy.require("optuna", "search", "Fast AutoAugment")
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield optuna
    finally:
        optuna.logging.set_verbosity(before)


class _Study:
    """One fold's TPE. Its proposal depends on the finished trials and a seed alone."""

    def __init__(self, optuna: Any, names: tuple[str, ...], random_trials: int) -> None:
        self._optuna, self._random_trials = optuna, random_trials
        self._study, kinds = optuna.create_study(), optuna.distributions
        ranges = (
            kinds.CategoricalDistribution(names),
            kinds.FloatDistribution(0, 1),
            kinds.FloatDistribution(0, 10),
        )
        self._space = {
            f"{part} {place}": distribution
            for place in _PLACES
            for part, distribution in zip(_PARTS, ranges, strict=True)
        }

    def propose(self, seed: int) -> Policy:
        self._study.sampler = self._optuna.samplers.TPESampler(
            n_startup_trials=self._random_trials,
            seed=seed,
            multivariate=False,
            constant_liar=False,
        )
        values = self._study.ask(self._space).params
        steps: Any = [[values[f"{part} {i}"] for part in _PARTS] for i in _PLACES]
        return _search.policy_of(steps)

    def learn(self, trial: Trial) -> None:
        if trial.error is None:
            values = [value for step in _search.steps_of(trial) for value in step]
            finished = self._optuna.trial.create_trial(
                params=dict(zip(self._space, values, strict=True)),
                distributions=self._space,
                value=trial.loss,
            )
            self._study.add_trial(finished)


def fast_auto_augment(
    build_model: Callable[[], keras.Model],
    data: Any,
    *,
    validation_data: Any = None,
    trials: int = 60,
    epochs: int = 10,
    seed: int | None = None,
    directory: str | os.PathLike | None = None,
    folds: int = 3,
    draws: int = 5,
    top: int = 5,
    random_trials: int = 20,
    ops: Sequence[str] | None = None,
    then: Augmentation | None = None,
    batch_size: int = 64,
    value_range: ValueRange | None = None,
    data_format: str | None = None,
    ray: bool | Mapping[str, Any] = False,
    verbose: int = 1,
) -> Result:
    """Searches without training under any policy, which makes a trial cheap.

    For each fold, one model trains on a random 60% of each class. Optuna's TPE then
    looks for the policies under which that model's loss on the augmented other 40% is
    lowest.

    The arguments that are not listed here are as for `auto_augment`.

    Args:
        validation_data: If given, it is augmented and scored in place of the 40%.
        trials: The number of policies to try per fold. It may be raised on resuming.
        epochs: How long each fold's model trains.
        folds: The number of folds. Their trials can run in parallel.
        draws: Each image is augmented this often, and its lowest loss counts. With 1,
            which is the paper's formula, doing nothing tends to win.
        top: The result joins the sub-policies of these many best trials of each fold.
        random_trials: The random trials of each fold before TPE takes over.

    Returns:
        A result with `.policy`, `.history` and `.plot()`.

    Reference:
        Lim, Kim, Kim, Kim and Kim, 2019, https://arxiv.org/abs/1905.00397
    """
    trials, top = checks.integer("trials", trials, 1), checks.integer("top", top, 1)
    settings = {
        "epochs": checks.integer("epochs", epochs, 1),
        "folds": checks.integer("folds", folds, 1),
        "draws": checks.integer("draws", draws, 1),
        "random_trials": checks.integer("random_trials", random_trials, 1),
    }
    total = folds * (1 + trials)
    with (
        _quiet_optuna() as optuna,
        Search(
            "fast_auto_augment",
            settings,
            total,
            build_model=build_model,
            data=data,
            validation_data=validation_data,
            seed=seed,
            directory=directory,
            ops=ops,
            batch_size=batch_size,
            then=then,
            value_range=value_range,
            data_format=data_format,
            ray=ray,
            verbose=verbose,
        ) as search,
    ):
        rows = [search.split(_HELD_OUT, fold) for fold in range(folds)]
        plain = [Trial(0, fold, None) for fold in range(folds)]
        jobs = [Job(trial, epochs, rows[trial.group], is_kept=True) for trial in plain]
        models = sorted(search.successes(search.run(jobs)), key=lambda one: one.group)
        studies = {m.group: _Study(optuna, search.ops, random_trials) for m in models}
        history: list[Trial] = []
        for step in range(1, trials + 1):
            jobs = []
            for model in models:
                fold = model.group
                policy = studies[fold].propose(search.random(step, fold).randint(2**31))
                trial = Trial(step, fold, policy, parent=fold)
                jobs.append(Job(trial, 0, rows[fold], start=model, draws=draws))
            for trial in search.run(jobs):
                studies[trial.group].learn(trial)
                history.append(trial)
        good = sorted(search.successes(history), key=lambda trial: trial.rank()[1])
        best = []
        for fold in studies:
            best += [trial for trial in good if trial.group == fold][:top]
        return search.result(_search.pooled(best))
