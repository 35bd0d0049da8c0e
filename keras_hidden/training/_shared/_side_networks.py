"""The networks beside the user's model, and the one adversarial step."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops, tree

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.model import model_outputs
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.training._shared import _wrapper


class SideNetwork(keras.layers.Layer):
    """Holds the user's network, or a default once the data's shape is known.

    Args:
        argument: The name that the user knows it by.
        network: The user's, or `None`.
        learning_rate: Gives it an optimizer of its own, the customary one for GANs.
    """

    def __init__(
        self, argument: str, network: Any, learning_rate: float | None = None
    ) -> None:
        super().__init__(name=argument, autocast=False)
        if not isinstance(network, keras.Model | None):
            raise checks.invalid(argument, "a Keras model", network)
        self.network: Any = network
        self.optimizer: Any = None
        if learning_rate is not None:
            optimizer = keras.optimizers.Adam(learning_rate, beta_1=0.5)
            if (network or self).dtype_policy.name == "mixed_float16":
                optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
            self.optimizer = optimizer

    def prepare(
        self,
        default: Callable[[], keras.Model],
        takes: Shape,
        gives: Shape | None = None,
        dtype: str = "float32",
    ) -> None:
        """Builds the network for examples of one shape, and checks what it gives."""
        if self.network is None:
            self.network = default()
        result = self.network(keras.KerasTensor((None, *takes), dtype))
        shape = None if tree.is_nested(result) else tuple(result.shape[1:])
        if shape is None or (
            gives is not None and not checks.shapes_agree(shape, gives)
        ):
            raise ValueError(
                f"`{self.name}` must turn examples of the shape {takes} into one output"
                f"{f' of the shape {gives}' if gives else ''}, but it gives {result}."
            )
        # While Keras only traces shapes, the weights do not exist yet.
        if self.optimizer is not None and not tensorflow_glue.in_graph():
            self.optimizer.build(self.network.trainable_weights)
        self.built = True

    def run(self, inputs: Tensor, training: bool) -> Tensor:
        return ops.cast(self.network(inputs, training=training), "float32")

    def penalty(self) -> Tensor:
        """Its regularizers' losses, after a run."""
        return sum(ops.sum(ops.cast(loss, "float32")) for loss in self.network.losses)

    def descend(self, loss: Callable[[], Tensor]) -> Tensor:
        weights = self.network.trainable_weights
        return _wrapper.descend(
            self.optimizer, weights, lambda: (loss() + self.penalty(), None)
        )[0]


# Keras files a layer's weights under the name of its class, and released files have
# this one.
SideNetwork.__name__ = "Player"


class Discriminator(SideNetwork):
    """Tells real examples from fakes, by one logit for each or for each patch."""

    def __init__(
        self,
        argument: str,
        network: Any,
        learning_rate: float,
        least_squares: bool = False,
    ) -> None:
        super().__init__(argument, network, learning_rate)
        self._least_squares = least_squares
        if network is not None and model_outputs.reading_by_activation(network):
            rule = "a model that ends without a sigmoid or a softmax"
            raise checks.invalid(argument, rule, network)

    def _loss(self, examples: Tensor, is_real: bool, training: bool) -> Tensor:
        scores = self.run(examples, training)
        if self._least_squares:
            losses = ops.square(scores - float(is_real))
        else:
            losses = ops.softplus(-scores if is_real else scores)
        return ops.mean(losses, tuple(range(1, len(losses.shape))))

    def cost(self, fakes: Tensor) -> Tensor:
        """What each fake costs its maker: `-log D`, or its squared gap from real."""
        return self._loss(fakes, True, False)

    def learn(self, real: Tensor, fakes: Tensor) -> Tensor:
        """One step, which changes this network alone. Gives its loss."""

        def loss() -> Tensor:
            sides = (self._loss(real, True, True), self._loss(fakes, False, True))
            return sum(map(ops.mean, sides)) / 2

        return self.descend(loss)
