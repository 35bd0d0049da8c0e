"""Finds a recipe for a model, and confirms it on fresh seeds."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import keras

from keras_hidden._core import checks, lazy
from keras_hidden.advice._improving import _recipe, _statements, _training
from keras_hidden.advice._improving._choosing import Chooser
from keras_hidden.advice._improving._improvement import RECIPE, Improvement
from keras_hidden.advice._improving._mends import Task
from keras_hidden.advice._improving._recipe import Recipe
from keras_hidden.advice._improving._subject import Subject
from keras_hidden.search import Comparison, comparing

# The plain model and one recipe, and then two seeds of each.
_FEWEST_TRIALS, _MOST_TRIALS = 6, 10_000
# Two seeds can confirm only a gain that hardly varies, so three come before a search.
_FEWEST_SEEDS, _USUAL_SEEDS, _MOST_SEEDS = 3, 5, 10


def _jobs(name: str, recipe: Recipe, seeds: int) -> list[comparing.Job]:
    """Seed 0 chose the recipe. The first fresh one gives the model."""
    technique = _recipe.technique(recipe)
    numbers = range(1, seeds + 1)
    return [comparing.Job(name, technique, one, is_kept=one == 1) for one in numbers]


def _helps(result: Comparison) -> bool:
    """A plain model that may diverge is no rival to a recipe that never did."""
    if (recipe := result.get(RECIPE)) is None or recipe.error:
        return False
    is_unstable = result[comparing.BASELINE].error is not None
    is_behind = recipe.difference * comparing.sign(result.mode) < 0
    return recipe.verdict == "better" or (is_unstable and not is_behind)


def _summary(
    task: Task, chooser: Chooser, best: Recipe | None, result: Comparison
) -> str:
    outcome = result.get(RECIPE, result[comparing.BASELINE])
    helps, sentences = _helps(result), []
    leads = outcome.difference * comparing.sign(result.mode) > 0
    if task.repaired:
        problems = ", ".join(dict.fromkeys(one.problem for one in task.repaired))
        sentences.append(
            "The model could not be judged as it was, so all runs have the fix for "
            f"{problems}, which the code starts with."
        )
    if any(map(_statements.changes_data, task.repairs)):
        sentences.append(
            "That changes the data, and the model knows only the changed form: treat "
            "new inputs and labels alike."
        )
    plain = result[comparing.BASELINE].runs
    if diverged := sum(run.error is not None for run in plain):
        sentences.append(
            f"The plain model diverged in {diverged} of its {len(plain)} runs."
        )
    if not helps:
        sentences.append("Nothing was shown to help, so this is the plain model.")
    if best is not None:
        start = "This helps" if helps else "The best recipe was"
        sentences.append(f"{start}: {_recipe.title(best)}.")
    if leads and not helps:
        sentences.append("More `trials` or validation data could settle its lead.")
    if failed := sum(run.has_failed for run in chooser.runs.values()):
        sentences.append(f"{failed} of the trials failed, and `.trials` says why.")
    return " ".join(sentences)


def _outcome(run: comparing.Run, metric: str) -> float | str:
    return run.error or ("dropped halfway" if run.was_stopped else run.scores[metric])


def choose_and_confirm(
    task: Task, options: comparing.Options, trials: int, kind: type[Chooser] = Chooser
) -> Improvement:
    """`kind` lets an experiment measure another way of choosing."""
    arguments = task.build_model, task.data, task.validation_data, options
    with (
        comparing.sparing_the_gpu(options.ray),
        comparing.Experiment(*arguments, comparing.Technique()) as lab,
    ):
        lab.expect(trials)
        training = _training.describe(
            task.build_model, task.data, lab.split, options.epochs
        )
        seeds = min(max(trials // 4, _FEWEST_SEEDS), _USUAL_SEEDS, trials // 2 - 1)
        subject = Subject(lab.plain_model(), lab.split, training)
        chooser = kind(lab, subject, task.findings, trials - 2 * seeds)
        best = chooser.choose()

        recipes: dict[str, Recipe] = {comparing.BASELINE: ()}
        if best is not None:
            recipes[RECIPE] = best
            seeds = min(seeds + chooser.trials_left // 2, _MOST_SEEDS)
        jobs = {name: _jobs(name, recipe, seeds) for name, recipe in recipes.items()}
        comparison = Comparison(lab.run_groups(jobs), lab.metric, lab.modes)
        winner = RECIPE if _helps(comparison) else comparing.BASELINE
        model = lab.trained_model(jobs[winner][0])
    is_mended = set(chooser.mends) <= set(recipes[winner])
    return Improvement(
        lab.on_current_device(jobs[winner][0], model),
        _recipe.code(recipes[winner], task.repairs, training),
        comparison,
        _summary(task, chooser, best, comparison),
        jobs[winner][0].technique,
        {
            _recipe.title(k): _outcome(run, lab.metric)
            for k, run in chooser.runs.items()
        },
        tuple(chooser.findings if is_mended else chooser.plain_findings),
    )


def improve(
    build_model: Callable[[], keras.Model],
    data: Any,
    *,
    validation_data: Any = None,
    epochs: int = 10,
    trials: int = 30,
    metric: str | None = None,
    mode: str = "auto",
    batch_size: int | None = None,
    steps_per_epoch: int | None = None,
    seed: int | None = None,
    directory: str | os.PathLike | None = None,
    ray: bool | Mapping[str, Any] = False,
    verbose: int = 1,
) -> Improvement:
    """Finds the techniques that help a model, trains it with them, and gives the code.

    It tries the fixes of `diagnose`, and then the guideline's techniques that suit the
    data, the architecture and the learning curves. The best recipe must beat the plain
    model on fresh seeds, or the plain model is returned. It needs the `search` extra.

    Args:
        build_model: Returns a new, compiled model.
        data: The training data, in any form that `fit` takes.
        validation_data: What the runs are scored on. By default a fifth of `data` is
            held out. Keep a test set apart from both.
        epochs: How long each run trains. Use what you train for yourself, since
            what helps depends on it.
        trials: The most trainings in all, at least 6. Of 30, ten confirm.
        metric, mode, batch_size, steps_per_epoch, seed, ray, verbose: As for `compare`.
        directory: Where to keep each finished run, and to resume from.

    Returns:
        A result to print, with `.model`, `.code` and `.comparison`.

    Example:
        >>> def build_model():
        ...     model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        ...     model.compile(keras.optimizers.SGD(1e-6), "mse")
        ...     return model
        >>> x = np.random.default_rng(0).normal(size=(500, 2))
        >>> found = kh.improve(
        ...     build_model, (x, x.sum(1)), epochs=3, trials=6, seed=0, verbose=0
        ... )
        >>> list(found.trials)
        ['the plain model', 'the fix for learning_rate_too_low']
    """
    checks.model_builder(build_model)
    trials = checks.integer("trials", trials, _FEWEST_TRIALS, _MOST_TRIALS)
    options = comparing.Options(
        epochs, batch_size, steps_per_epoch, metric, mode, seed, directory, ray, verbose
    )
    lazy.require("optuna", "search", "`improve`")
    task = Task(build_model, *map(comparing.rereadable, (data, validation_data)))
    with comparing.sparing_the_gpu(ray):
        task = task.with_repairs(options.batch_size)
    return choose_and_confirm(task, options, trials)
