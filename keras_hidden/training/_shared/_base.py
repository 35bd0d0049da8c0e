"""The base of all models of this package."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.config import Configured
from keras_hidden._core.data import ranges
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.training._shared._empty import (
    empty_error,
    explained,
    require_examples,
)

_LONGEST_SIDE = 2**16


@dataclasses.dataclass
class _Watched:
    value_range: ValueRange | None = None


class _EpochHooks(keras.callbacks.Callback):
    _is_first_batch = True

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.model._begin_epoch(epoch, self.params["epochs"], self.params["steps"])

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._is_first_batch:
            self._is_first_batch = False
            self.model._warn_of_wrong_range()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # A dataset of unknown length shows only now that it is empty.
        if self._is_first_batch:
            raise empty_error("x")
        self.model._end_epoch(logs)


class TrainingModel(Configured, keras.Model):
    """A model that exists for the sake of its training.

    The names of attributes, and of the classes of layers, are part of the saved format.
    """

    # The names of the means that `_log` adds to the training logs.
    _LOGS: tuple[str, ...] = ()
    _HAS_OWN_STEP = False

    def __init__(self, **kwargs: Any) -> None:
        # Pixels must reach an augmentation before any cast to half precision.
        super().__init__(**{"autocast": False, **kwargs})
        self._means = {name: keras.metrics.Mean(name=name) for name in self._LOGS}
        self._extremes = self._add_state("extremes", np.zeros(2))
        self._watched = _Watched()

    # What subclasses can define.

    def _begin_epoch(self, epoch: int, epochs: int, steps: int | None) -> None:
        pass

    def _end_epoch(self, logs: dict[str, float]) -> None:
        pass

    def _training_data(self, x: Any, y: Any) -> tuple[Any, Any]:
        """What Keras's `fit` is to get in place of these."""
        return x, y

    def _trained(self) -> list[keras.Layer]:
        """The parts that the compiled optimizer trains."""
        raise NotImplementedError

    # What they can use.

    def _add_state(self, name: str, start: np.ndarray) -> keras.Variable:
        """A float32 weight, to which all replicas must assign the same."""
        return self.add_weight(
            name=name,
            shape=start.shape,
            initializer=keras.initializers.Constant(start),
            dtype="float32",
            trainable=False,
            autocast=False,
            aggregation="only_first_replica",
        )

    def _log(self, name: str, values: Tensor) -> None:
        self._means[name].update_state(ops.cast(values, "float32"))

    def _watch_range(self, images: Tensor, value_range: ValueRange) -> None:
        """Keeps a batch's extremes, since a compiled step cannot warn by itself."""
        if keras.backend.is_float_dtype(images.dtype):
            self._watched.value_range = value_range
            ends = ops.stack([ops.min(images), ops.max(images)])
            self._extremes.assign(ops.stop_gradient(ops.cast(ends, "float32")))

    def _image_shape(self, shape: Any) -> Shape:
        is_sequence = isinstance(shape, list | tuple)
        if not is_sequence or len(shape) != 4 or any(map(tree.is_nested, shape)):
            raise ValueError(
                f"{type(self).__name__} takes one batch of images, of rank 4. "
                f"Received: shape={shape}. Grey images need a channel axis."
            )
        if not all(size is None or 1 <= size <= _LONGEST_SIDE for size in shape[1:]):
            raise ValueError(
                f"{type(self).__name__} takes images whose sides and channels number "
                f"from 1 to {_LONGEST_SIDE}. Received: shape={shape}. Resize them."
            )
        return (None, *shape[1:])

    def _unpack(self, data: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Unpacks a step's batch, and builds for it as a first call would."""
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        if not self.built:
            with tensorflow_glue.outside_graphs():
                self.build(tree.map_structure(lambda one: tuple(one.shape), x))
        return x, y, weights

    def _report(self, loss: Tensor, count: Tensor, *compared: Any) -> dict[str, Tensor]:
        """Ends a step. `compared` is the truth, the prediction and perhaps weights."""
        (tracker,) = (metric for metric in self.metrics[:1] if metric.name == "loss")
        tracker.update_state(loss, sample_weight=count)
        return self.compute_metrics(None, *compared)

    def _without_own_logs(self, logs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: value for name, value in logs.items() if name not in self._LOGS}

    def _warn_of_wrong_range(self) -> None:
        if self._watched.value_range is not None:
            extremes, name = self._extremes.numpy(), type(self).__name__
            ranges.warn_of_wrong_range(extremes, self._watched.value_range, name)

    # Keras's side.

    @property
    def trainable_weights(self) -> list[keras.Variable]:
        # The others have optimizers of their own.
        parts = self._trained() if self.trainable else []
        return list({id(w): w for p in parts for w in p.trainable_weights}.values())

    @property
    def trainable_variables(self) -> list[keras.Variable]:
        return self.trainable_weights

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Keras's `fit`, with the same arguments."""
        if self._HAS_OWN_STEP and not tensorflow_glue.is_backend():
            raise NotImplementedError(
                f"{type(self).__name__} trains on the TensorFlow backend only, and "
                f"this is {keras.backend.backend()}. Set KERAS_BACKEND=tensorflow."
            )
        given = inspect.signature(super().fit).bind(*args, **kwargs).arguments
        for name in ("x", "y", "validation_data"):
            require_examples(name, given.get(name))
        given["x"], given["y"] = self._training_data(given.get("x"), given.get("y"))
        callbacks = given.get("callbacks")
        if isinstance(callbacks, keras.callbacks.CallbackList):
            raise TypeError("Pass `callbacks` as a plain list.")
        # Ours come first, so that a checkpoint holds what they did.
        given["callbacks"] = [_EpochHooks(), *tree.flatten(callbacks or [])]
        with explained("x"):
            return super().fit(**given)

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Keras's `evaluate`, with the same arguments."""
        require_examples("x", x)
        with explained("x"):
            return super().evaluate(x, *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Keras's `predict`, with the same arguments."""
        require_examples("x", x)
        return super().predict(x, *args, **kwargs)

    def train_on_batch(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Keras's `train_on_batch`, with the same arguments."""
        require_examples("x", x)
        return super().train_on_batch(x, *args, **kwargs)

    def test_step(self, *arguments: Any) -> Any:
        result = super().test_step(*arguments)
        # JAX's step gives its state too.
        if isinstance(result, dict):
            return self._without_own_logs(result)
        return self._without_own_logs(result[0]), *result[1:]

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "dtype": self.dtype_policy.name} | self._own_config()


def descend(
    optimizer: keras.Optimizer,
    weights: Sequence[keras.Variable],
    objective: Callable[[], tuple[Tensor, Any]],
) -> tuple[Tensor, Any]:
    """Changes `weights` alone. `objective` gives this replica's mean loss, and more."""
    with tf.GradientTape() as tape:
        loss, more = objective()
        scaled = optimizer.scale_loss(loss / tensorflow_glue.replicas())
    if weights:
        optimizer.apply(tape.gradient(scaled, weights), weights)
    return loss, more


def repeated(tensors: Any, times: int) -> Any:
    """Each tensor's whole batch, `times` times in a row."""
    return tree.map_structure(
        lambda one: None if one is None else ops.concatenate([one] * times), tensors
    )
