"""A model's forward pass as a pure, compiled function of inputs and seeds."""

import contextlib
import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_hidden._core import compat, devices, tensorflow_glue
from keras_hidden._core.arrays import as_array, as_tensor
from keras_hidden._core.data.source import length
from keras_hidden._core.lazy import tf
from keras_hidden._core.model import overrides, probe, walk
from keras_hidden._core.typing import Layer, Shape, Tensor
from keras_hidden.uncertainty._switch import Switch

_KEPT_FUNCTIONS = 16


@dataclasses.dataclass
class _Compiled:
    """What is kept between calls. It must not hold the model, which is its key."""

    fingerprint: tuple[Any, ...]
    # Held so that no other variable can take over their ids.
    variables: list[keras.Variable]
    functions: dict[str, Callable] = dataclasses.field(default_factory=dict)
    # The ids of dropout layers that are on, and that the model never calls.
    unreached: set[int] = dataclasses.field(default_factory=set)


_COMPILED: weakref.WeakKeyDictionary[Layer, _Compiled] = weakref.WeakKeyDictionary()


class _Scope(keras.StatelessScope):
    """Also seeds Keras's global generator, which no model lists as its own."""

    def __init__(self, mapping: list[tuple[Any, Tensor]], spare_seed: Tensor) -> None:
        super().__init__(mapping)
        self._spare_seed = spare_seed

    def get_current_value(self, variable: keras.Variable) -> Tensor | None:
        value = super().get_current_value(variable)
        if value is None and compat.is_seed_state(variable):
            return ops.cast(self._spare_seed, variable.dtype)
        return value


class Runner:
    """Runs passes that leave no trace in the model.

    It compiles as `predict` would: with XLA if `model.jit_compile`, and not at all
    if `model.run_eagerly`. Short batches are padded, so they need no second compile.

    Args:
        model: A built model.
        shapes: One example's shape for each input, with `None` for sizes that vary.
        selection: The ids of the layers that may draw, or `None` for all dropout.
    """

    def __init__(
        self, model: Layer, shapes: list[Shape], selection: set[int] | None
    ) -> None:
        self.model = model
        self.switch = Switch(model, selection)
        self._shapes = shapes
        variables = model.variables
        self._seeds = list(filter(compat.is_seed_state, variables))
        self._states = _recurrent_states(model)
        # TensorFlow reads variables by itself. JAX would take them for constants.
        self._weights = [] if tensorflow_glue.is_backend() else model.weights
        self._carried: dict[int, list[Tensor]] = {}
        self._xla = bool(getattr(model, "jit_compile", False))
        fingerprint = (
            self.switch.fingerprint(),
            list(map(id, variables)),
            self._xla,
            id(getattr(model, "optimizer", None)),  # Another one after `compile`.
        )
        # Read once: another thread may put in one with other layers on.
        compiled = _COMPILED.get(model)
        if compiled is None or compiled.fingerprint != fingerprint:
            compiled = _COMPILED[model] = _Compiled(fingerprint, variables)
        self._compiled = compiled

    def unreached(self) -> list[Layer]:
        """Dropout layers that are on, but that the passes so far did not call."""
        return [x for x in self.switch.on if id(x) in self._compiled.unreached]

    def passes(
        self, batches: Iterable[Any], size: int, rng: np.random.Generator
    ) -> Iterator[Any]:
        """The outputs of a pass over each version of one batch, of at most `size`."""
        weights = [weight.value for weight in self._weights]
        start = [ops.convert_to_tensor(state.value) for state in self._states]
        function = latest = None
        for index, inputs in enumerate(batches):
            if inputs is not latest:
                tensors = tree.map_structure(
                    lambda x: as_tensor(_padded(x, size)), inputs
                )
                function, latest = None, inputs
            seeds = rng.integers(2**30, size=(len(self._seeds) + 1, 2), dtype="int32")
            # Each pass takes a stateful layer through the batches by itself.
            arguments = (tensors, seeds, weights, self._carried.get(index, start))
            function = function or self._function(arguments)
            outputs, states = function(*arguments)
            if states:
                self._carried[index] = states
            cut = functools.partial(_rows_of, size=size, rows=length(inputs))
            yield tree.map_structure(cut, outputs)

    def _function(self, arguments: tuple[Any, ...]) -> Callable:
        counter = None
        if tensorflow_glue.is_backend() and self.switch.drawing_each_step():
            counter = self._counter
        function = functools.partial(self._forward, counter)
        backend = keras.backend.backend()
        is_compiled = backend == "tensorflow" or (backend == "jax" and self._xla)
        if getattr(self.model, "run_eagerly", False) or not is_compiled:
            return function
        specs = self._specs(arguments)
        functions, key = self._compiled.functions, repr(specs)
        if counter is not None:
            # The graph counts its draws, so two threads cannot share it.
            key += f" in thread {threading.get_ident()}"
        compiled = functions.get(key)
        if compiled is None:
            if backend == "jax":
                import jax

                compiled = jax.jit(function).lower(*arguments).compile()
            else:
                traced = tf.function(function, jit_compile=self._xla, autograph=False)
                compiled = traced.get_concrete_function(*specs)
                compiled.counter = counter  # A graph holds variables weakly.
            functions[key] = compiled
            for old in list(functions)[:-_KEPT_FUNCTIONS]:
                functions.pop(old, None)
        return compiled

    @functools.cached_property
    def _counter(self) -> devices.Counter:
        return devices.Counter(devices.current_device())

    def _specs(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        if not tensorflow_glue.is_backend():
            return tree.map_structure(lambda x: f"{x.dtype}{x.shape}", arguments)
        specs = tree.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), arguments)
        # Once a size has changed, one trace serves all its values.
        inputs = tree.flatten(specs[0])
        self._shapes = list(map(_common_shape, self._shapes, inputs))
        loose = [
            tf.TensorSpec((spec.shape[0], *shape), spec.dtype)
            for spec, shape in zip(inputs, self._shapes, strict=True)
        ]
        return tree.pack_sequence_as(specs[0], loose), *specs[1:]

    def _forward(
        self,
        counter: devices.Counter | None,
        inputs: Any,
        seeds: Tensor,
        weights: list[Tensor],
        states: list[Tensor],
    ) -> tuple[Any, list[Tensor]]:
        mapping = [
            *zip(self._weights, weights, strict=True),
            *zip(self._states, states, strict=True),
            *((v, ops.cast(seeds[i], v.dtype)) for i, v in enumerate(self._seeds)),
        ]
        with contextlib.ExitStack() as stack:
            # A `tf.function` in the model would keep its trace, with dropout on or off.
            stack.enter_context(tensorflow_glue.eager_functions())
            stack.enter_context(probe.apart(self.model))
            unreached = stack.enter_context(self.switch.applied())
            scope = stack.enter_context(_Scope(mapping, seeds[-1]))
            if counter is not None:
                for generator in self.switch.drawing_each_step():
                    stack.enter_context(_counting(generator, counter))
            outputs = self.model(inputs, training=False)
        self._compiled.unreached = unreached
        return outputs, [scope.get_current_value(state) for state in self._states]


def _common_shape(shape: Shape, batch: Any) -> Shape:
    sizes = zip(shape, batch.shape[1:], strict=True)
    return tuple(old if old == new else None for old, new in sizes)


def _counting(
    generator: keras.random.SeedGenerator, counter: devices.Counter
) -> contextlib.AbstractContextManager[None]:
    """Has a generator advance inside a graph's loop, where a scope's value cannot."""
    start, zero, advance = generator.state.value, counter.next(), generator.next

    def following(ordered: bool = True) -> Tensor:
        if generator.state.value is not start:  # `Draws` has put in a seed of its own.
            return advance(ordered)
        return start + ops.cast(counter.next() - zero, start.dtype)

    return overrides.replaced(generator, "next", following)


def _recurrent_states(model: Layer) -> list[keras.Variable]:
    layers = [x for x in walk.all_layers(model) if isinstance(x, keras.layers.RNN)]
    return tree.flatten([x.states for x in layers if x.stateful and x.built])


def build(model: Layer, inputs: Any) -> None:
    """Builds what is unbuilt, and puts back the recurrent seeds and states it moves."""
    if all(layer.built for layer in walk.all_layers(model)):
        return
    moving = [*filter(compat.is_seed_state, model.variables), *_recurrent_states(model)]
    before = [variable.numpy() for variable in moving]
    try:
        probe.build(model, inputs)
    finally:
        for variable, value in zip(moving, before, strict=True):
            variable.assign(value)


def _padded(array: np.ndarray, size: int) -> np.ndarray:
    # Real rows are valid input to any model; zeros need not be.
    return array if len(array) == size else array[np.arange(size) % len(array)]


def _rows_of(output: Tensor, size: int, rows: int) -> np.ndarray:
    array = as_array(output)
    if array.shape[:1] != (size,):
        raise ValueError(
            "Each output of the model must have a row per example. Received: shape="
            f"{array.shape} for a batch of {size}. Wrap the model to leave it out."
        )
    return array[:rows]
