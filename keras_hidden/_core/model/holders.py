"""Bases for our models around the user's, which must run as those do."""

from __future__ import annotations

import contextlib
import inspect
import math
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import keras
from keras import tree
from keras.utils import pack_x_y_sample_weight as pack
from keras.utils import unpack_x_y_sample_weight as unpack

from keras_hidden._core import checks, compat, seeds, tensorflow_glue
from keras_hidden._core.data import epochs
from keras_hidden._core.data.source import Examples, Source, length, rows_of
from keras_hidden._core.lazy import tf
from keras_hidden._core.model import overrides, tasks
from keras_hidden._core.typing import Layer, Tensor

# `fit` hands its validation data on to `evaluate`, which must not preprocess it again.
_PREPROCESSED: weakref.WeakSet[Any] = weakref.WeakSet()


class Preprocesses(tasks.HoldsModels):
    """Stands before `keras.Model`. If it holds a task, it takes raw data as that does.

    A subclass defines `preprocess_samples`, with the arguments and results of a task's.
    """

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Keras's `fit`, with the same arguments."""
        return self._with_data("fit", self._training_arguments, args, kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """Keras's `evaluate`, with the same arguments."""
        return self._with_data("evaluate", self._data_arguments, args, kwargs)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """Keras's `predict`, with the same arguments."""
        return self._with_data("predict", self._data_arguments, args, kwargs)

    def train_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        """Keras's `train_on_batch`, with the same arguments."""
        return self._with_data("train_on_batch", self._batch_arguments, args, kwargs)

    def test_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        """Keras's `test_on_batch`, with the same arguments."""
        return self._with_data("test_on_batch", self._batch_arguments, args, kwargs)

    def predict_on_batch(self, x: Any) -> Any:
        """Keras's `predict_on_batch`."""
        if tasks.is_task(self):
            x = self._batch_arguments({"x": x})["x"]
        return super().predict_on_batch(x)  # type: ignore[misc]

    def _with_data(
        self, method: str, changes: Callable, args: tuple, kwargs: dict[str, Any]
    ) -> Any:
        """Calls Keras's method, for a task with `changes` to its arguments."""
        if tasks.is_task(self):
            signature = inspect.signature(getattr(keras.Model, method))
            bound = signature.bind(self, *args, **kwargs)
            bound.apply_defaults()
            bound.arguments.update(changes(dict(bound.arguments)))
            args, kwargs = bound.args[1:], bound.kwargs
        return getattr(super(), method)(*args, **kwargs)

    def _batch_arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        source = Source(_data_in(given), self, name="x")
        batch = source.preprocessed(next(source.examples()))
        return dict(zip(("x", "y", "sample_weight"), batch, strict=True))

    def _data_arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        shuffle = bool(given.get("shuffle"))
        data = self._dataset(_data_in(given), "x", given["batch_size"], shuffle)
        used = given.keys() & {"y", "sample_weight", "batch_size"}
        return {"x": data} | dict.fromkeys(used)

    def _training_arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        validation = given["validation_data"]
        if given["validation_split"] and validation is None:
            training, validation = _split(_data_in(given), given["validation_split"])
            given |= zip(("x", "y", "sample_weight"), training, strict=True)
        if validation is not None:
            size = given["validation_batch_size"] or given["batch_size"]
            is_list = isinstance(validation, list)
            validation = tuple(validation) if is_list else validation
            validation = self._dataset(validation, "validation_data", size, False)
        return self._data_arguments(given) | {
            "shuffle": False,
            "validation_data": validation,
            "validation_split": 0.0,
        }

    def _dataset(
        self, data: Any, name: str, batch_size: int | None, shuffle: bool
    ) -> tf.data.Dataset:
        source = Source(data, name=name)
        if source.is_dataset and data in _PREPROCESSED:
            return data
        if source.is_arrays:
            key = seeds.make_key("order", None) if shuffle else 0
            batches = epochs.Epochs(key).batches(source, batch_size, shuffle)
        else:
            batches = source.dataset()

        def preprocess(*batch: Any) -> Any:
            batch = tree.map_structure(_single_precision, batch)
            return pack(*tasks.preprocess(self, *unpack(batch)))

        result = epochs.prefetched(batches.map(preprocess, tf.data.AUTOTUNE))
        _PREPROCESSED.add(result)
        return result


def _single_precision(tensor: Tensor) -> Tensor:
    is_double = tensor is not None and tensor.dtype == tf.float64
    return tf.cast(tensor, keras.config.floatx()) if is_double else tensor


def _data_in(given: dict[str, Any]) -> Any:
    """The arguments `x`, `y` and `sample_weight` as one `data`."""
    if Source(given["x"], name="x").is_arrays:
        return given["x"], given.get("y"), given.get("sample_weight")
    for name in ("y", "sample_weight"):
        if given.get(name) is not None:
            rule = "left out where `x` gives batches"
            raise checks.invalid(name, rule, given[name], "Put it into the batches.")
    return given["x"]


def _split(data: Any, share: float) -> tuple[Examples, Examples]:
    """As in Keras, the last rows are held out."""
    source = Source(data, name="x")
    if source.is_arrays:
        examples = next(source.examples())
        cut = math.floor(length(examples) * (1 - share))
        if 0 < cut < length(examples):
            return rows_of(examples, slice(cut)), rows_of(examples, slice(cut, None))
    rule = "a share of arrays that leaves examples on both sides"
    raise checks.invalid("validation_split", rule, share, "Pass `validation_data`.")


class StandsForModel(Preprocesses):
    """Trains its `model`, with that one's preprocessor, loss and `predict_step`."""

    model: keras.Model
    losses: list[Tensor]
    stateless_call: Callable[..., Any]

    def _held(self) -> list[Layer]:
        return [self.model]

    def _model_inputs(self, inputs: Any) -> Any:
        """What `model` is called with, where this one is called with `inputs`."""
        return inputs

    def _warn_of_own_step(self, fix: str) -> None:
        if tasks.has_own(self.model, "train_step"):
            warnings.warn(
                f"`fit` on a {type(self).__name__} does not use the `train_step` of "
                f"{type(self.model).__name__}. {fix}",
                stacklevel=3,
            )

    def preprocess_samples(
        self, x: Any, y: Any = None, sample_weight: Any = None
    ) -> Any:
        """What `fit`, `evaluate` and `predict` do to a batch before their step."""
        return pack(*tasks.preprocess(self.model, x, y, sample_weight))

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        """The loss of `model`, with what was compiled here and the terms added here."""
        model = self.model
        if not tasks.has_own(model, "compute_loss"):
            stock = super().compute_loss  # type: ignore[misc]
            return stock(x, y, y_pred, sample_weight, training)
        has_loss = getattr(self, "loss", None) is not None
        with contextlib.ExitStack() as stack:
            for name, value in compat.compiled_loss(self).items() if has_loss else ():
                stack.enter_context(overrides.replaced(model, name, value))
            x = self._model_inputs(x)
            loss = tasks.compute_loss(model, x, y, y_pred, sample_weight, training)
        # Whether the model's own terms count is for its method to say.
        added = _total(self.losses) - _total(model.losses)
        return loss + keras.ops.cast(added, loss.dtype) / tensorflow_glue.replicas()

    def predict_step(self, *arguments: Any) -> Any:
        """The step of `model`, if it has its own, as a detector does for its boxes."""
        if not tasks.has_own(self.model, "predict_step"):
            return super().predict_step(*arguments)  # type: ignore[misc]
        if keras.backend.backend() == "jax":
            # The state in the arguments has the variables of this model.
            with overrides.replaced(self.model, "stateless_call", self.stateless_call):
                return self.model.predict_step(*arguments)
        x, y, weights = unpack(arguments[0])
        return self.model.predict_step(pack(self._model_inputs(x), y, weights))


def _total(losses: list[Tensor]) -> Tensor:
    floatx = keras.config.floatx()
    return sum(keras.ops.sum(keras.ops.cast(loss, floatx)) for loss in losses)
