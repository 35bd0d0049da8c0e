"""Reads a technique in any of the forms that it is used in."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import keras

from keras_hidden._core import checks, compat
from keras_hidden._core.store import fingerprint, model_settings
from keras_hidden.augment import Augmentation, Policy, PolicySchedule
from keras_hidden.retrofit import add_regularizer
from keras_hidden.search._result import Result

# It takes the model and the training data, and changes the model, or gives another.
Change: TypeAlias = Callable[[keras.Model, Any], Any]

_FORMS = (
    "an augmentation, a callback, a function of `(model)`, `(model, data)` or "
    "`(x, y)`, a training wrapper's class, a resampler, a regularizer, `{\"class_weight"
    '": ...}`, or a list of these'
)


@dataclasses.dataclass(frozen=True)
class Technique:
    """What to do beyond a plain `fit`, sorted by when it happens.

    Attributes:
        resamplers: Functions of `(x, y)` that give other training data.
        changes: What is done to the new model, in order.
        text_augmenters, layers: What the training batches stream through.
        callbacks, class_weight: For `fit`.
        afterwards: What is done to the trained model.
        description: Tells this technique from others, in any process.
        model_key: Techniques with equal keys make models that compute alike, so one
            compiled step serves them all.
        changes_validation: Whether the layers may act outside training too.
    """

    resamplers: tuple[Callable[[Any, Any], Any], ...] = ()
    changes: tuple[Change, ...] = ()
    text_augmenters: tuple[Any, ...] = ()
    layers: tuple[keras.Layer, ...] = ()
    callbacks: tuple[keras.callbacks.Callback, ...] = ()
    class_weight: Mapping[int, float] | None = None
    afterwards: tuple[Change, ...] = ()
    description: str = ""
    model_key: str = ""
    changes_validation: bool = True


def _flat(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [part for item in value for part in _flat(item)]
    return [] if value is None else [value]


def _is_ours(value: Any) -> bool:
    plain = getattr(value, "func", value)
    return str(getattr(plain, "__module__", "")).startswith("keras_hidden.")


def needs_validation(callback: keras.callbacks.Callback) -> bool:
    """Whether it may read the validation scores of each epoch."""
    is_schedule = type(callback) is keras.callbacks.LearningRateScheduler
    return not (is_schedule or _is_ours(type(callback)))


def _is_augmentation(layer: keras.Layer) -> bool:
    """Whether it belongs in front of a model, and not within one."""
    if isinstance(layer, keras.Sequential):
        return bool(layer.layers) and all(map(_is_augmentation, layer.layers))
    kind = type(layer)
    if isinstance(layer, Augmentation):
        return True
    if kind.__module__.startswith("keras."):
        return "preprocessing" in kind.__module__ and not layer.weights
    return not (_is_ours(kind) or isinstance(layer, keras.Model) or layer.weights)


def _misuse(part: Any) -> str | None:
    """How to give something that looks like a technique, but is none as it stands."""
    name = getattr(part, "__name__", type(part).__name__)
    if isinstance(part, keras.layers.GaussianNoise):
        return "Pass `kh.augment.GaussianNoise`, which streams data of any shape."
    if isinstance(part, keras.Layer) and not _is_augmentation(part):
        if isinstance(part, keras.Model):
            return (
                "Each run needs a new model, so pass a function that makes one from "
                "the plain model, or a wrapper's class, such as `kh.training.ISDA`."
            )
        return (
            "A layer needs a place in the model. Pass a function such as "
            "`lambda model: kh.retrofit.add_dropout(model, 0.3)`."
        )
    if isinstance(part, keras.Initializer):
        return "Pass `kh.prefit.reinitialize`, or a function that builds such a model."
    if isinstance(part, keras.Optimizer | keras.Loss):
        return "Pass a function that compiles the model with it."
    if isinstance(part, Policy | PolicySchedule | Result):
        return "Pass `kh.augment.AutoAugment(policy)`."
    if isinstance(part, type) and not issubclass(part, keras.Model):
        return f"Pass an instance, such as `{name}()`."
    return None


def _parameters(function: Any) -> list[inspect.Parameter]:
    """A Keras class shows those of its `__new__`, which takes anything."""
    if inspect.isclass(function):
        start = inspect.getattr_static(function, "__init__")
        return list(inspect.signature(start).parameters.values())[1:]
    return list(inspect.signature(function).parameters.values())


def _change(function: Any, names: list[str], required: int) -> Change:
    """Has it take `(model, data)`, and keeps the package's own functions quiet."""
    is_talkative = "verbose" in names and _is_ours(function)
    if is_talkative and "verbose" not in getattr(function, "keywords", {}):
        function = functools.partial(function, verbose=0)
    if required == 2 or (names[1:2] == ["data"] and required == 1):
        is_bound = "data" in getattr(function, "keywords", {})
        if not is_bound:
            return function
    return lambda model, data: function(model)


def _sort(argument: str, part: Any) -> tuple[str, Any]:
    """The field of `Technique` that a part belongs in, and its form there."""
    if fix := _misuse(part):
        raise checks.invalid(argument, _FORMS, part, fix)
    if isinstance(part, keras.Layer):
        return "layers", part
    if isinstance(part, keras.callbacks.Callback):
        return "callbacks", part
    if isinstance(part, keras.Regularizer):
        return "changes", lambda model, data: add_regularizer(model, part)
    if isinstance(part, Mapping) and list(part) == ["class_weight"]:
        return "class_weight", part["class_weight"]
    if hasattr(part, "fit_resample"):
        return "resamplers", part.fit_resample
    if hasattr(part, "stream") and not isinstance(part, type):  # UDA has one too.
        return "text_augmenters", part
    if not callable(part):
        raise checks.invalid(argument, _FORMS, part)
    parameters = _parameters(part)
    names = [one.name for one in parameters]
    if [name.lower() for name in names[:2]] == ["x", "y"]:
        return "resamplers", part
    open_ended = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    required = [
        one.name
        for one in parameters
        if one.default is one.empty and one.kind not in open_ended
    ]
    second = "data" if _is_ours(part) else (*required[1:], "")[0]
    if not names or (unbound := [name for name in required[1:] if name != second]):
        fix = "It must take the model."
        if names:
            fix = f"Give it `{unbound[0]}` by `functools.partial`, or in a `lambda`."
        raise checks.invalid(argument, _FORMS, part, fix)
    return "changes", _change(part, names, len(required))


def _describe(part: Any) -> Any:
    if isinstance(part, keras.Layer):
        seeds = [getattr(layer, "seed", None) for layer in compat.all_layers(part)]
        return model_settings.of_layers(part), seeds if _is_ours(type(part)) else None
    if isinstance(part, keras.callbacks.Callback):
        kind = type(part)
        code = [] if fingerprint.is_from_library(kind) else list(vars(kind).values())
        functions = list(filter(inspect.isfunction, code))
        if _is_ours(kind):
            return fingerprint.Describer().describe(part)
        own = {k: v for k, v in vars(part).items() if not k.startswith("_")}
        return kind.__name__, fingerprint.Describer().describe([own, functions])
    return fingerprint.Describer().describe(part)


def read(argument: str, value: Any) -> Technique:
    """`argument` is what errors call it."""
    fields: dict[str, Any] = {}
    described, shaping = [], []
    parts = _flat(value)
    if len(parts) == 1 and isinstance(parts[0], Technique):
        return parts[0]
    for part in parts:
        if isinstance(part, Technique):  # The result of `improve` has one.
            for field in dataclasses.fields(part):
                if isinstance(own := getattr(part, field.name), tuple):
                    fields[field.name] = (*fields.get(field.name, ()), *own)
            if part.class_weight is not None:
                fields["class_weight"] = (part.class_weight,)
            described.append(part.description)
            shaping.append(id(part))
            continue
        name, form = _sort(argument, part)
        fields[name] = (*fields.get(name, ()), form)
        described.append(_describe(part))
        module = str(getattr(getattr(part, "func", part), "__module__", ""))
        sets_only_weights = module.startswith("keras_hidden.prefit")
        if name in ("changes", "callbacks") and not sets_only_weights:
            shaping.append(id(part))
    if "class_weight" in fields:
        fields["class_weight"] = fields["class_weight"][-1]
    key = str(shaping) if shaping else ""
    return Technique(**fields, description=fingerprint.digest(described), model_key=key)
