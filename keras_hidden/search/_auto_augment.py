"""AutoAugment's search: a controller, rewarded by the accuracy of child models."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_hidden._core import checks
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.store import repeatable
from keras_hidden._core.tensorflow_glue import as_graph
from keras_hidden.augment import Augmentation, Policy, search_space
from keras_hidden.search import _search
from keras_hidden.search._result import Result, Trial
from keras_hidden.search._search import MOST_AT_ONCE, MOST_IN_TURN, Search
from keras_hidden.search._worker import Job
from keras_hidden.training import Controller

_PROBABILITIES = 11
_BASELINE_DECAY, _PPO_STEPS = 0.95, 3


class _Learner:
    """Proposes policies, and learns from their accuracy by PPO."""

    @repeatable.seeded(0)
    def __init__(self, names: tuple[str, ...], learning_rate: float, key: int) -> None:
        self._names, self._baseline = names, None
        sizes = (len(names), _PROBABILITIES, search_space.MAGNITUDES)
        repeats = search_space.SUB_POLICIES * search_space.STEPS
        self._controller = controller = Controller(sizes, repeats, seed=key)
        optimizer = keras.optimizers.Adam(learning_rate)
        optimizer.build(controller.weights)
        self._sample = as_graph(controller.sample)
        self._log_probabilities = as_graph(controller.log_probabilities)
        self._improve = as_graph(lambda *batch: controller.improve(optimizer, *batch))

    def propose(self, count: int, random: np.random.RandomState) -> list[Policy]:
        uniform = random.rand(count, self._controller.length).astype("float32")
        choices = np.reshape(self._sample(uniform), (count, -1, 3)).tolist()
        return [
            _search.policy_of([(self._names[op], p / 10, m) for op, p, m in steps])
            for steps in choices
        ]

    def learn(self, trials: list[Trial]) -> None:
        """A failed trial teaches nothing."""
        rewards = np.array([trial.accuracy for trial in trials], "float32")
        if np.isnan(rewards).all():
            return
        baseline = np.nanmean(rewards) if self._baseline is None else self._baseline
        advantages = np.nan_to_num(rewards - baseline)
        for reward in rewards[~np.isnan(rewards)]:
            baseline += (1 - _BASELINE_DECAY) * (reward - baseline)
        self._baseline = baseline
        steps = [step for trial in trials for step in _search.steps_of(trial)]
        rows = [(self._names.index(op), round(10 * p), m) for op, p, m in steps]
        choices = np.array(rows, "int32").reshape(len(trials), -1)
        before = self._log_probabilities(choices)
        for _ in range(_PPO_STEPS):
            self._improve(choices, advantages, before)


def auto_augment(
    build_model: Callable[[], keras.Model],
    data: Any,
    *,
    validation_data: Any = None,
    trials: int = 60,
    epochs: int = 5,
    seed: int | None = None,
    directory: str | os.PathLike | None = None,
    round_size: int = 4,
    learning_rate: float = 0.01,
    top: int = 5,
    ops: Sequence[str] | None = None,
    then: Augmentation | None = None,
    batch_size: int = 64,
    value_range: ValueRange | None = None,
    data_format: str | None = None,
    ray: bool | Mapping[str, Any] = False,
    verbose: int = 1,
) -> Result:
    """Searches with an LSTM that proposes policies, and trains a new model on each.

    The model's validation accuracy is the reward, and the LSTM learns by PPO. This is
    the most expensive of the searches.

    In every search, `trials` and `epochs` go up to a million, and `round_size`,
    `folds`, `draws` and `population` up to 10,000. A process traces one model for all
    its trials, so `build_model` must build the same layers every time.

    Args:
        build_model: Returns a new, compiled classifier of raw pixels.
        data: Labeled images, in any form that `fit` takes. They are read into memory.
        validation_data: The same; by default a fifth of each class is held out.
        trials: The number of policies to try. It may be raised on resuming.
        epochs: How long each model trains.
        seed: Makes the search repeatable.
        directory: Where to keep each finished trial, and to resume from.
        round_size: The trials between updates of the LSTM. They can run in parallel.
        learning_rate: The LSTM's learning rate.
        top: The result joins the sub-policies of these many best trials.
        ops: The names of the ops to choose from; by default the paper's 15.
        then: A `kh.augment` layer that follows the policy in training.
        batch_size: The batch size in training.
        value_range, data_format: As for every augmentation.
        ray: `True` runs trials on Ray, as do a task's options: `{"num_gpus": 1}`.
        verbose: 0 hides the progress bar.

    Returns:
        A result with `.policy`, `.history` and `.plot()`.

    Example:
        >>> def build_model():
        ...     stages = [keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
        ...     model = keras.Sequential([keras.Input((8, 8, 3)), *stages])
        ...     model.compile("adam", "sparse_categorical_crossentropy")
        ...     return model
        >>> data = np.random.randint(0, 256, (20, 8, 8, 3), "uint8"), np.arange(20) % 2
        >>> result = kh.search.auto_augment(
        ...     build_model, data, trials=2, epochs=1, verbose=0
        ... )
        >>> len(result.history)
        2

    Reference:
        Cubuk, Zoph, Mané, Vasudevan and Le, 2018, https://arxiv.org/abs/1805.09501
    """
    trials = checks.integer("trials", trials, 1, MOST_IN_TURN)
    top = checks.integer("top", top, 1)
    settings: dict[str, Any] = {
        "epochs": checks.integer("epochs", epochs, 1, MOST_IN_TURN),
        "round_size": checks.integer("round_size", round_size, 1, MOST_AT_ONCE),
        "learning_rate": checks.positive("learning_rate", learning_rate),
    }
    with Search(
        "auto_augment",
        settings,
        trials,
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
        learner, rows = _Learner(search.ops, learning_rate, search.key), search.split()
        history: list[Trial] = []
        for first in range(0, trials, round_size):
            if history:
                learner.learn(history[-round_size:])
            policies = learner.propose(round_size, search.random(first))
            numbered = enumerate(policies[: trials - first], first)
            jobs = [Job(Trial(i, 0, policy), epochs, rows) for i, policy in numbered]
            history += search.run(jobs)
        return search.result(_search.pooled(search.successes(history)[:top]))
