"""A recipe, as a technique to train with and as Python to paste."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import keras

from keras_hidden._core.store import fingerprint
from keras_hidden.advice._improving import _statements
from keras_hidden.advice._improving._training import Training
from keras_hidden.search import comparing

_IMPORTS = {
    "keras": "import keras",
    "kh": "import keras_hidden as kh",
    "np": "import numpy as np",
    "tf": "import tensorflow as tf",
}


@dataclasses.dataclass(frozen=True)
class Step:
    """One technique at one strength. All but the title are Python.

    Attributes:
        model: Statements that change `model` before training, or replace it.
        data: An expression in `data`, for what to train on in its place.
        layer, callback, class_weight: Expressions for an augmentation, and for `fit`.
        afterwards: A statement for the trained `model`.
    """

    title: str
    model: str = ""
    data: str = ""
    layer: str = ""
    callback: str = ""
    class_weight: str = ""
    afterwards: str = ""


Recipe: TypeAlias = tuple[Step, ...]


def title(recipe: Recipe) -> str:
    return ", ".join(step.title for step in recipe) or "the plain model"


def _parts(recipe: Recipe, field: str) -> list[str]:
    """Each only once, since two steps may need the same."""
    return list(dict.fromkeys(filter(None, (getattr(step, field) for step in recipe))))


def _change(code: str, model: keras.Model, data: Any) -> keras.Model:
    return _statements.run(code, model=model, data=data)["model"]


def _resample(expression: str, x: Any, y: Any) -> Any:
    return _statements.value(expression, data=(x, y))


def technique(recipe: Recipe) -> comparing.Technique:
    def functions(function: Any, field: str) -> tuple[Any, ...]:
        return tuple(functools.partial(function, one) for one in _parts(recipe, field))

    def values(field: str) -> tuple[Any, ...]:
        return tuple(map(_statements.value, _parts(recipe, field)))

    return comparing.Technique(
        resamplers=functions(_resample, "data"),
        changes=functions(_change, "model"),
        layers=values("layer"),
        callbacks=values("callback"),
        class_weight=next(iter(values("class_weight")), None),
        afterwards=functions(_change, "afterwards"),
        description=fingerprint.digest(list(map(dataclasses.astuple, recipe))),
        model_key="\n".join(_parts(recipe, "model")),
        changes_validation=False,
    )


def _fitting(recipe: Recipe, training: Training) -> list[str]:
    source = next(iter(_parts(recipe, "data")), "data")
    layers, lines = _parts(recipe, "layer"), []
    is_batched = training.form in ("dataset", "batches")
    has_steps = source != "data" or not training.is_whole_pass
    if training.form == "files":
        layers.insert(0, f"kh.augment.Resize({training.image_size})")
    arguments = ["train", "shuffle=False"]
    if layers:
        members = "".join(f"    {layer},\n" for layer in layers)
        options = (
            "" if is_batched else f", batch_size={training.batch_size}, shuffle=True"
        )
        lines += [f"augment = kh.augment.Compose([\n{members}])"]
        source = f"augment.stream({source}{options})"
    elif not is_batched and has_steps:
        lines += [f"rows = tf.data.Dataset.from_tensor_slices({source})"]
        source = f"rows.shuffle(len(rows)).batch({training.batch_size})"
    elif not is_batched:
        lines += ["x, y, weights = keras.utils.unpack_x_y_sample_weight(data)"]
        arguments = [
            "x",
            "y",
            "sample_weight=weights",
            f"batch_size={training.batch_size}",
        ]
    if arguments[0] == "train":
        repeats = has_steps and (bool(layers) or training.form != "batches")
        lines += [f"train = {source}" + ".repeat()" * repeats]
    arguments += [f"epochs={training.epochs}"]
    if has_steps:
        arguments += [f"steps_per_epoch={training.steps}"]
    if callbacks := _parts(recipe, "callback"):
        lines += [f"callbacks = [{', '.join(callbacks)}]"]
        arguments += ["callbacks=callbacks"]
    arguments += [f"class_weight={one}" for one in _parts(recipe, "class_weight")]
    return [*lines, f"history = model.fit({', '.join(arguments)})"]


def code(recipe: Recipe, repairs: Sequence[str], training: Training) -> str:
    """A script that needs `build_model` and `data`, and leaves the trained `model`."""
    changes = [*repairs, training.conversion, *_parts(recipe, "model")]
    if "model" in _statements.names("\n".join(changes)):
        changes.insert(0, training.building)
    lines = ["model = build_model()"]
    lines += [one for line in changes for one in _statements.split(line)]
    lines += [*_fitting(recipe, training), *_parts(recipe, "afterwards")]
    used = _statements.names("\n".join(lines))
    imports = [line for name, line in _IMPORTS.items() if name in used]
    return "\n".join([*imports, "", *lines, ""]).lstrip()
