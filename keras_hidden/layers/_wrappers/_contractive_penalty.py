"""The contractive penalty, around any layer."""

import math
import warnings
from typing import Any, Self

import keras
from keras import ops, tree

from keras_hidden._core import checks, compat, seeds
from keras_hidden._core.config import Configured
from keras_hidden._core.model import probe, walk
from keras_hidden._core.model.substitution import at_least_float32, read
from keras_hidden._core.typing import Shape, Tensor

# The entries of one example's Jacobian and of its directions: 16 MB in float32.
_LARGE_JACOBIAN = 2**22
# The activations that act on each unit alone.
_RECTIFIERS = ("relu", "relu6", "leaky_relu")
_SMOOTH_RECTIFIERS = ("elu", "selu", "celu", "gelu", "silu", "mish", "softplus")
_SIGMOIDS = ("softsign", "sigmoid", "hard_sigmoid", "tanh")
_ELEMENT_WISE = ("linear", *_RECTIFIERS, *_SMOOTH_RECTIFIERS, *_SIGMOIDS)


@keras.saving.register_keras_serializable(package="keras_hidden")
class ContractivePenalty(Configured, keras.layers.Wrapper):
    """Penalizes how much a layer's output moves with its input.

    The output is the layer's own. In training, the loss gains `strength` times the
    batch mean of `sum((dh/dx)**2)`, the squared Frobenius norm of each example's
    Jacobian. Masked inputs and outputs, and integer ones, take no part.

    The Jacobian is that of the layer at inference: dropout is off, and batch
    normalization uses its moving statistics, so that examples are independent.

    Args:
        layer: A layer or a model with one argument, which may be a list or a dict.
        strength: The factor on the penalty, at least 0.
        samples: `None` gives the exact penalty. That has a closed form for one
            `Dense` layer, and otherwise costs a pass through `layer` for each of its
            outputs. A number gives an unbiased estimate for that many passes: the
            mean of `sum((d(e . h)/dx)**2)` over random signs `e`.
        seed: Makes the signs repeatable.

    Example:
        >>> dense = keras.layers.Dense(2, "sigmoid", kernel_initializer="ones")
        >>> layer = kh.layers.ContractivePenalty(dense, 1.0)
        >>> _ = layer(np.zeros((1, 4)), training=True)
        >>> float(layer.losses[0])  # A sixteenth of the kernel's squared norm.
        0.5

    Reference:
        Rifai, Vincent, Muller, Glorot and Bengio, 2011, Contractive auto-encoders:
        explicit invariance during feature extraction, ICML
    """

    _ARGUMENTS = ("strength", "samples", "seed")

    def __init__(
        self,
        layer: keras.Layer,
        strength: float = 0.1,
        *,
        samples: int | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        _check_layer(layer)
        super().__init__(layer, autocast=False, **kwargs)
        if not self.trainable:
            layer.trainable = False
        self.strength = checks.number("strength", strength, 0)
        self.seed = checks.seed(seed)
        self.samples = None
        if samples is not None:
            fix = "Leave it out for the exact penalty."
            self.samples = checks.integer("samples", samples, 1, 10**4, fix=fix)
            self._generator = seeds.for_layer("contractive penalty", self.seed)

    def build(self, input_shape: Shape) -> None:
        if self.layer.built:
            return
        if type(self.layer).build in (keras.Layer.build, keras.Model.build):
            self.layer(tree.map_shape_structure(keras.KerasTensor, input_shape))
        else:
            self.layer.build(input_shape)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        masks = tree.flatten(mask)
        if all(entry is None for entry in masks):
            masks = [None] * len(tree.flatten(inputs))
        outputs = self.layer(_with_masks(inputs, masks), training=training)
        if training:
            total = self._squared_norms(inputs, masks, outputs)
            count = ops.shape(tree.flatten(inputs)[0])[0]
            mean = ops.divide_no_nan(total, ops.cast(count, total.dtype))
            self.add_loss(ops.cast(self.strength, mean.dtype) * mean)
        return outputs

    def _squared_norms(self, inputs: Any, masks: list[Tensor], outputs: Any) -> Tensor:
        for name, tensors in (("inputs", inputs), ("outputs", outputs)):
            if not _floats(tensors):
                dtypes = [ops.dtype(x) for x in tree.flatten(tensors)]
                raise ValueError(
                    f"ContractivePenalty needs float {name} to differentiate. "
                    f"Received: dtypes={dtypes}. Wrap only layers that work on floats."
                )
        if self.samples is None and _has_closed_form(self.layer):
            return _dense_squared_norms(self.layer, inputs, masks[0])
        width = _example_size(outputs)
        if self.samples is None:
            self._warn_if_large(_example_size(inputs), width)
            # One direction for each output gives the whole Jacobian.
            index = ops.arange(width, dtype="int32")
            directions = ops.equal(index[None, :, None], index)
            return _squared_norms_along(self.layer, inputs, masks, directions)
        shape = (ops.shape(tree.flatten(inputs)[0])[0], self.samples, width)
        signs = seeds.Draws.next(self._generator).below(shape, 2) * 2 - 1
        return _squared_norms_along(self.layer, inputs, masks, signs) / self.samples

    def _warn_if_large(self, inputs: Any, outputs: Any) -> None:
        known = isinstance(inputs, int) and isinstance(outputs, int)
        if known and outputs * (inputs + outputs) > _LARGE_JACOBIAN:
            warnings.warn(
                f"The exact penalty of {self.layer.name!r} holds {outputs:,} copies of "
                "the batch in memory, one for each output. Pass `samples=1` for an "
                "unbiased estimate from one copy.",
                stacklevel=2,
            )

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        """The outputs keep the masks that `layer` gave them."""

    def compute_output_spec(self, inputs: Any, **kwargs: Any) -> Any:
        return self.layer.compute_output_spec(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.layer.compute_output_shape(input_shape)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        # Keras's `Wrapper` takes the layer out of the dict that it is given.
        return super().from_config(dict(config), custom_objects)


def _check_layer(layer: Any) -> None:
    if not isinstance(layer, keras.Layer):
        raise checks.invalid("layer", "a Keras layer or model", layer)
    if any(getattr(inner, "stateful", False) for inner in walk.all_layers(layer)):
        fix = "Its examples must be independent of earlier batches."
        raise checks.invalid("layer", "free of stateful layers", layer, fix)
    # Ids often arrive as floats, and would have a Jacobian of 0.
    first = layer
    while isinstance(first, keras.Model):
        stages = [x for x in first.layers if not isinstance(x, keras.layers.InputLayer)]
        has_one_input = len(first.layers) == len(stages) + 1
        is_chain = has_one_input or isinstance(first, keras.Sequential)
        first = stages[0] if stages and is_chain else None
    if isinstance(first, keras.layers.Embedding):
        fix = "Wrap the layers that follow the embedding."
        raise checks.invalid("layer", "differentiable in its input", layer, fix)


class _MaskWriter(keras.layers.Layer):
    """Attaches a mask the public way: Keras hands a layer's mask on to its output."""

    def __init__(self) -> None:
        super().__init__(autocast=False, name="mask_writer")
        self.supports_masking = True
        self.built = True

    def call(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        return inputs


def _with_masks(inputs: Any, masks: list[Tensor]) -> Any:
    pairs = zip(tree.flatten(inputs), masks, strict=True)
    tensors = [x if mask is None else _MaskWriter()(x, mask=mask) for x, mask in pairs]
    return tree.pack_sequence_as(inputs, tensors)


def _is_float(x: Tensor) -> bool:
    return x is not None and keras.backend.is_float_dtype(x.dtype)


def _floats(tensors: Any) -> list[Tensor]:
    return list(filter(_is_float, tree.flatten(tensors)))


def _example_size(tensors: Any) -> Any:
    """The number of floats in one example: an integer if known, else a tensor."""
    return sum(math.prod(ops.shape(x)[1:]) for x in _floats(tensors))


def _zero_padding(x: Tensor, mask: Tensor) -> Tensor:
    """`x` in float32 at least, with 0 at its masked positions."""
    x = at_least_float32(x)
    if mask is None or len(mask.shape) > len(x.shape):
        return x
    mask = ops.expand_dims(mask, tuple(range(len(mask.shape), len(x.shape))))
    return ops.where(ops.cast(mask, "bool"), x, 0)


def _has_closed_form(layer: keras.Layer) -> bool:
    return (
        type(layer) is keras.layers.Dense
        and layer.activation in map(keras.activations.get, _ELEMENT_WISE)
        and layer.quantization_mode is None
    )


def _dense_squared_norms(
    layer: keras.layers.Dense, inputs: Tensor, mask: Tensor
) -> Tensor:
    """Each unit's squared slope times the squared norm of its weights."""
    kernel = at_least_float32(layer.kernel)
    summed = ops.matmul(ops.cast(inputs, kernel.dtype), kernel)
    if layer.use_bias:
        summed += at_least_float32(layer.bias)
    slopes = compat.gradient(lambda z: ops.sum(layer.activation(z)), summed)
    slopes = _zero_padding(slopes, mask)
    return ops.sum(ops.square(slopes) * ops.sum(ops.square(kernel), axis=0))


def _squared_norms_along(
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
        arguments = _with_masks(tree.pack_sequence_as(inputs, flat), masks)
        outputs = _floats(layer(arguments, training=False))
        parts = [_zero_padding(h, reader.read(h)) for h in outputs]
        rows = [ops.reshape(h, (ops.shape(h)[0], _example_size(h))) for h in parts]
        h = ops.reshape(ops.concatenate(rows, axis=1), (-1, count, width))
        return ops.sum(h * ops.cast(directions, h.dtype))

    # The scope discards the losses and the updates of this second call.
    state = [
        (v, read(v) if v.trainable else ops.stop_gradient(read(v)))
        for v in layer.variables
    ]
    with keras.StatelessScope(state, initialize_variables=False):
        gradients = compat.gradient(projection, [tensors[index] for index in varied])
    _resume_training_mode()
    return sum(
        ops.sum(ops.square(_zero_padding(gradient, masks[index])))
        for index, gradient in zip(varied, gradients, strict=True)
    )


def _resume_training_mode() -> None:
    """Keras hands the last `training` that any layer got on to all later layers."""
    keras.layers.Identity(name="training_mode")(ops.zeros(()), training=True)


def _repeated(x: Tensor, count: Any) -> Tensor:
    if x is None:
        return None
    batch, *rest = ops.shape(x)
    copies = ops.broadcast_to(ops.expand_dims(x, 1), (batch, count, *rest))
    return ops.reshape(copies, (batch * count, *rest))
