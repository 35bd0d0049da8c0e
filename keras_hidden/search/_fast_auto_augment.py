"""Fast AutoAugment: policies under which held-out images look like training images."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras

from keras_hidden._core import checks, lazy, studies
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden.augment import Augmentation, Policy, search_space
from keras_hidden.search import _search
from keras_hidden.search._result import Result, Trial
from keras_hidden.search._search import MOST_AT_ONCE, MOST_IN_TURN, Search
from keras_hidden.search._worker import Job

_HELD_OUT = 0.4
_PLACES = range(search_space.SUB_POLICIES * search_space.STEPS)
_PARTS = ("op", "probability", "magnitude")


def _ops_of(mapping: str, ops: Sequence[str] | None) -> Sequence[str]:
    """The given ops, which the mapping must know; by default all that it knows."""
    Policy([[]], mapping=mapping)  # This checks the name.
    known = []
    for name in search_space.check_names(ops):
        try:
            Policy([[(name, 1.0, 0)]], mapping=mapping)
        except ValueError:
            if ops is not None:
                rule = f"ops that {mapping=} has magnitudes for"
                raise checks.invalid("ops", rule, ops, f"Leave out {name}.") from None
        else:
            known.append(name)
    return known


def _cost(trial: Trial, metric: str) -> tuple[float, ...]:
    """Lower is better. The loss breaks ties of accuracy."""
    return trial.rank() if metric == "accuracy" else trial.rank()[1:]


class _Study:
    """One fold's TPE. Its proposal depends on the finished trials and a seed alone."""

    def __init__(
        self,
        optuna: Any,
        names: tuple[str, ...],
        random_trials: int,
        mapping: str,
        metric: str,
    ) -> None:
        self._optuna, self._random_trials = optuna, random_trials
        self._mapping, self._metric = mapping, metric
        self._study = studies.create(optuna)
        kinds = optuna.distributions
        ranges = (
            kinds.CategoricalDistribution(names),
            kinds.FloatDistribution(0, 1),
            kinds.FloatDistribution(0, 9 if mapping == "torchvision" else 10),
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
        return _search.policy_of(steps, self._mapping)

    def learn(self, trial: Trial) -> None:
        if trial.error is None:
            values = [value for step in _search.steps_of(trial) for value in step]
            finished = self._optuna.trial.create_trial(
                params=dict(zip(self._space, values, strict=True)),
                distributions=self._space,
                value=_cost(trial, self._metric)[0],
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
    metric: str = "loss",
    mapping: str = "original",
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

    The default magnitudes are AutoAugment's: Posterize keeps 0 to 4 bits, a translation
    goes up to 0.31 of the side, and Cutout up to 20 pixels. The authors' code has 4 to
    8 bits, 0.45 of the side, and a fifth of the side.

    Args:
        validation_data: If given, it is augmented and scored in place of the 40%.
        trials: The number of policies to try per fold. It may be raised on resuming.
        epochs: How long each fold's model trains.
        folds: The number of folds. Their trials can run in parallel.
        draws: Each image is augmented this often, and its lowest loss counts. With 1,
            which is the paper's formula, doing nothing tends to win.
        top: The result joins the sub-policies of these many best trials of each fold.
        random_trials: The random trials of each fold before TPE takes over.
        metric: What trials are ranked by: `"loss"` as in the paper, or `"accuracy"` as
            in the authors' code.
        mapping: The magnitudes' meaning, as for `Policy`. `"torchvision"` spans the
            ranges of the authors' code, but has no Cutout.

    Returns:
        A result with `.policy`, `.history` and `.plot()`.

    Example:
        >>> def build_model():
        ...     stages = [keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
        ...     model = keras.Sequential([keras.Input((8, 8, 3)), *stages])
        ...     model.compile("adam", "sparse_categorical_crossentropy")
        ...     return model
        >>> data = np.random.randint(0, 256, (20, 8, 8, 3), "uint8"), np.arange(20) % 2
        >>> result = kh.search.fast_auto_augment(
        ...     build_model, data, trials=2, folds=1, epochs=1, verbose=0
        ... )
        >>> result.metric
        'loss'

    Reference:
        Lim, Kim, Kim, Kim and Kim, 2019, https://arxiv.org/abs/1905.00397
    """
    trials = checks.integer("trials", trials, 1, MOST_IN_TURN)
    top = checks.integer("top", top, 1)
    ops = _ops_of(mapping, ops)
    settings: dict[str, Any] = {
        "epochs": checks.integer("epochs", epochs, 1, MOST_IN_TURN),
        "folds": checks.integer("folds", folds, 1, MOST_AT_ONCE),
        "draws": checks.integer("draws", draws, 1, MOST_AT_ONCE),
        "random_trials": checks.integer("random_trials", random_trials, 1),
    }
    # Directories of the first release have neither of these two.
    if checks.choice("metric", metric, ("loss", "accuracy")) != "loss":
        settings["metric"] = metric
    if mapping != search_space.MAPPING:
        settings["mapping"] = mapping
    optuna = lazy.require("optuna", "search", "Fast AutoAugment")
    with Search(
        "fast_auto_augment",
        settings,
        folds * (1 + trials),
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
        mapping=mapping,
    ) as search:
        rows = [search.split(_HELD_OUT, fold) for fold in range(folds)]
        plain = [Trial(0, fold, None) for fold in range(folds)]
        jobs = [Job(trial, epochs, rows[trial.group], is_kept=True) for trial in plain]
        models = sorted(search.successes(search.run(jobs)), key=lambda one: one.group)
        studies = {
            m.group: _Study(optuna, search.ops, random_trials, mapping, metric)
            for m in models
        }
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
        good = sorted(search.successes(history), key=lambda one: _cost(one, metric))
        best = []
        for fold in studies:
            best += [trial for trial in good if trial.group == fold][:top]
        return search.result(_search.pooled(best, mapping), metric)
