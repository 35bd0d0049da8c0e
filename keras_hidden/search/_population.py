"""Population Based Augmentation: a schedule of policies, bred while models train."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_hidden._core import checks
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden.augment import Augmentation, Policy, PolicySchedule, search_space
from keras_hidden.search import _search
from keras_hidden.search._result import Result, Trial
from keras_hidden.search._search import MOST_AT_ONCE, MOST_IN_TURN, Search
from keras_hidden.search._worker import Job

# The highest probability, in tenths, and the highest magnitude.
_HIGHEST = np.array([10, 9])
_REDRAW, _MOST_CHANGE = 0.2, 3


def _policy(names: tuple[str, ...], values: np.ndarray) -> Policy:
    """Each op has two entries."""
    entries = zip(names * 2, values.tolist(), strict=True)
    steps = [(name, tenths / 10, magnitude) for name, (tenths, magnitude) in entries]
    return Policy([steps], mapping=search_space.MAPPING, sampling="budget")


def explore(values: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Redraws or nudges each of the integers in `(entries, 2)`."""
    shape = values.shape
    nudge = random.randint(0, _MOST_CHANGE + 1, shape) * random.choice([-1, 1], shape)
    redrawn = random.randint(0, _HIGHEST + 1, shape)
    nudged = np.clip(values + nudge, 0, _HIGHEST)
    return np.where(random.rand(*shape) < _REDRAW, redrawn, nudged)


def _offspring(search: Search, trials: list[Trial], end: int) -> list[Trial]:
    """The bottom quarter, and all that failed, go on from one of the top quarter."""
    quarter = max(1, len(trials) // 4)
    good = search.successes(trials)
    survivors = good[: len(trials) - quarter]
    offspring = []
    for member, trial in enumerate(trials):
        parent, policy = trial, trial.policy
        if trial not in survivors:
            random = search.random(end, member)
            parent = good[random.randint(min(quarter, len(good)))]
            values = [(round(10 * p), int(m)) for _, p, m in _search.steps_of(parent)]
            policy = _policy(search.ops, explore(np.array(values), random))
        offspring.append(Trial(end, member, policy, parent=parent.group))
    return offspring


def population_based_augment(
    build_model: Callable[[], keras.Model],
    data: Any,
    *,
    validation_data: Any = None,
    population: int | None = None,
    trials: int | None = None,
    epochs: int = 30,
    seed: int | None = None,
    directory: str | os.PathLike | None = None,
    interval: int = 3,
    ops: Sequence[str] | None = None,
    then: Augmentation | None = None,
    batch_size: int = 64,
    value_range: ValueRange | None = None,
    data_format: str | None = None,
    ray: bool | Mapping[str, Any] = False,
    verbose: int = 1,
) -> Result:
    """Searches for a policy per epoch, by training a population of models side by side.

    All start without augmentation. After each `interval`, the least accurate quarter
    copies the weights and the policy of one of the best quarter, and changes that
    policy at random. The result is the winner's schedule, traced back through its
    ancestors.

    The arguments that are not listed here are as for `auto_augment`.

    Args:
        population: Its size; 8 by default. Its members can run in parallel.
        trials: Another name for `population`.
        epochs: How long it trains, and the length of the schedule.
        interval: The epochs between selections.

    Returns:
        A result with `.policy`, which is a `PolicySchedule`, `.history` and `.plot()`.

    Example:
        >>> def build_model():
        ...     stages = [keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
        ...     model = keras.Sequential([keras.Input((8, 8, 3)), *stages])
        ...     model.compile("adam", "sparse_categorical_crossentropy")
        ...     return model
        >>> data = np.random.randint(0, 256, (20, 8, 8, 3), "uint8"), np.arange(20) % 2
        >>> result = kh.search.population_based_augment(
        ...     build_model, data, population=4, epochs=2, interval=1, verbose=0
        ... )
        >>> type(result.policy).__name__
        'PolicySchedule'

    Reference:
        Ho, Liang, Stoica, Abbeel and Chen, 2019, https://arxiv.org/abs/1905.05393
    """
    if population is not None and trials is not None:
        raise TypeError("`trials` is another name for `population`. Pass one of them.")
    if trials is None:
        size = 8 if population is None else population
        size = checks.integer("population", size, 2, MOST_AT_ONCE)
    else:
        fix = "It is the population's size."
        size = checks.integer("trials", trials, 2, MOST_AT_ONCE, fix=fix)
    interval = checks.integer("interval", interval, 1, MOST_IN_TURN - 1)
    fix = "No policy changes before the first `interval` is over."
    epochs = checks.integer("epochs", epochs, interval + 1, MOST_IN_TURN, fix=fix)
    settings = {"trials": size, "epochs": epochs, "interval": interval}
    starts = range(0, epochs, interval)
    with Search(
        "population_based_augment",
        settings,
        size * len(starts),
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
    ) as search:
        rows = search.split()
        none = _policy(search.ops, np.zeros((2 * len(search.ops), 2)))
        last: list[Trial] = []
        schedules: list[Any] = []
        for start in starts:
            end = min(start + interval, epochs)
            planned = [Trial(end, member, none) for member in range(size)]
            planned = _offspring(search, last, end) if last else planned
            jobs = []
            for trial in planned:
                parent = last[trial.parent or 0] if last else None
                jobs.append(Job(trial, end - start, rows, start=parent, is_kept=True))
            previous, last = last, search.run(jobs)
            search.successes(last)
            search.drop_weights(end)
            schedules = [
                (schedules[one.parent or 0] if previous else [])
                + [one.policy] * (end - start)
                for one in last
            ]
        search.drop_weights(epochs + 1)
        return search.result(PolicySchedule(schedules[search.successes(last)[0].group]))
