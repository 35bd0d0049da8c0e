"""Trains a model with each of some techniques, and without."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import keras

from keras_hidden._core import checks
from keras_hidden.search import _ray
from keras_hidden.search._comparing import _techniques
from keras_hidden.search._comparing._comparison import Comparison
from keras_hidden.search._comparing._experiment import Experiment, Options
from keras_hidden.search._comparing._runs import BASELINE, Job
from keras_hidden.search._search import MOST_AT_ONCE


def _check_names(techniques: Any) -> None:
    is_dict = isinstance(techniques, Mapping) and len(techniques) <= MOST_AT_ONCE
    if not is_dict or not all(isinstance(name, str) for name in techniques):
        rule = 'a dict by name, such as `{"flip": kh.augment.RandomFlip()}`'
        raise checks.invalid("techniques", rule, techniques)
    if BASELINE in techniques:
        raise ValueError(
            f"`techniques` must not have the name {BASELINE!r}: the plain model has "
            "it, and always runs. What the baseline is to have too goes into `common`."
        )


def compare(
    build_model: Callable[[], keras.Model],
    data: Any,
    techniques: Mapping[str, Any],
    *,
    validation_data: Any = None,
    epochs: int = 10,
    seeds: int = 3,
    metric: str | None = None,
    mode: str = "auto",
    batch_size: int | None = None,
    steps_per_epoch: int | None = None,
    validation_freq: int | None = None,
    common: Any = None,
    measure: Callable[[keras.Model], Mapping[str, Any]] | None = None,
    seed: int | None = None,
    directory: str | os.PathLike | None = None,
    ray: bool | Mapping[str, Any] = False,
    verbose: int = 1,
) -> Comparison:
    """Trains the model with each technique and without, and says which ones help.

    All get the same seeds, the same split and the same number of steps. A technique
    that fails or diverges is reported, and the others go on.

    Files are stretched to the model's size, unless a technique resizes them. The runs
    read their data through tf.data on every backend.

    Args:
        build_model: Returns a new, compiled model.
        data: The training data, in any form that `fit` takes.
        techniques: By name. Each is an augmentation, a callback, a function of
            `(model)` or `(model, data)`, a training wrapper's class, a resampler or a
            function of `(x, y)`, a regularizer, `{"class_weight": ...}`, or a list of
            these.
        validation_data: What the runs are scored on; it is read into memory. By
            default a fifth of `data` is held out, of each class if it has classes.
        epochs: How long each run trains.
        seeds: The runs of each technique. More give narrower intervals.
        metric: A name from `evaluate`; by default the first compiled metric, or else
            the loss.
        mode: `"max"` or `"min"`, for a metric that does not say which is better.
        batch_size: For arrays and files; 32 by default.
        steps_per_epoch: By default one pass over the plain data.
        validation_freq: Validates every so many epochs, for each run's `.history`.
        common: A technique that all runs get, the baseline's too.
        measure: A function of each trained model that returns a dict of further
            numbers, such as a test score. See `Comparison.by`.
        seed: Makes the comparison repeatable.
        directory: Where to keep each finished run, and to resume from, also with more
            seeds or other techniques.
        ray: `True` runs on Ray, as do a task's options: `{"num_gpus": 1}`.
        verbose: 0 hides the progress bar, which shows the time left.

    Returns:
        A comparison to print or `.plot()`. `result[name]` has `.mean`, `.difference`,
        `.interval` and `.verdict`; the plain model is `result["baseline"]`.

    Example:
        >>> def build_model():
        ...     model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        ...     model.compile(keras.optimizers.SGD(0.2), "mse")
        ...     return model
        >>> x = np.random.default_rng(0).normal(size=(500, 2))
        >>> techniques = {"noise": kh.augment.GaussianNoise(2.0)}
        >>> result = kh.compare(
        ...     build_model, (x, x.sum(1)), techniques, epochs=2, seed=0, verbose=0
        ... )
        >>> result["noise"].difference > 0, result.metric
        (True, 'loss')
    """
    checks.model_builder(build_model)
    _check_names(techniques)
    seeds = checks.integer("seeds", seeds, 1, MOST_AT_ONCE)
    if validation_freq is not None:
        validation_freq = checks.integer("validation_freq", validation_freq, 1)
    if measure is not None and not callable(measure):
        raise checks.invalid("measure", "a function of the trained model", measure)
    options = Options(
        epochs, batch_size, steps_per_epoch, metric, mode, seed, directory, ray, verbose
    )
    read = {BASELINE: _techniques.read("common", common)}
    for name, technique in techniques.items():
        read[name] = _techniques.read(f"techniques[{name!r}]", [common, technique])
    jobs = {
        name: [Job(name, one, number, validation_freq) for number in range(seeds)]
        for name, one in read.items()
    }
    arguments = build_model, data, validation_data, options, read[BASELINE], measure
    with _ray.sparing_the_gpu(ray), Experiment(*arguments) as experiment:
        experiment.expect(seeds * len(jobs))
        runs = experiment.run_groups(jobs)
    return Comparison(runs, experiment.metric, experiment.modes)
