"""A run to do, and a run that is done."""

import dataclasses
from typing import Any, NamedTuple

from keras_hidden._core.store import fingerprint
from keras_hidden.search._comparing._techniques import Technique

BASELINE = "baseline"
NAMES = r"run-[0-9a-f]+\.(json|npz)"


class Hurdle(NamedTuple):
    """A run stops after this many epochs if its validation score is worse than this."""

    epochs: int
    score: float


@dataclasses.dataclass(frozen=True)
class Job:
    """One technique with one seed.

    Attributes:
        validation_freq: As for `fit`; `None` for the end alone.
        is_kept: Whether its weights are needed later.
    """

    name: str
    technique: Technique
    seed: int
    validation_freq: int | tuple[int, ...] | None = None
    hurdle: Hurdle | None = None
    is_kept: bool = False

    def file_name(self, suffix: str) -> str:
        """A technique that changes under its old name gets new files."""
        which = self.name, self.technique.description, self.seed
        digest = fingerprint.digest([*which, self.validation_freq, self.hurdle])
        return f"run-{digest}{suffix}"


@dataclasses.dataclass(frozen=True)
class Run:
    """The outcome of one training.

    Attributes:
        seed: Its number, from 0.
        scores: What `evaluate` gave on the validation data; empty if it failed.
        history: What `fit` logged. A `val_` curve has the epochs of `validated`.
        validated: The epochs, from 1, after which `fit` validated.
        measures: What the comparison's `measure` returned.
        seconds: How long it took.
        error: Why it failed or diverged; else `None`.
        was_stopped: Whether `improve` gave it up early.
        left_out: The scores without each part of the validation data.
    """

    seed: int
    scores: dict[str, float] = dataclasses.field(default_factory=dict)
    history: dict[str, list[float]] = dataclasses.field(
        default_factory=dict, repr=False
    )
    validated: list[int] = dataclasses.field(default_factory=list, repr=False)
    measures: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    seconds: float = dataclasses.field(default=0.0, compare=False)
    error: str | None = None
    was_stopped: bool = dataclasses.field(default=False, repr=False)
    left_out: dict[str, list[float]] = dataclasses.field(
        default_factory=dict, repr=False
    )

    @property
    def has_failed(self) -> bool:
        """Whether it raised. A run that diverged still has scores."""
        return not self.scores
