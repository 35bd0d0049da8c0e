"""Squared norms of a layer's per-example Jacobians, summed over the batch."""

import math
from typing import Any

import keras
from keras import ops, tree

from keras_hidden._core import compat
from keras_hidden._core.model import probe
from keras_hidden._core.model.substitution import at_least_float32, read
from keras_hidden._core.typing import Tensor

_ELEMENT_WISE = [
    keras.activations.get(name)
    for name in (
        "linear",
        "relu",
        "relu6",
        "leaky_relu",
        "elu",
        "selu",
        "celu",
        "gelu",
        "silu",
        "mish",
        "softplus",
        "softsign",
        "sigmoid",
        "hard_sigmoid",
        "tanh",
    )
]


class _MaskWriter(keras.layers.Layer):
    """Attaches a mask the public way: Keras hands a layer's mask on to its output."""

    def __init__(self) -> None:
        super().__init__(autocast=False, name="mask_writer")
        self.supports_masking = True
        self.built = True

    def call(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        return inputs


def with_masks(inputs: Any, masks: list[Tensor]) -> Any:
    tensors = zip(tree.flatten(inputs), masks, strict=True)
    return tree.pack_sequence_as(
        inputs, [x if m is None else _MaskWriter()(x, mask=m) for x, m in tensors]
    )


def _is_float(x: Tensor) -> bool:
    return x is not None and keras.backend.is_float_dtype(x.dtype)


def floats(tensors: Any) -> list[Tensor]:
    return list(filter(_is_float, tree.flatten(tensors)))


def size(tensors: Any) -> Any:
    """The number of floats in one example: an integer if known, else a tensor."""
    return sum(math.prod(ops.shape(x)[1:]) for x in floats(tensors))


def _real_part(x: Tensor, mask: Tensor) -> Tensor:
    """`x` in float32 at least, with 0 at its masked positions."""
    x = at_least_float32(x)
    if mask is None or len(mask.shape) > len(x.shape):
        return x
    mask = ops.expand_dims(mask, tuple(range(len(mask.shape), len(x.shape))))
    return ops.where(ops.cast(mask, "bool"), x, 0)


def has_closed_form(layer: keras.Layer) -> bool:
    return (
        type(layer) is keras.layers.Dense
        and layer.activation in _ELEMENT_WISE
        and layer.quantization_mode is None
    )


def of_dense(layer: keras.layers.Dense, inputs: Tensor, mask: Tensor) -> Tensor:
    """Each unit's squared slope times the squared norm of its weights."""
    kernel = at_least_float32(layer.kernel)
    summed = ops.matmul(ops.cast(inputs, kernel.dtype), kernel)
    if layer.use_bias:
        summed += at_least_float32(layer.bias)
    slopes = _real_part(
        compat.gradient(lambda z: ops.sum(layer.activation(z)), summed), mask
    )
    return ops.sum(ops.square(slopes) * ops.sum(ops.square(kernel), axis=0))


def axes(width: Any) -> Tensor:
    """The directions that give the whole Jacobian: one for each output."""
    index = ops.arange(width, dtype="int32")
    return ops.equal(index[None, :, None], index)


def along(
    layer: keras.Layer, inputs: Any, masks: list[Tensor], directions: Tensor
) -> Tensor:
    """The sum of `||d(e . h)/dx||**2` over examples and directions `e`.

    The batch is repeated once for each direction, so that one backward pass gives
    all the gradients and the graph does not grow with their number.

    Args:
        layer: Computes `h`. It is called in inference mode, during training.
        inputs: Its argument.
        masks: A mask or `None` for each tensor of `inputs`.
        directions: `(batch or 1, count, floats in one example's output)`.
    """
    count, width = ops.shape(directions)[1:]
    tensors = [_repeated(x, count) for x in tree.flatten(inputs)]
    masks = [_repeated(mask, count) for mask in masks]
    varied = [index for index, x in enumerate(tensors) if _is_float(x)]
    reader = probe.MaskReader()

    def projection(values: list[Tensor]) -> Tensor:
        given = dict(zip(varied, values, strict=True))
        flat = [given.get(index, x) for index, x in enumerate(tensors)]
        arguments = with_masks(tree.pack_sequence_as(inputs, flat), masks)
        outputs = floats(layer(arguments, training=False))
        parts = [_real_part(h, reader.read(h)) for h in outputs]
        rows = [ops.reshape(h, (ops.shape(h)[0], size(h))) for h in parts]
        h = ops.reshape(ops.concatenate(rows, axis=1), (-1, count, width))
        return ops.sum(h * ops.cast(directions, h.dtype))

    # The scope discards the losses and the updates of this second call.
    state = [
        (v, read(v) if v.trainable else ops.stop_gradient(read(v)))
        for v in layer.variables
    ]
    with keras.StatelessScope(state, initialize_variables=False):
        gradients = compat.gradient(projection, [tensors[index] for index in varied])
    # Keras would hand `training=False` on to all later layers.
    _MaskWriter()(ops.zeros(()), training=True)
    return sum(
        ops.sum(ops.square(_real_part(gradient, masks[index])))
        for index, gradient in zip(varied, gradients, strict=True)
    )


def _repeated(x: Tensor, count: Any) -> Tensor:
    if x is None:
        return None
    batch, *rest = ops.shape(x)
    copies = ops.broadcast_to(ops.expand_dims(x, 1), (batch, count, *rest))
    return ops.reshape(copies, (batch * count, *rest))
