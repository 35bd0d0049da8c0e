"""The trials in a search's directory, and whether each still holds."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from keras_hidden._core import checks
from keras_hidden._core.store import Store, fingerprint
from keras_hidden.augment import Policy
from keras_hidden.search._result import State, Trial
from keras_hidden.search._worker import Job

NAMES = r"trial-\d+-\d+\.(json|npz)"
_FIELDS = [field.name for field in dataclasses.fields(Trial)]


def record_name(trial: Trial) -> str:
    return f"trial-{trial.name}.json"


def weights_name(trial: Trial) -> str:
    return f"trial-{trial.name}.npz"


def _scores(trial: Trial | None) -> list[Any] | None:
    return None if trial is None else [trial.name, trial.accuracy, trial.loss]


def _parse(saved: dict[str, Any], planned: Trial) -> Trial:
    values = {field: saved[field] for field in _FIELDS}
    if planned.policy is not None:
        values["policy"] = Policy.from_config(saved["policy"])
    trial = Trial(**values)
    if trial.name != planned.name:
        raise ValueError(f"it holds trial {trial.name}")
    if trial.error is None:
        checks.number("accuracy", trial.accuracy)
        checks.number("loss", trial.loss)
    return trial


class Records:
    """Each record notes the scores that led to its trial.

    A trial that is run again can end otherwise, as when it had failed. The later ones
    then hold only if the search would still plan them, from the same weights.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        # A digest of the scores of all rounds so far.
        self._past = ""
        self._has_saved = False

    def finish_round(self, trials: Sequence[Trial]) -> None:
        self._past = fingerprint.digest([self._past, *map(_scores, trials)])

    def load(self, job: Job) -> Trial | None:
        """The job's outcome, or `None` if it has to run."""
        name, planned = record_name(job.trial), job.trial
        if (saved := self._store.read(name, *_FIELDS)) is None:
            return None
        try:
            trial = _parse(saved, planned)
        except ValueError as error:
            raise self._store.damaged(name, error) from None
        if trial.error is not None:
            return None if self._store.is_writable else trial
        if "after" in saved:
            has_same_past = saved["after"] == self._past
        else:  # The first release noted neither this nor the start.
            has_same_past = not self._has_saved
        start = _scores(job.start)
        is_as_planned = (trial.policy, trial.parent) == (planned.policy, planned.parent)
        has_same_start = saved.get("start", start) == start
        return trial if has_same_past or (is_as_planned and has_same_start) else None

    def save(self, job: Job, trial: Trial, state: State | None) -> None:
        """The record goes last, since it says that the trial is finished."""
        self._has_saved = True
        self._store.remove(record_name(trial))
        if state is not None:
            self.save_weights(trial, state)
        policy = trial.policy and trial.policy.get_config()
        origin = {"after": self._past, "start": _scores(job.start)}
        self._store.write(record_name(trial), vars(trial) | {"policy": policy} | origin)

    def weights(self, trial: Trial, variables: Sequence[Any]) -> State | None:
        return self._store.read_arrays(weights_name(trial), variables)

    def save_weights(self, trial: Trial, state: State) -> None:
        self._store.write_arrays(weights_name(trial), state)
