"""A wrapper around the user's model, which it trains in its own way."""

from typing import Any

import keras
from keras import ops, tree

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.model import model_outputs
from keras_hidden._core.model.layer_kinds import TrainsModel
from keras_hidden._core.typing import Tensor
from keras_hidden.training._shared import _wrapper
from keras_hidden.training._shared._wrapper import TrainingModel

_KINDS = ("auto", "softmax", "logits", "sigmoid", "sigmoid_logits")


def repeated(tensors: Any, times: int) -> Any:
    """Each tensor's whole batch, `times` times in a row."""
    return tree.map_structure(
        lambda one: None if one is None else ops.concatenate([one] * times), tensors
    )


class ModelWrapper(TrainsModel, TrainingModel):
    """Trains `model` in place. Outside training, it is that model."""

    _PARTS: tuple[str, ...] = ("model",)
    _TAKES_IMAGES = False

    def __init__(
        self, model: keras.Model, outputs: str = "auto", **kwargs: Any
    ) -> None:
        if not isinstance(model, keras.Model):
            raise checks.invalid("model", "a Keras model", model)
        if isinstance(model, TrainingModel):
            rule = "a plain model: the wrappers do not combine"
            raise checks.invalid("model", rule, model)
        # The policy decides whether `compile` scales the loss.
        super().__init__(**{"dtype": model.dtype_policy, **kwargs})
        self.model = model
        self._kind = checks.choice("outputs", outputs, _KINDS)

    def _trained(self) -> list[keras.Layer]:
        return [self.model]

    def _build_like_model(self) -> None:
        """Ends `__init__`. If the model knows its inputs, checkpoints can then load."""
        if inputs := getattr(self.model, "inputs", None):
            shapes = [tuple(one.shape) for one in inputs]
            self.build(shapes if shapes[1:] else shapes[0])

    def build(self, input_shape: Any) -> None:
        if self._TAKES_IMAGES:
            shape = self._image_shape(input_shape)
            if not self.model.built:
                self.model(keras.KerasTensor(shape))

    def _cast_pixels(self, inputs: Any) -> Any:
        """Raw pixels as floats, which every layer takes."""

        def cast(one: Tensor) -> Tensor:
            dtype = None if one is None else keras.backend.standardize_dtype(one.dtype)
            is_pixels = dtype == "uint8" or (self._TAKES_IMAGES and "int" in str(dtype))
            return ops.cast(one, "float32") if is_pixels else one

        return tree.map_structure(cast, inputs)

    def call(self, inputs: Any, training: bool = False) -> Any:
        return self.model(self._cast_pixels(inputs), training=training)

    def _reading(self, result: Any) -> model_outputs.Reading:
        name = type(self).__name__
        if tree.is_nested(result):
            raise ValueError(f"{name} needs a classifier with one output.")
        reading = model_outputs.read_one(self, result, self._kind)
        if reading.kind == "regression":
            raise ValueError(f"{name} needs a classifier. {model_outputs.ASK}")
        return reading

    def _log_probabilities(self, result: Any) -> Tensor:
        """Float32 `(count, classes)`, for a model that picks one class per example."""
        reading = self._reading(result)
        is_binary = reading.result == "sigmoid"
        if len(result.shape) != 2 or (is_binary and result.shape[1] > 1):
            raise ValueError(
                f"{type(self).__name__} needs a classifier that picks one class per "
                f"example. Received: {reading.kind} of shape {tuple(result.shape)}"
            )
        result = ops.cast(result, "float32")
        if reading.kind.endswith("logits"):
            if is_binary:
                result = ops.concatenate([ops.zeros_like(result), result], 1)
            return ops.log_softmax(result)
        if is_binary:
            result = ops.concatenate([1 - result, result], 1)
        return ops.log(ops.maximum(result, 1e-30))

    def _labeled(self, data: Any) -> tuple[Tensor, Tensor, Tensor]:
        x, y, weights = self._unpack(data)
        if y is None or tree.is_nested(y):
            raise ValueError(f"{type(self).__name__} needs one label for each example.")
        return x, y, weights

    def _learn(self, x: Tensor, y: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The model's ordinary step. Gives its loss and its predictions."""

        def objective() -> tuple[Tensor, Tensor]:
            result = self(x, training=True)
            share = self.compute_loss(x, y, result, weights)
            return share * tensorflow_glue.replicas(), result

        return _wrapper.descend(self.optimizer, self.trainable_weights, objective)

    def get_config(self) -> dict[str, Any]:
        outputs = {} if self._kind == "auto" else {"outputs": self._kind}
        return {**super().get_config(), **outputs}
