"""Spends the trials before the confirmation: mends, then candidates, then strengths.

All use one seed. A recipe is built up from what beat the best one so far, so that a
technique is judged together with those that it will be used with.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from keras_hidden._core import seeds, studies
from keras_hidden.advice._improving import _candidates, _mends, _recipe
from keras_hidden.advice._improving._candidates import Candidate
from keras_hidden.advice._improving._recipe import Recipe, Step
from keras_hidden.advice._improving._subject import Subject
from keras_hidden.advice._report import Finding
from keras_hidden.search import comparing

# The strength of each candidate that a recipe has.
Choice: TypeAlias = dict[Candidate, float]

# The trials of a round do not depend on each other, so Ray can run them at once.
_ROUND = 3
_MENDING_ROUNDS, _FEWEST_EPOCHS_TO_STOP = 3, 4
# The share of the trials that is kept for tuning strengths, and a first change of one.
_TUNING_SHARE, _STRIDE = 0.2, 0.3
# A model overfits if its validation loss is so many times its training loss.
_OVERFITTING = 1.25


def _standard_error(run: comparing.Run, metric: str) -> float:
    """The standard error of a score, from the size of the validation set."""
    parts = run.left_out.get(metric, [0.0])
    return float(np.sqrt(np.var(parts) * (len(parts) - 1)))


def _near(optuna: Any, strengths: dict[str, float]) -> dict[str, Any]:
    """With a few trials TPE knows little, and would range far from the best."""
    reach, span = _STRIDE / 2, optuna.distributions.FloatDistribution
    return {k: span(max(v - reach, 0), min(v + reach, 1)) for k, v in strengths.items()}


class Chooser:
    """Finds the recipe to confirm, in at most `budget` trainings.

    Attributes:
        runs: The outcome of each recipe that was tried, in order.
        mends: The fixes that helped.
        plain_findings, findings: What `diagnose` found before those, and after.
    """

    def __init__(
        self,
        experiment: comparing.Experiment,
        subject: Subject,
        findings: Sequence[Finding],
        budget: int,
    ) -> None:
        self._experiment, self._subject, self._budget = experiment, subject, budget
        self._sign = comparing.sign(experiment.mode)
        self.runs: dict[Recipe, comparing.Run] = {}
        self.findings = self.plain_findings = list(findings)
        self.mends: Recipe = ()
        self.candidates: list[Candidate] = []
        self._hurdle: comparing.Hurdle | None = None

    @property
    def trials_left(self) -> int:
        return self._budget - len(self.runs)

    def _job(self, recipe: Recipe) -> comparing.Job:
        """A model that is still being mended is kept, to be diagnosed."""
        epochs = self._experiment.options.epochs
        return comparing.Job(
            _recipe.title(recipe) if recipe else comparing.BASELINE,
            _recipe.technique(recipe),
            seed=0,
            validation_freq=(epochs // 2,)
            if epochs >= _FEWEST_EPOCHS_TO_STOP
            else None,
            # Halfway, a model that is to be finished afterwards would score too low.
            hurdle=None if any(step.afterwards for step in recipe) else self._hurdle,
            is_kept=not self.candidates,
        )

    def attempt(self, recipes: Sequence[Recipe]) -> None:
        """Trains those that are new, as far as the trials last."""
        new = [one for one in dict.fromkeys(recipes) if one not in self.runs]
        new = new[: self.trials_left]
        runs = self._experiment.run(list(map(self._job, new)))
        self.runs.update(zip(new, runs, strict=True))

    def rank(self, recipe: Recipe) -> tuple[float, float]:
        """Higher is better. The loss breaks ties."""
        run = self.runs.get(recipe)
        if run is None or run.error or run.was_stopped:
            return -math.inf, -math.inf
        score = self._sign * run.scores[self._experiment.metric]
        return score, -run.scores.get("loss", 0)

    def recipe(self, choice: Choice) -> Recipe:
        chosen = [one for one in self.candidates if one in choice]
        return (*self.mends, *(one.step(choice[one]) for one in chosen))

    def choose(self) -> Recipe | None:
        """The best recipe, even if the plain model did better; `None` if none ran."""
        self.attempt([()])
        self.mend()
        fixes = {step.model for step in self.mends if step.model}
        suitable = _candidates.suitable(self._subject)
        self.candidates = [one for one in suitable if one.step(0).model not in fixes]
        self._hurdle = self._hurdle_from(self.runs[self.mends])
        self.search()
        recipes = [one for one in self.runs if one and self.rank(one)[0] > -math.inf]
        return max(recipes, key=self.rank, default=None)

    def search(self) -> None:
        self._tune(self._screen())

    def diagnosed_steps(self) -> list[Step]:
        """Diagnoses the best model so far, and gives the fixes that can be tried."""
        experiment, job = self._experiment, self._job(self.mends)
        history = self.runs[self.mends].history
        found = _mends.findings(
            experiment.trained_model(job),
            experiment.split.training_data,
            {"loss": history["loss"]} if "loss" in history else None,
            batch_size=experiment.split.batch_size,
        )
        problems = {one.problem for one in found}
        self.findings = found + [f for f in self.findings if f.problem not in problems]
        if not self.mends:
            self.plain_findings = self.findings
        return [step for step in map(_mends.step, self.findings) if step is not None]

    def mend(self) -> None:
        """One fault can hide another, so a mended model is diagnosed again."""
        for _ in range(_MENDING_ROUNDS):
            before = self.mends
            steps = [one for one in self.diagnosed_steps() if one not in before]
            recipes = [(*before, step) for step in steps]
            # Two faults may each keep the model from learning.
            self.attempt([(*before, *steps), *recipes])
            self.mends = max([before, (*before, *steps), *recipes], key=self.rank)
            if self.mends == before:
                return
            self.findings = [f for f in self.findings if _mends.step(f) is None]
            if not self.trials_left:
                return

    def _hurdle_from(self, run: comparing.Run) -> comparing.Hurdle | None:
        """Halfway, a run must not be far behind. Augmentation starts slowly."""
        metric = self._experiment.metric
        if run.error or not run.validated:
            return None
        scores = run.history[f"val_{metric}"][0], run.scores[metric]
        lower = min(self._sign * score for score in scores)
        lower -= 3 * _standard_error(run, metric)
        return comparing.Hurdle(run.validated[0], self._sign * lower)

    def _overfits(self, choice: Choice) -> bool:
        run = self.runs[self.recipe(choice)]
        loss = run.history.get("loss", [math.nan])[-1]
        return run.scores.get("loss", math.nan) - loss > (_OVERFITTING - 1) * abs(loss)

    def _next_round(
        self, waiting: Choice, best: Choice
    ) -> list[tuple[Candidate, float]]:
        """Those against the problem that the best run's curves show come first."""
        overfits = self._overfits(best)
        problem = _candidates.OVERFITTING if overfits else _candidates.UNDERFITTING
        # Augmentation and dropout raise the training loss, and so hide the rest of it.
        overfits = overfits or self._overfits({})

        def was_tried(one: Candidate) -> bool:
            return waiting[one] != (one.strength or 0)

        def turn(one: Candidate) -> tuple[bool, bool, int]:
            return was_tried(one), one.against not in (problem, None), one.turn

        def strength(one: Candidate) -> float:
            is_needless = one.against == _candidates.OVERFITTING and not overfits
            return waiting[one] / (2 if is_needless and not was_tried(one) else 1)

        useful = [one for one in waiting if overfits or not one.is_harsh]
        if any(one.sets_rate for one in best):
            useful = [one for one in useful if not one.sets_rate]
        return [(one, strength(one)) for one in sorted(useful, key=turn)[:_ROUND]]

    def _screen(self) -> Choice:
        """Each candidate gets one trial. The winners of a round are tried together.

        One that made no difference may have been too weak, and gets a second trial.
        """
        best: Choice = {}
        waiting = {one: one.strength or 0 for one in self.candidates}
        kept_for_tuning = int(_TUNING_SHARE * self._budget)

        def rank(choice: Choice) -> tuple[float, float]:
            return self.rank(self.recipe(choice))

        while (room := self.trials_left - kept_for_tuning * bool(best)) > 0:
            if not (entrants := self._next_round(waiting, best)[:room]):
                break
            choices = [best | {one: strength} for one, strength in entrants]
            self.attempt(list(map(self.recipe, choices)))
            noise = _standard_error(
                self.runs[self.recipe(best)], self._experiment.metric
            )
            for (one, _), choice in zip(entrants, choices, strict=True):
                is_level = rank(best)[0] - noise < rank(choice)[0] <= rank(best)[0]
                if waiting.pop(one) == one.strength and is_level:
                    waiting[one] = choice[one] + _STRIDE
            winners = [choice for choice in choices if rank(choice) > rank(best)]
            if len(winners) > 1:
                winners.append(functools.reduce(dict.__or__, winners))
                self.attempt([self.recipe(winners[-1])])
            best = max([best, *winners], key=rank)
            waiting = {one: value for one, value in waiting.items() if one not in best}
        return best

    def _tune(self, best: Choice) -> None:
        """Optuna's TPE varies the winners' strengths, after a stride in each."""
        import optuna

        tuned = {str(i): c for i, c in enumerate(best) if c.strength is not None}
        if not tuned:
            return
        space: Any = dict.fromkeys(tuned, optuna.distributions.FloatDistribution(0, 1))
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=1,
            multivariate=False,
            seed=seeds.make_key("strengths", self._experiment.key),
        )
        study = studies.create(optuna, direction="maximize", sampler=sampler)

        def score(strengths: dict[str, float]) -> float:
            recipe = self.recipe(best | {tuned[k]: v for k, v in strengths.items()})
            self.attempt([recipe])
            return self.rank(recipe)[0]

        def add(strengths: dict[str, float]) -> bool:
            """Whether these are the best so far."""
            trial = {"params": strengths, "distributions": space}
            study.add_trial(optuna.trial.create_trial(value=score(strengths), **trial))
            return study.best_params == strengths

        add({key: best[one] for key, one in tuned.items()})
        for key in tuned:
            for stride in (_STRIDE, -_STRIDE):
                moved = float(np.clip(study.best_params[key] + stride, 0, 1))
                if add(study.best_params | {key: moved}):
                    break
        # Strengths are rounded, so a proposal may repeat a recipe and cost no trial.
        for _ in range(3 * self.trials_left):
            if self.trials_left:
                trial = study.ask(_near(optuna, study.best_params))
                study.tell(trial, score(trial.params))
