"""A residual block that trains without normalization."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_hidden._core import checks, seeds, tensorflow_glue
from keras_hidden._core.config import Configured
from keras_hidden._core.model import kernel_layout
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.initializers import Fixup
from keras_hidden.layers._residual._scalars import rate_scaled


@keras.saving.register_keras_serializable(package="keras_hidden")
class FixupBlock(Configured, layers.Layer):
    """A ResNet block with Fixup's initialization and scalars in place of BatchNorm.

    Computes `relu(x + s * conv2(relu(conv1(x + b1) + b2) + b3) + b4)`, where the `b`
    are scalar biases and `s` is a scalar multiplier. `conv1` starts at fan-out He
    times `num_branches ** -0.5` and `conv2` at zero. Inputs of rank 2 get dense
    layers, and ranks 3 to 5 get 1D to 3D convolutions.

    Where the shape changes, the shortcut is a 1x1 convolution of `x + b1` that starts
    at fan-out He, as in the authors' ImageNet model. Their CIFAR model pools and pads
    with zeros there.

    Args:
        filters: The number of output channels, at most 65,536.
        num_branches: The number of residual blocks in the whole network, at most a
            million.
        kernel_size: The side of the convolutions' window, at most 1,024. One kernel
            may hold at most 2**30 values.
        strides: The factor by which every spatial axis shrinks, at most 1,024.
        bottleneck: Gives the three layers of ResNet-50's block, the outer two 1x1
            and the first two `filters // 4` wide. Their factor is
            `num_branches ** -0.25`.
        learning_rate_multiplier: The scalars learn at this multiple of the
            optimizer's rate, as in `ScalarBias`. Read them from `block.scalars`.
        kernel_regularizer: Applies to every kernel, and to no scalar.
        data_format: `"channels_last"` or `"channels_first"`.
        seed: Makes the kernels repeatable. Give each block its own.

    Example:
        >>> block = kh.layers.FixupBlock(3, num_branches=16)
        >>> np.array(block(np.array([[1.0, 0.0, 2.0]]))).tolist()
        [[1.0, 0.0, 2.0]]

    Reference:
        Zhang, Dauphin and Ma, 2019, https://arxiv.org/abs/1901.09321
    """

    _ARGUMENTS = (
        "filters",
        "num_branches",
        "kernel_size",
        "strides",
        "bottleneck",
        "learning_rate_multiplier",
        "data_format",
        "seed",
    )
    _PARTS = ("kernel_regularizer",)

    def __init__(
        self,
        filters: int,
        num_branches: int,
        *,
        kernel_size: int = 3,
        strides: int = 1,
        bottleneck: bool = False,
        learning_rate_multiplier: float = 0.1,
        kernel_regularizer: Any = None,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.bottleneck = checks.flag("bottleneck", bottleneck)
        self.filters = checks.integer("filters", filters, 4 if bottleneck else 1, 2**16)
        self.num_branches = checks.integer("num_branches", num_branches, 1, 10**6)
        self.kernel_size = checks.integer("kernel_size", kernel_size, 1, 1024)
        self.strides = checks.integer("strides", strides, 1, 1024)
        self.learning_rate_multiplier = checks.positive(
            "learning_rate_multiplier", learning_rate_multiplier
        )
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.data_format = checks.data_format(data_format)
        self.seed = checks.seed(seed)
        self._channel_axis = 1 if self.data_format == "channels_first" else -1

    def build(self, input_shape: Shape) -> None:
        rank, axis = len(input_shape), self._channel_axis
        if not 2 <= rank <= 5 or input_shape[axis] is None:
            rule = "of rank 2 to 5, with a known number of channels"
            raise checks.invalid("input_shape", rule, input_shape)
        if rank == 2 and self.strides > 1:
            rule = "1 for inputs with no spatial axis"
            raise checks.invalid("strides", rule, self.strides)
        channels = input_shape[axis]
        self.input_spec = layers.InputSpec(ndim=rank, axes={axis: channels})

        # The width, the window's size and the strides of each layer.
        window, last = (self.kernel_size, self.strides), self.filters
        plan = [(last, *window), (last, self.kernel_size, 1)]
        if self.bottleneck:
            plan = [(last // 4, 1, 1), (last // 4, *window), (last, 1, 1)]
        self._check_sizes(plan, channels, rank - 2)
        branch, shape = [], input_shape
        for number, geometry in enumerate(plan, 1):
            name = f"branch_{number}"
            initializer = Fixup(
                self.num_branches,
                len(plan),
                zero=number == len(plan),
                mode="fan_out",
                seed=self._seed_for(name),
            )
            branch.append(self._linear(name, shape, initializer, geometry))
            shape = branch[-1].compute_output_shape(shape)
        self.branch = branch
        self.shortcut = None
        if channels != last or self.strides > 1:
            # With one branch this is plain He.
            initializer = Fixup(1, mode="fan_out", seed=self._seed_for("shortcut"))
            geometry = (last, 1, self.strides)
            self.shortcut = self._linear("shortcut", input_shape, initializer, geometry)
        # One weight for all: tracing and updating take time for each variable.
        self._start = np.array([0] * 2 * len(plan) + [1], self.variable_dtype)
        self._stored = self.add_weight(
            shape=self._start.shape,
            initializer=keras.initializers.Constant(self._start),
            autocast=False,
            name="scalars",
        )

    @property
    def scalars(self) -> Tensor:
        """The numbers in use: the biases in order, then the multiplier."""
        return rate_scaled(self._stored, self._start, self.learning_rate_multiplier)

    def _check_sizes(
        self, plan: list[tuple[int, int, int]], fed: Any, axes: int
    ) -> None:
        """`fed` counts the input channels, and `axes` the spatial axes."""
        for width, size, _ in plan:
            if (count := fed * width * size**axes) > 2**30:
                rule = "small enough that no kernel has more than 2**30 values"
                fix = f"One would have {count:,}. Lower it, or `kernel_size`."
                raise checks.invalid("filters", rule, self.filters, fix)
            fed = width

    def _seed_for(self, name: str) -> int | None:
        return None if self.seed is None else seeds.make_key(name, self.seed)

    def _linear(
        self, name: str, shape: Shape, initializer: Fixup, geometry: tuple[int, ...]
    ) -> layers.Layer:
        width, size, strides = geometry
        options = {
            "use_bias": False,
            "kernel_initializer": initializer,
            "kernel_regularizer": self.kernel_regularizer,
            "name": name,
            "dtype": self.dtype_policy,
            "trainable": self.trainable,
        }
        if len(shape) == 2:
            layer = layers.Dense(width, **options)
        else:
            kind = kernel_layout.CONVOLUTIONS[len(shape) - 3]
            layer = kind(width, size, strides, "same", self.data_format, **options)
        layer.build(shape)
        return layer

    @tensorflow_glue.without_autograph
    def call(self, inputs: Tensor) -> Tensor:
        inputs = ops.cast(inputs, self.compute_dtype)
        *biases, multiplier = ops.unstack(ops.cast(self.scalars, self.compute_dtype))
        x = inputs + biases.pop(0)
        shortcut = inputs if self.shortcut is None else self._run(self.shortcut, x)
        for layer in self.branch[:-1]:
            x = ops.relu(self._run(layer, x) + biases.pop(0)) + biases.pop(0)
        x = self._run(self.branch[-1], x)
        return ops.relu(shortcut + x * multiplier + biases.pop(0))

    def _run(self, layer: layers.Layer, x: Tensor) -> Tensor:
        """Keras's convolutions hand empty inputs on in the shape that they have."""
        if isinstance(layer, layers.Dense) or all(x.shape):
            return layer(x)
        batch, *sides = ops.shape(x)
        # Exported to ONNX, a negative quotient would be rounded up.
        stride = layer.strides[0]
        shape = [batch, *((side + stride - 1) // stride for side in sides)]
        shape[self._channel_axis] = layer.filters
        return ops.reshape(layer(x), shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *rest = input_shape
        shape = [batch, *(size and -(-size // self.strides) for size in rest)]
        shape[self._channel_axis] = self.filters
        return tuple(shape)
