"""The base of the models that train a user's model."""

from typing import Any

import keras
from keras import ops, tree

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.model import model_outputs, tasks
from keras_hidden._core.model.holders import StandsForModel
from keras_hidden._core.model.layer_kinds import TrainsModel
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.training._shared._base import TrainingModel, descend

_KINDS = ("auto", "softmax", "logits", "sigmoid", "sigmoid_logits")


class ModelWrapper(TrainsModel, StandsForModel, TrainingModel):
    """Trains `model` in place. Outside training, it is that model.

    One that `_TAKES_IMAGES` changes raw pixels within its step. So a task's
    preprocessor gets those in the step too, and only the labels before it.
    """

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
        self._warn_of_own_step("Move what it does into `compute_loss`.")

    def _trained(self) -> list[keras.Layer]:
        return [self.model]

    def _build_like_model(self) -> None:
        """Ends `__init__`. If the model knows its inputs, checkpoints can then load."""
        if inputs := getattr(self.model, "inputs", None):
            shapes = [tuple(one.shape) for one in inputs]
            shape = shapes if len(shapes) > 1 else shapes[0]
            if self._TAKES_IMAGES and tasks.has_preprocessor(self):
                self._image_shape(shape)  # Only the data tells the size of raw images.
            else:
                self.build(shape)

    def build(self, input_shape: Any) -> None:
        if self._TAKES_IMAGES:
            shape = self._image_shape(input_shape)
            if not self.model.built:
                self.model(self._model_spec(shape))

    def _model_spec(self, shape: Shape) -> keras.KerasTensor:
        """What `model` gets for images of this shape."""
        if tasks.is_task(self):
            blank = ops.zeros((1, *(size or 32 for size in shape[1:])))
            shape = tuple(self._model_inputs(blank).shape)
        return keras.KerasTensor((None, *shape[1:]))

    def preprocess_samples(
        self, x: Any, y: Any = None, sample_weight: Any = None
    ) -> Any:
        """What `fit`, `evaluate` and `predict` do to a batch before their step."""
        inputs, y, weights = tasks.preprocess(self.model, x, y, sample_weight)
        inputs = x if self._TAKES_IMAGES else inputs
        return keras.utils.pack_x_y_sample_weight(inputs, y, weights)

    def _model_inputs(self, inputs: Any) -> Any:
        if self._TAKES_IMAGES:
            inputs = tasks.preprocess(self.model, inputs)[0]
        return self._cast_pixels(inputs)

    def _cast_pixels(self, inputs: Any) -> Any:
        """Raw pixels as floats, which every layer takes."""

        def cast(one: Tensor) -> Tensor:
            dtype = None if one is None else keras.backend.standardize_dtype(one.dtype)
            is_pixels = dtype == "uint8" or (self._TAKES_IMAGES and "int" in str(dtype))
            return ops.cast(one, "float32") if is_pixels else one

        return tree.map_structure(cast, inputs)

    def call(self, inputs: Any, training: bool = False) -> Any:
        return self.model(self._model_inputs(inputs), training=training)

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

        return descend(self.optimizer, self.trainable_weights, objective)

    def get_config(self) -> dict[str, Any]:
        outputs = {} if self._kind == "auto" else {"outputs": self._kind}
        return {**super().get_config(), **outputs}
