"""What `fit` and `predict` do around a model's call: preprocessing and the loss.

A task is a model with a `preprocess_samples` method, as keras-hub's have. Its `fit`,
`evaluate` and `predict` send each batch through that, but a direct call does not. So
whatever calls a model on the user's data must `preprocess` it first, once.
"""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import keras
from keras import tree

from keras_hidden._core.arrays import as_array, as_tensors, has_text
from keras_hidden._core.lazy import has_tensorflow, tf
from keras_hidden._core.model import layer_kinds, walk
from keras_hidden._core.typing import Layer, Tensor

# Inputs, labels and weights. The last two may be `None`.
Batch: TypeAlias = tuple[Any, Any, Any]


class HoldsModels:
    """A model of ours that hands its inputs to others. It is a task if one is."""

    def _held(self) -> list[Layer]:
        raise NotImplementedError


def tasks_in(model: Any) -> list[Layer]:
    """The model itself if it is a task, or the tasks that it holds."""
    if isinstance(model, HoldsModels):
        return [task for held in model._held() for task in tasks_in(held)]
    return [model] if callable(getattr(model, "preprocess_samples", None)) else []


def is_task(model: Any) -> bool:
    return bool(tasks_in(model))


def has_preprocessor(model: Any) -> bool:
    """Whether it is a task whose `preprocessor` has not been set to `None`."""
    return any(getattr(t, "preprocessor", t) is not None for t in tasks_in(model))


def preprocess(model: Any, x: Any, y: Any = None, weights: Any = None) -> Batch:
    """A batch of tensors as the model's step gets it. This also runs in tf.data."""
    if not is_task(model) or _is_tokenized(model, x):
        return x, y, weights
    result = model.preprocess_samples(x, y, weights)
    return keras.utils.unpack_x_y_sample_weight(result)


def _is_tokenized(model: Any, x: Any) -> bool:
    """Unlike rescaled pixels, token ids can be told from what a preprocessor takes."""
    tokenizer = getattr(getattr(model, "preprocessor", None), "tokenizer", None)
    if tokenizer is None or not isinstance(x, Mapping):
        return False
    names = getattr(model, "input", None)
    return isinstance(names, Mapping) and set(x) == set(names) and not has_text(x)


def preprocess_for_each(
    models: Sequence[Any], x: Any, y: Any = None, weights: Any = None
) -> Batch:
    """A list with each model's inputs, and the first one's labels and weights."""
    first, labels, new_weights = preprocess(models[0], x, y, weights)
    if y is None and labels is not None:
        # These labels belong to these inputs. A masked language model draws both.
        return [first] * len(models), labels, new_weights
    others = [preprocess(model, x)[0] for model in models[1:]]
    return [first, *others], labels, new_weights


class OnArrays:
    """Runs one of the two functions above on NumPy arrays, and gives such arrays.

    Images go through a graph, as in `predict`: eagerly, keras-hub rounds the resized
    pixels. Texts do not, since a tokenizer takes seconds to trace. Keep it for one job
    only, as a graph misses later changes to a preprocessor.
    """

    def __init__(self, function: Callable[..., Batch], models: Any) -> None:
        self._function = lambda batch: function(models, *batch)
        self._graphs: dict[str, Callable[..., Batch] | None] = {}

    def __call__(self, x: Any, y: Any = None, weights: Any = None) -> Batch:
        batch = as_tensors((x, y, weights))
        is_eager = not has_tensorflow() or has_text(x)
        graph = None if is_eager else self._graph_for(batch)
        result = (graph or self._function)(batch)
        return tree.map_structure(lambda t: t if t is None else as_array(t), result)

    def _graph_for(self, batch: Batch) -> Callable[..., Batch] | None:
        specs = tree.map_structure(_batch_spec, batch)
        if (key := repr(specs)) not in self._graphs:
            self._graphs[key] = None
            # A preprocessor in plain Python has no graph. A fault shows again eagerly.
            with contextlib.suppress(Exception):
                traced = tf.function(self._function)
                self._graphs[key] = traced.get_concrete_function(specs)
        return self._graphs[key]


def _batch_spec(tensor: Tensor) -> Any:
    if tensor is None:
        return None
    dtype = keras.backend.standardize_dtype(tensor.dtype)
    return tf.TensorSpec((None, *tensor.shape[1:]), dtype)


def image_size(model: Layer, channels: int) -> tuple[int, int] | None:
    """The height and width that a model's preprocessor, or else the model, asks for."""
    model = next(iter(tasks_in(model)), model)
    declared = walk.image_size(model, channels)
    preprocessor = getattr(model, "preprocessor", None) if is_task(model) else None
    size = getattr(preprocessor, "image_size", None)
    return (size[0], size[1]) if size else declared


def has_own(model: Any, method: str) -> bool:
    """Whether the model replaces this method of Keras's `Model`."""
    if isinstance(model, HoldsModels):
        return any(has_own(held, method) for held in model._held())
    stock = getattr(keras.Model, method)
    return getattr(type(model), method, stock) is not stock


def has_own_training(model: Any) -> bool:
    """Whether its own code, and not the compiled loss alone, says how it trains."""
    return has_own(model, "compute_loss") or has_own(model, "train_step")


def lacks_training_mode(model: Any) -> bool:
    """Whether `fit` runs it as in inference, since its `call` takes no `training`."""
    is_stock = isinstance(model, keras.Model) and not has_own(model, "train_step")
    return is_stock and not layer_kinds.takes_training(model)


def compute_loss(
    model: keras.Model, x: Any, y: Any, y_pred: Any, weights: Any, training: bool
) -> Tensor:
    """Calls `compute_loss` as Keras does. Overrides from before 3.3 lack `training`."""
    if "training" in inspect.signature(model.compute_loss).parameters:
        return model.compute_loss(x, y, y_pred, weights, training=training)
    return model.compute_loss(x, y, y_pred, weights)


def warn_of_own_prediction(model: Any) -> None:
    """For what averages a model's outputs, which its `predict_step` may change."""
    if has_own(model, "predict_step"):
        warnings.warn(
            f"The `predict_step` of {model.name!r} is not used: these are averages of "
            "what a call of the model gives, such as a detector's scores per anchor.",
            stacklevel=3,
        )


def warn_of_own_loss(model: keras.Model, user: str) -> None:
    """For a technique that needs each example's loss, where a model gives a batch's."""
    if has_own(model, "compute_loss"):
        warnings.warn(
            f"{user} trains with the `compute_loss` of {type(model).__name__}, but "
            "scores single examples by the compiled loss alone, since that method "
            "gives one number per batch.",
            stacklevel=3,
        )
