"""Implicit semantic data augmentation."""

import dataclasses
import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.data.labels import class_ids
from keras_hidden._core.model import activations, overrides, walk
from keras_hidden._core.typing import Tensor
from keras_hidden.training._shared._wrapper import ModelWrapper

_ACTIVATIONS = ("linear", "softmax", "log_softmax", "sigmoid")


@dataclasses.dataclass(frozen=True)
class _HeadCall:
    """One call of the last Dense layer, in float32.

    Attributes:
        features: Its inputs.
        kernel, bias: As it used them, so after any wrapper's changes.
        output: What the layers so far have made of its logits.
        activations: The functions that they applied.
    """

    features: Tensor
    kernel: Tensor
    bias: Tensor
    output: Tensor
    activations: tuple[Callable[[Tensor], Tensor], ...]

    def shifted(self, shift: Tensor) -> Tensor:
        """The model's output, had `shift` been added to its logits."""
        result = ops.matmul(self.features, self.kernel) + self.bias + shift
        for activation in self.activations:
            result = activation(result)
        return result


class _HeadRecorder(threading.local):
    """Keeps the last call of the head. Each replica has a thread, and so its own."""

    head: _HeadCall | None = None

    def run(self, model: keras.Model, forward: Callable[[], Any]) -> Any:
        self.head = None
        kinds = (layers.Dense, layers.Softmax, layers.Activation)
        watched = [x for x in walk.all_layers(model) if isinstance(x, kinds)]
        with overrides.each_intercepted(watched, self._record):
            result = forward()
        head = self.head
        if head is None or head.output is not result or len(head.features.shape) != 2:
            raise ValueError(
                "ISDA needs a classifier with one output, which ends in a Dense layer "
                "on one feature vector per example. Only a softmax or a sigmoid may "
                "follow, as its activation or as a layer."
            )
        return result, head

    def _record(self, layer: Any, call: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        output, head = call(x, *args, **kwargs), self.head
        function = getattr(layer, "activation", keras.activations.softmax)
        if activations.own(layer).name not in _ACTIVATIONS:
            self.head = None
        elif isinstance(layer, layers.Dense):
            bias = 0.0 if layer.bias is None else layer.bias
            x, kernel, bias = (ops.cast(t, "float32") for t in (x, layer.kernel, bias))
            self.head = _HeadCall(x, kernel, bias, output, (function,))
        # Mixed precision casts a tensor on its way into a float32 layer.
        elif head and (x is head.output or x.dtype != head.output.dtype):
            functions = (*head.activations, function)
            self.head = dataclasses.replace(head, output=output, activations=functions)
        return output


# Numbers of values in all covariances: "auto" is diagonal above the first, and "full"
# is refused above the second, which is 8 GB.
_MOST_BY_DEFAULT, _MOST = 2**23, 2**31
# With more classes than a batch has examples, it is cheaper to go example by example.
_FEW_CLASSES = 128


class ClassStatistics(keras.layers.Layer):
    def __init__(self, form: str) -> None:
        super().__init__(name="statistics", dtype="float32")
        self._form = form

    def build(self, shape: tuple[int, int]) -> None:
        classes, features = shape
        size = classes * features**2
        if self._form == "full" and size > _MOST:
            fix = f"Full ones would take {size * 4 / 1e9:.0f} GB."
            rule = f'"diagonal" for {classes} classes of {features} features'
            raise checks.invalid("covariance", rule, self._form, fix)
        is_small = self._form == "auto" and size <= _MOST_BY_DEFAULT
        self.is_full = self._form == "full" or is_small

        def zeros(name: str, *shape: int) -> keras.Variable:
            options = {"trainable": False, "aggregation": "only_first_replica"}
            return self.add_weight(shape, "zeros", name=name, autocast=False, **options)

        self.counts = zeros("counts", classes)
        self.means = zeros("means", classes, features)
        self.spreads = zeros("spreads", classes, *[features] * (1 + self.is_full))

    def update(self, features: Tensor, ids: Tensor, counted: Tensor) -> None:
        """Takes in the rows that are `counted`, from all replicas."""
        # One overflow in half precision must not spoil the statistics for good.
        counted = counted & ops.all(ops.isfinite(features), 1)
        features = ops.where(counted[:, None], ops.stop_gradient(features), 0.0)
        members = ops.one_hot(ids, self.counts.shape[0], dtype="float32")
        members *= ops.cast(counted, "float32")[:, None]
        features, members = map(tensorflow_glue.gather_replicas, (features, members))

        sizes = ops.sum(members, 0)
        averaging = ops.transpose(members) / ops.maximum(sizes, 1)[:, None]
        means = ops.matmul(averaging, features)
        centred = features - ops.matmul(members, means)
        gap = self.means - means
        share = (sizes / ops.maximum(self.counts + sizes, 1))[:, None]
        self.counts.assign(self.counts + sizes)
        self.means.assign(self.means - share * gap)
        if self.is_full:
            spread = ops.matmul(averaging[:, None] * ops.transpose(centred), centred)
            between, share = gap[..., None] * gap[:, None], share[..., None]
        else:
            spread, between = ops.matmul(averaging, centred**2), gap**2
        kept = (1 - share) * (self.spreads + share * between)
        self.spreads.assign(kept + share * spread)

    def variances(self, kernel: Tensor, ids: Tensor) -> Tensor:
        """`(count, classes)`: the variance of each logit less the true class's."""
        rows, spreads = ops.transpose(kernel), ops.convert_to_tensor(self.spreads)
        own = ops.take(rows, ids, axis=0)
        if not self.is_full:
            # Multiplied out, so that no `(count, classes, features)` array is needed.
            spread = ops.take(spreads, ids, axis=0)
            cross = ops.matmul(spread * own, kernel)
            result = ops.matmul(spread, kernel**2) - 2 * cross
            return ops.maximum(result + ops.sum(spread * own**2, 1, keepdims=True), 0)
        by_class = rows.shape[0] <= _FEW_CLASSES
        gaps = rows - (rows if by_class else own)[:, None]
        spreads = spreads if by_class else ops.take(spreads, ids, axis=0)
        result = ops.sum(ops.matmul(gaps, spreads) * gaps, -1)
        return ops.take(result, ids, axis=0) if by_class else result


@keras.saving.register_keras_serializable(package="keras_hidden")
class ISDA(ModelWrapper):
    """Trains a classifier as if on endless noisy copies of its last features.

    The noise has `s` times the running covariance `C` of the true class `y`. Nothing is
    sampled: the loss sees each logit `j` raised by `s / 2 * d' C d`, where `d` is the
    difference between the weights of `j` and `y`. That bounds the expected
    cross-entropy from above. Metrics and validation see the plain logits.

    Args:
        model: A classifier that ends in Dense, with or without a softmax or a sigmoid.
            It is trained in place, and stays available as `.model`.
        strength: In `fit`, `s` is `strength * epoch / epochs`; elsewhere `strength`.
        covariance: `"full"`, `"diagonal"`, or `"auto"`, which is full if that takes at
            most 32 MB.
        outputs: What the classifier puts out, as for `kh.uncertainty.mc_predict`.

    Example:
        >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(2)])
        >>> trainer = kh.training.ISDA(model)
        >>> loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        >>> trainer.compile("adam", loss)
        >>> x, y = np.array([[0.0], [4.0], [1.0], [3.0]]), np.array([0, 0, 1, 1])
        >>> history = trainer.fit(x, y, epochs=2, verbose=0)
        >>> trainer.covariances.round(3).tolist()
        [[[4.0]], [[1.0]]]

    Reference:
        Wang, Pan, Song, Zhang, Wu and Huang, 2019, https://arxiv.org/abs/1909.12220
    """

    _ARGUMENTS = ("strength", "covariance")

    def __init__(
        self,
        model: keras.Model,
        strength: float = 0.5,
        *,
        covariance: str = "auto",
        outputs: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, outputs=outputs, **kwargs)
        self.strength = checks.number("strength", strength, 0)
        forms = ("auto", "full", "diagonal")
        self.covariance = checks.choice("covariance", covariance, forms)
        self._statistics = ClassStatistics(covariance)
        self._progress = self._add_state("progress", np.ones(()))
        self._recorder = _HeadRecorder()
        self._build_like_model()
        if self.built:
            is_sequential = isinstance(model, keras.Sequential)
            self.compute_output_spec(model.inputs[0] if is_sequential else model.input)

    @property
    def covariances(self) -> np.ndarray:
        """`(classes, features, features)`, or `(classes, features)` if diagonal."""
        if not self._statistics.built:
            raise ValueError("There are no covariances before the model's first call.")
        return self._statistics.spreads.numpy()

    def _begin_epoch(self, epoch: int, epochs: int, steps: int | None) -> None:
        if epochs == 1:
            warnings.warn(
                "ISDA's strength rises from 0 over the epochs of one `fit`, so in a "
                "single epoch it does nothing.",
                stacklevel=2,
            )
        self._progress.assign(epoch / epochs)

    def call(self, inputs: Any, training: bool = False) -> Tensor:
        forward = functools.partial(super().call, inputs, training)
        if not training and self._statistics.built:
            return forward()
        result, head = self._recorder.run(self.model, forward)
        if not self._statistics.built:
            features, units = head.kernel.shape
            self._statistics.build((max(units, 2), features))
        return result

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        head = self._recorder.head
        if training and head is not None and head.output is y_pred:
            self._log_probabilities(y_pred)
            ids, is_binary = class_ids(y), y_pred.shape[1] == 1
            weights = ops.ones_like(ids) if sample_weight is None else sample_weight
            self._statistics.update(head.features, ids, ops.reshape(weights, (-1,)) > 0)
            # One sigmoid unit is a softmax over its logit and a constant 0.
            kernel = ops.pad(head.kernel, [[0, 0], [int(is_binary), 0]])
            shift = self._statistics.variances(kernel, ids)
            shift *= self.strength / 2 * self._progress
            y_pred = head.shifted(shift[:, 1:] - shift[:, :1] if is_binary else shift)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def get_build_config(self) -> dict[str, Any] | None:
        if not self._statistics.built:
            return None
        return {"shape": list(self._statistics.means.shape)}

    def build_from_config(self, config: dict[str, Any]) -> None:
        if not self._statistics.built:
            self._statistics.build(tuple(config["shape"]))
        self.built = True
