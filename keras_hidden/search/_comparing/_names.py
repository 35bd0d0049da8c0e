"""Names of scores that stay the same from one build of a model to the next.

Keras numbers what the user has not named: `auc`, `auc_1`, `auc_2`, and so on.
"""

import collections
import difflib
import re
from collections.abc import Mapping
from typing import Any

import keras
from keras import tree

from keras_hidden._core import checks, compat


def _made_up_stem(part: Any) -> str | None:
    """Its name without the number, if Keras made that name from the class's."""
    stem = re.sub(r"_\d+$", "", part.name)
    return stem if stem.replace("_", "") == type(part).__name__.lower() else None


def _metrics(model: keras.Model) -> list[keras.Metric]:
    """In the order in which they were compiled, once the model has been evaluated."""
    return [m for one in model.metrics for m in getattr(one, "metrics", None) or [one]]


def unnumber_metrics(model: keras.Model) -> None:
    """Gives them the names that they have in a new process."""
    given = compat.compile_arguments(model)
    compiled = tree.flatten([given.get("metrics"), given.get("weighted_metrics")])
    found = {
        id(m): m for m in [*compiled, *model.metrics] if isinstance(m, keras.Metric)
    }
    counts: collections.Counter[str] = collections.Counter()
    for metric in found.values():
        if stem := _made_up_stem(metric):
            metric.name = f"{stem}_{counts[stem]}" if counts[stem] else stem
            counts[stem] += 1


def with_stable_outputs(model: keras.Model, logs: dict[str, Any]) -> dict[str, Any]:
    """Of several outputs, one that has no name goes by `output_0`, and so on."""
    outputs = getattr(model, "output_names", None) or []
    made_up = {layer.name for layer in model.layers if _made_up_stem(layer)}
    new = {name: f"output_{i}" for i, name in enumerate(outputs) if name in made_up}
    if len(outputs) < 2 or not new:
        return logs
    longest_first = sorted(new, key=len, reverse=True)
    start = re.compile(rf"^(val_)?({'|'.join(longest_first)})(?=_)")
    return {
        start.sub(lambda match: (match[1] or "") + new[match[2]], name): value
        for name, value in logs.items()
    }


def _metric_of(name: str, metrics: list[keras.Metric]) -> keras.Metric | None:
    """The scores of several outputs have the output's name in front."""
    fitting = (one for one in metrics if name.endswith(one.name))
    return max(fitting, key=lambda one: len(one.name), default=None)


def directions(model: keras.Model, names: list[str]) -> dict[str, str]:
    """`"max"` or `"min"` for those of these scores that say which way is better."""
    found, metrics = {}, _metrics(model)
    for name in names:
        metric = _metric_of(name, metrics)
        direction = metric and compat.metric_direction(metric)
        if direction or name.endswith("loss"):
            found[name] = "max" if direction == "up" else "min"
    return found


def sign(mode: str) -> int:
    """The factor that makes a better score a higher one."""
    return 1 if mode == "max" else -1


def choose_metric(metric: str | None, model: keras.Model, names: list[str]) -> str:
    """By default the first that was compiled, or else the loss."""
    if not names:
        raise ValueError(
            "The model's `evaluate` gives no score. Compile it with a loss."
        )
    if metric is None:
        metrics = _metrics(model)
        others = [name for name in names if not name.endswith("loss")]
        others.sort(key=lambda name: [*metrics, None].index(_metric_of(name, metrics)))
        # Keras sorts a dict of outputs by its keys.
        given = compat.compile_arguments(model).get("metrics")
        for output in reversed(list(given)) if isinstance(given, Mapping) else ():
            others.sort(key=lambda name: not name.startswith(f"{output}_"))
        return others[0] if others else "loss" if "loss" in names else names[0]
    if isinstance(metric, str) and metric.removeprefix("val_") in names:
        return metric.removeprefix("val_")
    close = difflib.get_close_matches(str(metric), names, n=1)
    fix = f"Did you mean {close[0]!r}?" if close else "Add yours to `compile`."
    rule = f"the name of a number that the model's `evaluate` gives, one of {names}"
    raise checks.invalid("metric", rule, metric, fix)
