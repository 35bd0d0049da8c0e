"""What a search gives."""

import dataclasses
from typing import Any, TypeAlias

import numpy as np

from keras_hidden._core import plots
from keras_hidden.augment import Policy, PolicySchedule

# The weights of a model and of its optimizer.
State: TypeAlias = list[np.ndarray]


@dataclasses.dataclass(frozen=True)
class Trial:
    """One model trained or scored under one policy.

    Attributes:
        step: The trial's number, or in a population the epochs done.
        group: The fold, or the member of the population; else 0.
        policy: The policy; `None` while a fold's model is trained.
        accuracy, loss: On the validation data; `None` if the trial failed.
        error: Why it failed; else `None`.
        seconds: How long it took.
        parent: The group whose weights it started from, if any.

    Example:
        >>> trial = kh.search.Trial(0, 0, None, error="The loss is NaN.")
        >>> trial.accuracy is None
        True
    """

    step: int
    group: int
    policy: Policy | None = dataclasses.field(repr=False)
    accuracy: float | None = None
    loss: float | None = None
    error: str | None = None
    seconds: float = dataclasses.field(default=0.0, compare=False)
    parent: int | None = None

    @property
    def name(self) -> str:
        return f"{self.step}-{self.group}"

    def rank(self) -> tuple[float, float]:
        """Sorts the most accurate first, ties by their loss, and failures last."""
        if self.accuracy is None or self.loss is None:
            return np.inf, np.inf
        return -self.accuracy, self.loss


@dataclasses.dataclass(frozen=True)
class Result:
    """The outcome of a search.

    Attributes:
        policy: For `kh.augment.AutoAugment`.
        history: Every trial, failed ones too.
        method: The name of the search.
        metric: What the trials were ranked by: `"accuracy"` or `"loss"`.

    Example:
        >>> policy = kh.augment.Policy([[("Invert", 0.5, None)]])
        >>> trial = kh.search.Trial(0, 0, policy, accuracy=0.9, loss=0.3)
        >>> result = kh.search.Result(policy, (trial,), "auto_augment")
        >>> max(trial.accuracy for trial in result.history)
        0.9
    """

    policy: Policy | PolicySchedule = dataclasses.field(repr=False)
    history: tuple[Trial, ...] = dataclasses.field(repr=False)
    method: str
    metric: str | None = dataclasses.field(default=None, kw_only=True, repr=False)

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        """Draws the score of each trial, and the best so far."""
        by_fold = self.method == "fast_auto_augment"
        score = self.metric or ("loss" if by_fold else "accuracy")
        xlabel = "Epoch" if self.method == "population_based_augment" else "Trial"
        ylabel = f"Validation {score}"
        ax = plots.axes(ax, title=self.method, xlabel=xlabel, ylabel=ylabel)
        scored = [t for t in self.history if t.error is None and t.policy is not None]
        # The folds' models differ, so their scores cannot be compared.
        for fold in sorted({trial.group for trial in scored}) if by_fold else [0]:
            own = [trial for trial in scored if not by_fold or trial.group == fold]
            steps, values = [t.step for t in own], [getattr(t, score) for t in own]
            best = (np.minimum if score == "loss" else np.maximum).accumulate(values)
            label = f"Best of fold {fold}" if by_fold else "Best so far"
            (line,) = ax.step(steps, best, where="post", label=label)
            ax.scatter(steps, values, 12, color=line.get_color(), alpha=0.5)
        if failed := [trial.step for trial in self.history if trial.error]:
            place: dict[str, Any] = {"transform": ax.get_xaxis_transform()}
            ax.plot(failed, [0.02] * len(failed), "kx", label="Failed", **place)
        ax.xaxis.get_major_locator().set_params(integer=True)
        plots.legend(ax)
        return ax
