"""The one controller, and its one policy-gradient step."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import compat, seeds, tensorflow_glue
from keras_hidden._core.config import Configured
from keras_hidden._core.typing import Tensor

_UNITS, _EMBEDDING = 100, 32
# The weight of the entropy, and how far PPO's ratio may move from 1.
_ENTROPY, _CLIP = 1e-5, 0.2


@keras.saving.register_keras_serializable(package="keras_hidden")
class Controller(Configured, keras.layers.Layer):
    """An LSTM that makes a sequence of choices, and reads each before the next.

    Args:
        sizes: The number of options for each kind of choice, such as op and magnitude.
        repeats: How often the sequence goes through those kinds.
        recurrent: With `False`, all choices are independent.
        seed: Fixes the initial weights.
    """

    _ARGUMENTS = ("sizes", "repeats", "recurrent")

    def __init__(
        self,
        sizes: Sequence[int],
        repeats: int,
        recurrent: bool = True,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.sizes, self.repeats, self.recurrent = tuple(sizes), repeats, recurrent
        self.length = len(sizes) * repeats
        shapes: dict[str, tuple[int, ...]] = {"biases": (sum(sizes),)}
        if recurrent:
            shapes |= {
                "embeddings": (sum(sizes), _EMBEDDING),
                "gates": (_EMBEDDING + _UNITS + 1, 4 * _UNITS),
                "heads": (_UNITS, sum(sizes)),
            }
        random = seeds.generator("controller", seed)
        for name, shape in shapes.items():
            start = random.uniform(-0.1, 0.1, shape) * (name != "biases")
            self.add_weight(shape, keras.initializers.Constant(start), name=name)
        self.built = True

    def _unroll(
        self, weights: Sequence[Tensor], given: Tensor, choose: Callable[..., Tensor]
    ) -> list[Tensor]:
        """Choices, their log-probabilities and their entropies: `(count, length)`."""
        biases, *others = weights
        count = ops.shape(given)[0]
        hidden = cell = ops.zeros((count, _UNITS), "float32")
        last, one = hidden[:, :_EMBEDDING], hidden[:, :1] + 1
        starts, steps = np.cumsum([0, *self.sizes]).tolist(), []
        for step in range(self.length):
            kind = step % len(self.sizes)
            part = slice(starts[kind], starts[kind + 1])
            logits = one * biases[part]
            if self.recurrent:
                embeddings, gates, heads = others
                inputs = ops.matmul(ops.concatenate([last, hidden, one], 1), gates)
                input_gate, forget_gate, update, output_gate = ops.split(inputs, 4, 1)
                cell *= ops.sigmoid(forget_gate)
                cell += ops.sigmoid(input_gate) * ops.tanh(update)
                hidden = ops.sigmoid(output_gate) * ops.tanh(cell)
                logits += ops.matmul(hidden, heads[:, part])
            logs = ops.log_softmax(logits)
            choice = choose(given[:, step], logs)
            hot = ops.one_hot(choice, self.sizes[kind], dtype="float32")
            if self.recurrent:
                last = ops.matmul(hot, embeddings[part])
            entropy = -ops.sum(ops.exp(logs) * logs, 1)
            steps.append((choice, ops.sum(hot * logs, 1), entropy))
        return [ops.stack(column, 1) for column in zip(*steps, strict=True)]

    def _values(self) -> list[Tensor]:
        return [ops.convert_to_tensor(weight.value) for weight in self.weights]

    def sample(self, uniform: Tensor) -> Tensor:
        """Int32 choices, one for each draw from [0, 1) in `(count, length)`."""

        def choose(draw: Tensor, logs: Tensor) -> Tensor:
            passed = ops.cumsum(ops.exp(logs[:, :-1]), 1) <= draw[:, None]
            return ops.sum(ops.cast(passed, "int32"), 1)

        return self._unroll(self._values(), ops.cast(uniform, "float32"), choose)[0]

    def _score(self, weights: Sequence[Tensor], choices: Tensor) -> list[Tensor]:
        choices = ops.cast(choices, "int32")
        return self._unroll(weights, choices, lambda choice, _: choice)[1:]

    def log_probabilities(self, choices: Tensor) -> Tensor:
        """The log-probability of each whole sequence."""
        return ops.sum(self._score(self._values(), choices)[0], 1)

    def gradients(
        self, choices: Tensor, advantages: Tensor, before: Tensor | None = None
    ) -> list[Tensor]:
        """Those to descend, so that choices with an advantage become more likely.

        Args:
            choices: `(count, length)`.
            advantages: One per sequence, or without `before` also one per choice.
            before: The sequences' log-probabilities when they were drawn. With them
                the objective is PPO's, and without them that of REINFORCE.
        """
        advantages = ops.cast(advantages, "float32")

        def loss(weights: Sequence[Tensor]) -> Tensor:
            logs, entropy = self._score(weights, choices)
            if before is None:
                each = advantages if len(advantages.shape) == 2 else advantages[:, None]
                gain = ops.sum(logs * each, 1)
            else:
                ratio = ops.exp(ops.sum(logs, 1) - before)
                clipped = ops.clip(ratio, 1 - _CLIP, 1 + _CLIP)
                gain = ops.minimum(ratio * advantages, clipped * advantages)
            gain += _ENTROPY * ops.sum(entropy, 1)
            return -ops.mean(gain) / tensorflow_glue.replicas()

        return compat.gradient(loss, self._values())

    def improve(self, optimizer: keras.Optimizer, *experience: Tensor) -> None:
        """One step on the arguments of `gradients`."""
        optimizer.apply(self.gradients(*experience), self.weights)
