"""Implicit semantic data augmentation."""

import functools
import warnings
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.typing import Tensor
from keras_hidden.training._class_statistics import ClassStatistics
from keras_hidden.training._head import Listener
from keras_hidden.training._shared import _trainer
from keras_hidden.training._shared._trainer import Trainer


@keras.saving.register_keras_serializable(package="keras_hidden")
class ISDA(Trainer):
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
        self._listener = Listener()
        self._build_like_model()
        if self.built:
            inputs = (
                model.inputs[0] if isinstance(model, keras.Sequential) else model.input
            )
            self.compute_output_spec(inputs)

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
        result, head = self._listener.run(self.model, forward)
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
        head = self._listener.head
        if training and head is not None and head.output is y_pred:
            self._log_probabilities(y_pred)
            ids, is_binary = _trainer.class_ids(y), y_pred.shape[1] == 1
            weights = ops.ones_like(ids) if sample_weight is None else sample_weight
            self._statistics.update(head.features, ids, ops.reshape(weights, (-1,)) > 0)
            # One sigmoid unit is a softmax over its logit and a constant 0.
            kernel = ops.pad(head.kernel, [[0, 0], [int(is_binary), 0]])
            shift = self._statistics.variances(kernel, ids)
            shift *= self.strength / 2 * self._progress
            y_pred = head.shifted(shift[:, 1:] - shift[:, :1] if is_binary else shift)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def get_build_config(self) -> dict[str, Any] | None:
        statistics = self._statistics
        if not statistics.built:
            return None
        return {"shape": list(statistics.means.shape)}

    def build_from_config(self, config: dict[str, Any]) -> None:
        if not self._statistics.built:
            self._statistics.build(tuple(config["shape"]))
        self.built = True
