"""The Jensen-Shannon divergence."""

from itertools import combinations
from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.config import Configured
from keras_hidden._core.model.losses import jensen_shannon
from keras_hidden._core.typing import Tensor


@keras.saving.register_keras_serializable(package="keras_hidden")
class JensenShannon(Configured, keras.losses.Loss):
    """The Jensen-Shannon divergence among distributions over the last axis, in nats.

    `y_true` is one distribution, and `y_pred` another or a list of others. For n in
    all, the result lies from 0 to ln n. Gradients flow through every one.

    Args:
        from_logits: Whether `y_pred` holds logits. `y_true` is always probabilities.
        **kwargs: `reduction`, `name` and `dtype`, as for Keras's losses.

    Example:
        >>> p, q, r = np.eye(3)[:, None]
        >>> round(float(kh.losses.JensenShannon()(p, [q, r])), 4)  # ln 3
        1.0986

    Reference:
        Hendrycks, Mu, Cubuk, Zoph, Gilmer and Lakshminarayanan, 2019,
        https://arxiv.org/abs/1912.02781
    """

    _ARGUMENTS = ("from_logits",)

    def __init__(self, from_logits: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.from_logits = checks.flag("from_logits", from_logits)

    def call(self, y_true: Tensor, y_pred: Any) -> Tensor:
        others = list(y_pred) if isinstance(y_pred, list | tuple) else [y_pred]
        shapes = [tuple(getattr(view, "shape", ())) for view in (y_true, *others)]
        agree = all(checks.shapes_agree(a, b) for a, b in combinations(shapes, 2))
        if not others or not agree or shapes[0][-1:] in ((), (1,)):
            raise ValueError(
                "JensenShannon needs two or more arrays of one shape, with two or more "
                f"classes on the last axis. Received: shapes {shapes}. Make class ids "
                "one-hot, and give one probability p as [p, 1 - p]."
            )
        if self.from_logits:
            others = [ops.softmax(logits) for logits in others]
        return jensen_shannon([y_true, *others])
