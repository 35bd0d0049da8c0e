"""The base of the wrappers that run a layer with kernels computed from its own."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import layers

from keras_hidden._core import compat, tensorflow_glue
from keras_hidden._core.config import Configured
from keras_hidden._core.model import copying, kernel_layout, substitution, walk
from keras_hidden._core.model.kernel_layout import Kernel
from keras_hidden._core.model.layer_kinds import WrapsKernels, nest, unwrap
from keras_hidden._core.model.substitution import Substitutes
from keras_hidden._core.typing import Shape, Tensor

# The attributes of a plain layer that give a kernel, and those that would use one.
_KERNEL_NAMES = ("kernel", "embeddings", "depthwise_kernel", "pointwise_kernel")
_BYPASSES = ("cell", "inner_loop")


class KernelWrapper(Configured, WrapsKernels):
    """Runs a layer with kernels computed from the stored ones, which stay as they are.

    Wrappers nest. Each calls the next, and the innermost has all of them transform
    the kernels, from the inside out, before it runs the plain layer.

    A wrapper stands in for the layer inside other layers, so the public attributes
    that it lacks are the plain layer's. A kernel comes transformed, as a tensor.

    Attributes:
        layer: The given layer.
    """

    # Whether `_run` adds noise. Such a wrapper acts last, wherever it is in a nest.
    _adds_noise = False

    def __init__(self, layer: keras.Layer, **kwargs: Any) -> None:
        _check_wrappable(type(self).__name__, layer)
        if kwargs.get("dtype") is None:
            kwargs["dtype"] = layer.dtype_policy
        kwargs.setdefault("trainable", layer.trainable)
        # The layer casts its own inputs. Ids would not survive a cast to float16.
        super().__init__(layer, **{**kwargs, "autocast": False})
        if self.dtype_policy != layer.dtype_policy:
            self._pass_on_dtype_policy()
        if not self.trainable:
            layer.trainable = False
        self.supports_masking = True

    def _is_forwarded(self, name: str) -> bool:
        return super()._is_forwarded(name) and name not in self._ARGUMENTS

    def __getattr__(self, name: str) -> Any:
        # `dir` lists none of these, so Keras neither tracks nor saves them twice.
        if not self._is_forwarded(name):
            return self._own_attribute(name)
        value = getattr(unwrap(self), name)
        if name in _BYPASSES:
            raise AttributeError(
                f"`{name}` would bypass the {type(self).__name__} {self.name!r}. Take "
                "it from the layer that `fold()` returns."
            )
        return self._kernel_in_use(name, value) if name in _KERNEL_NAMES else value

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_forwarded(name) and hasattr(unwrap(self), name):
            setattr(unwrap(self), name, value)
        else:
            super().__setattr__(name, value)

    def _kernel_in_use(self, name: str, stored: keras.Variable) -> Tensor:
        """What inference computes with in place of `stored`, with its gradient."""
        if not self.built:
            raise AttributeError(f"Build layer {self.name!r} to read its `{name}`.")
        wrappers = nest(self)
        last = _last_to_act(wrappers)
        if last._adds_noise and compat.running_layers():
            warnings.warn(
                f"A layer reads the `{name}` of the {type(last).__name__} "
                f"{self.name!r}. That use gets no noise; only calls of the wrapper do.",
                stacklevel=3,
            )
        substitutes = last._substitutes(self._kernels(wrappers))
        value = next(new for variable, new in substitutes if variable is stored)
        # Under mixed precision, this is the dtype of the running layer.
        return keras.ops.cast(value, stored.dtype)

    def enable_lora(self, *args: Any, **kwargs: Any) -> None:
        raise ValueError(
            f"{type(self).__name__} {self.name!r} needs a plain kernel. Call `fold()` "
            "first, and enable LoRA on the layer that it returns."
        )

    def _pass_on_dtype_policy(self) -> None:
        if self.layer.built and self.layer.variable_dtype != self.variable_dtype:
            raise ValueError(
                f"`dtype` must fit the {self.layer.variable_dtype} weights of the "
                f"layer. Received: dtype={self.dtype_policy.name!r}. Leave it out."
            )
        for part in walk.all_layers(self.layer):
            part.dtype_policy = self.dtype_policy

    def _add_state(self, index: int, layout: Kernel) -> None:
        """Creates the weights that this wrapper needs for one of `_layouts()`."""

    def _transform(
        self, index: int, layout: Kernel, kernel: Tensor, training: bool
    ) -> Tensor:
        """The value to compute with in place of one kernel."""
        return kernel

    def _folded(self, index: int, layout: Kernel, kernel: Tensor) -> Tensor:
        """As `_transform` at inference, with time to spare."""
        return self._transform(index, layout, kernel, False)

    def _substitutes(self, kernels: list[Tensor]) -> Substitutes:
        """What the plain layer computes with, given the transformed kernels."""
        variables = [layout.variable for layout in self._layouts()]
        return list(zip(variables, kernels, strict=True))

    def _check_foldable(self) -> None:
        """Raises if inference is more than the plain layer with `_substitutes`."""

    def _run(
        self, kernels: list[Tensor], inputs: Tensor, training: bool, **kwargs: Any
    ) -> Any:
        """Computes the output, given the transformed kernels."""
        return self._call_plain(self._substitutes(kernels), inputs, **kwargs)

    def _call_plain(self, substitutes: Substitutes, *args: Any, **kwargs: Any) -> Any:
        plain = unwrap(self)
        changed = [
            (variable, keras.ops.cast(value, plain.variable_dtype))
            for variable, value in substitutes
            if value is not substitution.read(variable)
        ]
        with substitution.substituted(plain, changed):
            return plain(*args, **kwargs)

    def _layouts(self) -> list[Kernel]:
        plain = unwrap(self)
        for part in walk.all_layers(plain):
            if not kernel_layout.has_plain_kernels(part):
                raise ValueError(
                    f"{type(self).__name__} needs a plain kernel, but layer "
                    f"{part.name!r} is quantized or under LoRA. Call `fold()` first, "
                    "and apply those to the layer that it returns."
                )
        return kernel_layout.kernels(plain)

    def _kernels(
        self,
        wrappers: Sequence["KernelWrapper"],
        training: bool = False,
        folding: bool = False,
    ) -> list[Tensor]:
        """The stored kernels after `wrappers`, which are listed from the inside out."""
        kernels = []
        for index, layout in enumerate(self._layouts()):
            kernel = substitution.read(layout.variable)
            for wrapper in wrappers:
                if folding:
                    kernel = wrapper._folded(index, layout, kernel)
                else:
                    kernel = wrapper._transform(index, layout, kernel, training)
            kernels.append(kernel)
        return kernels

    def _incoming(self, index: int) -> Tensor:
        """A kernel as it reaches this wrapper, for the initializers of its state."""
        return substitution.at_least_float32(self._kernels(nest(self.layer))[index])

    def build(self, input_shape: Shape | None = None) -> None:
        if self.built:
            return
        # Our state starts from the kernels' values, which must exist even if the
        # first call comes from inside a `tf.function`.
        with tensorflow_glue.outside_graphs():
            super().build(input_shape)
            layouts = self._layouts()
            if not layouts:
                raise ValueError(
                    f"{type(self).__name__} found no weight named 'kernel' or "
                    f"'recurrent_kernel' in the cell of {unwrap(self).name!r}. Give "
                    "the cell's matrices those names."
                )
            for index, layout in enumerate(layouts):
                self._add_state(index, layout)

    def call(
        self,
        inputs: Tensor,
        initial_state: Any = None,
        mask: Tensor = None,
        training: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        # In a `stateless_call` Keras 3.15 tells the outermost wrapper alone its mode.
        outer, training = kwargs.pop("_outer", ((), training))
        wrappers = (self, *outer)
        if initial_state is not None:
            kwargs["initial_state"] = initial_state
        if mask is not None and "mask" in self.layer.call_signature_parameters:
            kwargs["mask"] = mask
        # The layer inherits `training`. Passed on, it would leak to later layers.
        if isinstance(self.layer, KernelWrapper):
            return self.layer(inputs, _outer=(wrappers, training), **kwargs)
        if _is_convolution(self.layer) and _is_empty(inputs):
            return _empty_convolution(self.layer, tuple(inputs.shape))
        kernels = self._kernels(wrappers, bool(training))
        return _last_to_act(wrappers)._run(kernels, inputs, bool(training), **kwargs)

    def fold(self) -> keras.Layer:
        """Returns a new, plain layer that computes what this one does at inference.

        It has this wrapper's name, and weights of its own. Wrappers nested inside
        are folded too. This wrapper is unchanged.
        """
        if not self.built:
            raise ValueError(
                f"Layer {self.name!r} has no weights to fold. Call or build it first."
            )
        plain, wrappers = unwrap(self), nest(self)
        last = _last_to_act(wrappers)
        last._check_foldable()
        substitutes = last._substitutes(self._kernels(wrappers, folding=True))
        values = {id(variable): value for variable, value in substitutes}
        folded = copying.fresh(plain, name=self.name)
        folded.build_from_config(plain.get_build_config())
        for new, old in zip(folded.weights, plain.weights, strict=True):
            new.assign(values.get(id(old), substitution.read(old)))
        return folded

    def compute_mask(self, inputs: Tensor, previous_mask: Any = None) -> Any:
        if not self.layer.supports_masking:
            return None
        return self.layer.compute_mask(inputs, previous_mask)

    def compute_output_shape(self, input_shape: Shape, **kwargs: Any) -> Any:
        return self.layer.compute_output_shape(input_shape, **kwargs)

    def compute_output_spec(
        self,
        inputs: Any,
        initial_state: Any = None,
        mask: Any = None,
        training: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        return self.layer.compute_output_spec(inputs, **kwargs)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        del config["dtype"]  # It is the layer's.
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        # `Bidirectional` makes its second layer by writing this into the config.
        if "go_backwards" in config:
            layer = config["layer"]
            inner = {**layer["config"], "go_backwards": config.pop("go_backwards")}
            config["layer"] = {**layer, "config": inner}
        return super().from_config(config, custom_objects)


def _is_convolution(layer: keras.Layer) -> bool:
    return isinstance(layer, kernel_layout.LINEAR) and hasattr(layer, "kernel_size")


def _empty_convolution(layer: keras.Layer, shape: Shape) -> Tensor:
    """oneDNN's convolution would hand back its input, with the wrong channels."""
    if 0 in shape[1:]:
        raise ValueError(
            f"The examples for the convolution {layer.name!r} are empty. Received: "
            f"shape={shape}. Leave them out, or pad them."
        )
    return keras.ops.zeros(layer.compute_output_shape(shape), layer.compute_dtype)


def _is_empty(inputs: Tensor) -> bool:
    shape = tuple(inputs.shape)
    return all(isinstance(size, int) for size in shape) and 0 in shape


def _last_to_act(wrappers: Sequence[KernelWrapper]) -> KernelWrapper:
    return next((wrapper for wrapper in wrappers if wrapper._adds_noise), wrappers[0])


def _check_wrappable(wrapper: str, layer: Any) -> None:
    kind = type(layer).__name__
    if not isinstance(layer, (KernelWrapper, *kernel_layout.WITH_KERNELS)):
        if isinstance(layer, layers.TimeDistributed | layers.Bidirectional):
            fix = f"Put the wrapper inside: {kind}({wrapper}(layer))."
        elif isinstance(layer, keras.Layer) and hasattr(layer, "state_size"):
            fix = f"Wrap the whole layer: {wrapper}(RNN(cell))."
        elif isinstance(layer, keras.Model):
            fix = "Wrap its layers one by one."
        else:
            fix = "Pass an instance of one of those."
        shown = f"{kind} {layer.name!r}" if isinstance(layer, keras.Layer) else layer
        raise TypeError(
            f"{wrapper}'s `layer` must be a Dense, EinsumDense, Embedding, convolution "
            f"or recurrent layer. Received: layer={shown}. {fix}"
        )
    # TensorFlow would rerun the layer for its gradient after the substitution ends.
    if compat.is_rematerialized(layer) and tensorflow_glue.is_backend():
        raise ValueError(
            f"{wrapper} cannot wrap {kind} {layer.name!r}, which was made in a "
            "`keras.RematScope`. Make it outside the scope."
        )
