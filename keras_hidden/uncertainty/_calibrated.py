"""The model that `calibrate` returns."""

import contextlib
import functools
import json
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops, tree

from keras_hidden._core.model import overrides, tasks, walk
from keras_hidden._core.model.holders import Preprocesses
from keras_hidden._core.model.model_outputs import Outputs, Reading
from keras_hidden._core.typing import Layer, Tensor

_ACTIVATIONS = (keras.activations.softmax, keras.activations.sigmoid)
# The gap between the float32 numbers from 0.5 to 1.
_STEP = 2.0**-24


def call_with_logits(
    model: Layer, inputs: Any, training: bool
) -> tuple[Any, list[dict[str, Tensor]]]:
    """The outputs, and for each what its activation was given, under that one's name.

    Probabilities do not always tell their logits: a float32 sigmoid is exactly 1 from
    17 on. An output that comes from no layer's `activation` gets an empty dict.
    """
    calls = []

    def record(activation: Callable, logits: Tensor) -> Tensor:
        calls.append((activation.__name__, logits, result := activation(logits)))
        return result

    with contextlib.ExitStack() as stack:
        for layer in walk.all_layers(model):
            if (activation := getattr(layer, "activation", None)) in _ACTIVATIONS:
                recording = functools.partial(record, activation)
                functools.update_wrapper(recording, activation)
                stack.enter_context(overrides.replaced(layer, "activation", recording))
        outputs = model(inputs, training=training)
    return outputs, [
        {name: logits for name, logits, result in calls if result is output}
        for output in tree.flatten(outputs)
    ]


def logits_of(
    output: Tensor, recorded: dict[str, Tensor], kind: str, floor: float
) -> Tensor:
    """In float32. Probabilities count as at least `floor` under the logarithm."""
    values = ops.cast(recorded.get(kind, output), "float32")
    if kind in recorded or kind.endswith("logits"):
        return values
    if kind == "softmax":
        is_half = keras.backend.standardize_dtype(output.dtype) == "float16"
        return ops.log(ops.maximum(values, max(floor, _STEP if is_half else 1e-37)))
    floor = max(floor, _STEP)
    return ops.log(ops.maximum(values, floor)) - ops.log(ops.maximum(1 - values, floor))


class _Temperature(keras.layers.Layer):
    """Turns one output into probabilities, and hands its mask on."""

    def __init__(self, index: int, reading: Reading, floor: float) -> None:
        super().__init__(dtype="float32", autocast=False, name=f"temperature_{index}")
        self.kind, self.axis, self.floor = reading.kind, reading.axis, floor
        # This is also how `mc_predict` and `Ensemble` tell what the model puts out.
        self.activation = {
            "softmax": keras.layers.Softmax(self.axis, dtype="float32"),
            "sigmoid": keras.activations.sigmoid,
        }.get(reading.result)
        self.temperature = self.add_weight(
            name="temperature", shape=(), initializer="ones", trainable=False
        )
        self.supports_masking = True

    def build(self, input_shape: Any) -> None:
        """The temperature is there from the start."""

    def call(self, output: Tensor, recorded: dict[str, Tensor]) -> Tensor:
        if self.activation is None:
            return output
        logits = logits_of(output, recorded, self.kind, self.floor) / self.temperature
        # Rounding can make a tie of a narrow lead, so the decision is enforced.
        if self.kind.startswith("sigmoid"):
            p = ops.sigmoid(logits)
            is_yes = output > (0.5 if self.kind == "sigmoid" else 0)
            return ops.where(is_yes, ops.maximum(p, 0.5 + _STEP), ops.minimum(p, 0.5))
        p = ops.softmax(logits, self.axis)
        # The first of the largest. Keras's `argmax` cannot be exported to ONNX.
        output = ops.cast(output, "float32")
        is_top = output >= ops.max(output, self.axis, keepdims=True)
        is_best = is_top & (ops.cumsum(ops.cast(is_top, "float32"), self.axis) < 2)
        top = ops.max(p, self.axis, keepdims=True)
        return ops.where(is_best, top, ops.minimum(p, top * (1 - 2 * _STEP)))


@keras.saving.register_keras_serializable(package="keras_hidden")
class CalibratedModel(Preprocesses, keras.Model):
    """Divides a model's logits by a temperature, and puts out probabilities.

    Args:
        model: The model. Compiling this one takes its metrics away, so it is a copy.
        outputs: What it puts out, in the structure of its outputs.
        axes: The axis of each output's classes.
        floor: The least that a probability counts as.
    """

    def __init__(
        self,
        model: keras.Model,
        outputs: Outputs,
        axes: Sequence[int],
        floor: float = 0.0,
        **kwargs: Any,
    ) -> None:
        # The model casts the inputs itself. The policy has `compile` scale the loss.
        super().__init__(**{"autocast": False, "dtype": model.dtype_policy, **kwargs})
        self.model, self.floor = model, floor
        # As text, since Keras would wrap a list or a dict in a type of its own.
        self._kinds_json = json.dumps(outputs)
        readings = enumerate(map(Reading, tree.flatten(outputs), axes))
        self._scalers = [_Temperature(index, one, floor) for index, one in readings]
        self._optimizer_was_built = False
        if names := getattr(model, "output_names", None):
            self.output_names = list(names)  # Labels and losses may go by these.

    @property
    def temperature(self) -> Any:
        """A float; for several outputs, one in place of each."""
        values = [float(scaler.temperature.numpy()) for scaler in self._scalers]
        return tree.pack_sequence_as(self._kinds, values)

    @property
    def inputs(self) -> list[keras.KerasTensor] | None:
        return getattr(self.model, "inputs", None)

    @property
    def _kinds(self) -> Outputs:
        return json.loads(self._kinds_json)

    def _held(self) -> list[Layer]:
        return [self.model]

    def preprocess_samples(
        self, x: Any, y: Any = None, sample_weight: Any = None
    ) -> Any:
        """What `fit`, `evaluate` and `predict` do to a batch, if `model` is a task."""
        batch = tasks.preprocess(self.model, x, y, sample_weight)
        return keras.utils.pack_x_y_sample_weight(*batch)

    def build(self, input_shape: Any) -> None:
        """The model comes built."""

    def call(self, inputs: Any, training: bool = False) -> Any:
        outputs, recorded = call_with_logits(self.model, inputs, training)
        parts = zip(self._scalers, tree.flatten(outputs), recorded, strict=True)
        return tree.pack_sequence_as(outputs, [scale(y, z) for scale, y, z in parts])

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Keras's `fit`, with the same arguments."""
        warnings.warn(
            "Training changes how sure the model is, and leaves its temperature as it "
            "was. Call `kh.uncertainty.calibrate` again afterwards.",
            stacklevel=2,
        )
        return super().fit(*args, **kwargs)

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Keras's `export`. The inputs are by default those that `model` declares."""
        if input_signature is None and self.inputs:
            has_own = isinstance(self.model, keras.Function)
            inputs = self.model.input if has_own else self.inputs[0]
            input_signature = [tree.map_structure(_input_spec, inputs)]
        return super().export(filepath, format, verbose, input_signature, **kwargs)

    def get_config(self) -> dict[str, Any]:
        model = keras.saving.serialize_keras_object(self.model)
        model.pop("compile_config", None)
        optimizer = getattr(self, "optimizer", None)
        return {
            "name": self.name,
            "model": model,
            "outputs": self._kinds,
            "axes": [scaler.axis for scaler in self._scalers],
            "floor": self.floor,
            "optimizer_was_built": optimizer is not None and optimizer.built,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CalibratedModel":
        config = dict(config)
        was_built = config.pop("optimizer_was_built")
        result = cls(
            keras.saving.deserialize_keras_object(config.pop("model")), **config
        )
        result._optimizer_was_built = was_built
        return result

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Keras's would always build the optimizer, and then miss its saved state."""
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self._optimizer_was_built:
            self.optimizer.build(self.trainable_variables)


def _input_spec(tensor: keras.KerasTensor) -> keras.InputSpec:
    return keras.InputSpec(tensor.dtype, tensor.shape, name=tensor.name)
