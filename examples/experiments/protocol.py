"""Two comparisons: one chooses settings on validation data, and one tests them."""

import argparse
import functools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from data_sets import Data, Split
from keras.optimizers.schedules import CosineDecay

import keras_hidden as kh

Setting = dict[str, float]


class Results(NamedTuple):
    """By method: its runs, its chosen setting, and each tried one with its accuracy."""

    comparison: kh.search.Comparison
    chosen: dict[str, Setting]
    tried: dict[str, list[tuple[Setting, float]]]


def adam(rate: float, steps: int, **keywords: Any) -> keras.Optimizer:
    return keras.optimizers.Adam(CosineDecay(rate, steps), **keywords)


def momentum_sgd(rate: float, steps: int) -> keras.Optimizer:
    return keras.optimizers.SGD(CosineDecay(rate, steps), momentum=0.9)


def count_steps(options: argparse.Namespace, batch_size: int) -> int:
    return options.epochs * math.ceil(options.examples / batch_size)


def logits(model: keras.Model, x: np.ndarray) -> np.ndarray:
    return model.predict(x, batch_size=250, verbose=0)


def words(setting: Setting) -> str:
    return ", ".join(f"{value:g}" for value in setting.values())


def grid(options: argparse.Namespace, drops: bool) -> list[Setting]:
    """A method without a drop rate tries as many settings, with more learning rates."""
    return [
        {"learning_rate": learning_rate, "rate": rate}
        if drops
        else {"learning_rate": float(f"{learning_rate * 0.6**index:.6g}")}
        for learning_rate in options.learning_rates
        for index, rate in enumerate(getattr(options, "rates", [None]))
    ]


def named(runs: Mapping[str, Sequence[Any]]) -> kh.search.Comparison:
    """Finished runs under other names. The first is the baseline."""
    return kh.search.Comparison(runs, "accuracy", {"accuracy": "max"}, next(iter(runs)))


def run(
    options: argparse.Namespace,
    data: Data,
    network: Callable[..., keras.Model],
    *,
    batch_size: int,
    optimizer: Callable[[float, int], keras.Optimizer] = adam,
    xla: bool = False,
    stepwise: bool = False,
    techniques: Mapping[str, Any] | None = None,
    common: Any = None,
    measure: Callable[[keras.Model], dict[str, Any]] = lambda model: {},
    curves: bool = True,
    folder: str = "",
) -> Results:
    """Tunes each of `options.methods` with one seed, and then tests it with others.

    A run is known by its functions and all that they hold. So bind plain values into
    `network` and `measure`, and not `options`, or more `--seeds` would start again.

    Args:
        network: Makes a classifier of logits for a method's name. Where the options
            have drop rates, all methods but the first also get a `rate`.
        optimizer: Makes one from a learning rate and the number of steps.
        xla: Whether to compile with it. On a CPU it slows convolutions down.
        stepwise: Whether callbacks must see every step.
        techniques: What a method has beyond its network.
        common, measure: As for `kh.compare`.
        curves: Whether to score the test set during training too.
        folder: Where in the directory the runs go.
    """
    steps, plain = count_steps(options, batch_size), options.methods[0]
    at_once = 1 if stepwise else steps // options.epochs
    seen = data.train.take(slice(2000))

    def build(method: str, learning_rate: float, **others: float) -> keras.Model:
        model = network(method, **others)
        model.compile(
            optimizer(learning_rate, steps),
            keras.losses.CategoricalCrossentropy(from_logits=True),
            metrics=["accuracy"],
            jit_compile=xla,
            steps_per_execution=at_once,
        )
        return model

    def technique(method: str, setting: Setting) -> list[Any]:
        return [lambda model: build(method, **setting), (techniques or {}).get(method)]

    def measures(model: keras.Model) -> dict[str, Any]:
        guesses = logits(model, seen.x).argmax(1)
        return measure(model) | {"train": np.mean(guesses == seen.y)}

    def one_hot(split: Split) -> tuple[np.ndarray, np.ndarray]:
        return split.x, np.eye(data.classes, dtype="float32")[split.y]

    def compare(
        stage: str, entries: list[tuple[str, Setting]], scored: Split, **keywords: Any
    ) -> list[kh.search.Outcome]:
        """The first entry is the baseline."""
        (_, first), *others = entries
        try:
            result = kh.compare(
                functools.partial(build, plain, **first),
                one_hot(data.train),
                {f"{m} {words(s)}": technique(m, s) for m, s in others},
                validation_data=one_hot(scored),
                epochs=options.epochs,
                batch_size=batch_size,
                common=common,
                # A directory has one baseline, and other rates may give another.
                directory=options.directory / folder / f"{stage}-{words(first)}",
                **keywords,
            )
        except (OSError, ValueError) as error:
            sys.exit(f"error: {error}")
        return list(result.values())

    # A dict leaves out the settings that came about twice.
    entries = {
        (method, words(setting)): (method, setting)
        for method in options.methods
        for setting in grid(options, "rates" in options and method != plain)
    }.values()
    chosen, tried = dict(entries), {method: [] for method in options.methods}
    if len(entries) > len(chosen):
        outcomes = compare("tuning", list(entries), data.validation, seeds=1, seed=1)
        for (method, setting), outcome in zip(entries, outcomes, strict=True):
            tried[method].append((setting, np.nan_to_num(outcome.mean)))
        chosen = {m: max(own, key=lambda pair: pair[1])[0] for m, own in tried.items()}
    outcomes = compare(
        "test",
        list(chosen.items()),
        data.test,
        seeds=options.seeds,
        seed=0,
        validation_freq=max(1, options.epochs // 15) if curves else None,
        measure=measures,
    )
    runs = {method: one.runs for method, one in zip(chosen, outcomes, strict=True)}
    return Results(named(runs), chosen, tried)
