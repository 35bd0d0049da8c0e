"""All that this package needs of Keras and TensorFlow beyond their public APIs.

tests/core/test_compat.py has a test for each assumption, and tests/test_layout.py bans
private names everywhere else. None is read with a default, so a rename raises.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Layer, Tensor

# Keras: layers and their graph.


def all_layers(root: Layer) -> list[Layer]:
    """`root` and every layer in it, at any depth, each once."""
    return list(root._flatten_layers())


def direct_layers(layer: Layer) -> list[Layer]:
    """The layers that it tracks itself."""
    return list(layer._flatten_layers(include_self=False, recursive=False))


def own_attributes(layer: Layer) -> dict[str, Any]:
    """Its attributes, without those that Keras and TensorFlow use for bookkeeping."""
    books = {
        *("_layers", "_operations", "_operations_by_depth", "built", "compiled"),
        *("_modules", "_torch_params", "_eval_epoch_iterator", "_compile_config"),
        "_compiled_trainable_state",
    }
    if isinstance(layer, keras.Model):
        books |= {"optimizer", "history"}
    return {
        name: value
        for name, value in vars(layer).items()
        if name not in books and not name.startswith(("_self_", "_jax_state"))
    }


def own_weights(layer: Layer) -> list[keras.Variable]:
    """Its weights without those of its sublayers."""
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def has_own_build(layer: Layer) -> bool:
    return not vars(type(layer).build).get("_is_default", False)


def track(layer: Layer, part: Layer) -> None:
    """Counts another layer as one of its own, after those that it has."""
    layer._tracker.track(part)


def copy_records(original: Layer, layer: Layer) -> None:
    """Has a layer with all its state pass as made, built and called like another."""
    vars(layer)["_auto_config"] = original._auto_config
    layer._build_shapes_dict = original._build_shapes_dict
    layer.built, layer._called = original.built, original._called


@contextlib.contextmanager
def unlocked(layer: Layer) -> Iterator[None]:
    """Lets a built layer take on more state."""
    was_locked, layer._tracker.locked = layer._tracker.locked, False
    try:
        yield
    finally:
        layer._tracker.locked = was_locked


def run_graph(model: keras.Model, inputs: Any, call: Callable[..., Any]) -> Any:
    """Has `call(operation, *args, **kwargs)` take each step of a Functional model."""
    return model._run_through_graph(inputs, call_fn=call)


def arguments_for(new: Layer, old: Layer, kwargs: dict[str, Any]) -> dict[str, Any]:
    """A recorded call's keywords, for another layer. Keras 3.15 records the mask."""
    is_refused = old._call_has_mask_arg and not new._call_has_mask_arg
    return {k: v for k, v in kwargs.items() if not (k == "mask" and is_refused)}


def become(layer: Layer, other: Layer) -> None:
    """Turns a layer into another in place, so that whatever held it holds the other.

    A layer may be held by attributes, lists, closures, graphs and Keras's trackers.
    Its place in graphs stays. The two objects share all their state afterwards.
    """
    for node in layer._inbound_nodes:
        kwargs = arguments_for(other, layer, node.arguments.kwargs)
        node.arguments = type(node.arguments)(*node.arguments.args, **kwargs)
    for name in ("_inbound_nodes", "_outbound_nodes"):
        vars(other)[name] = [*vars(layer)[name], *vars(other)[name]]
    # Past Keras's `__setattr__`, which would put a tracked copy in the dict's place.
    object.__setattr__(layer, "__class__", type(other))
    object.__setattr__(layer, "__dict__", vars(other))


def is_inside_layer(layer: Layer) -> bool:
    """Whether another layer or a model is running, at the start of `layer`'s call."""
    entry = layer._get_call_context().entry_layer
    layer._maybe_reset_call_context()
    return entry is not layer


def running_layers() -> list[Layer]:
    """The layers whose calls this thread is in, from the inside out."""
    from keras.src.backend.common import global_state  # noqa: TID251

    scopes = global_state.get_global_attribute("name_scope_stack") or []
    return [x.caller for x in reversed(scopes) if isinstance(x.caller, keras.Layer)]


def producer(tensor: keras.KerasTensor) -> tuple[Any, int]:
    """The operation that gave a symbolic tensor, and which of its outputs it is."""
    return tensor._keras_history.operation, tensor._keras_history.tensor_index


def symbolic_calls(layer: Layer) -> list[dict[str, Any]]:
    """The keyword arguments of each of a layer's calls in Functional models."""
    return [node.arguments.kwargs for node in layer._inbound_nodes]


def own_parameters(layer: Layer) -> list[keras.Variable]:
    """The weights that it made trainable, even if it is frozen; no sublayer's."""
    return list(layer._trainable_variables)


def has_own_losses(layer: Layer) -> bool:
    """Whether the layer itself has called `add_loss` in this pass."""
    return bool(layer._get_own_losses())


def call_state(layer: Layer) -> dict[str, Any]:
    """The attributes that Keras writes in any call, with their values before one."""
    state: dict[str, Any] = {"_losses": [], "_loss_ids": set()}
    if hasattr(layer, "reset_recurrent_dropout_mask"):
        state |= {"_dropout_mask": None, "_recurrent_dropout_mask": None}
    return state


def compiled_loss(model: Any) -> dict[str, Any]:
    """The attributes from which Keras's `compute_loss` takes what `compile` got."""
    return {"loss": model.loss, "_compile_loss": model._compile_loss}


def compile_arguments(model: Any) -> dict[str, Any]:
    """The objects that `compile` got. `get_compile_config` gives only their configs."""
    return model._compile_config.config


def metric_direction(metric: keras.Metric) -> str | None:
    """`"up"` or `"down"`, if the metric says which way is better."""
    return getattr(metric, "_direction", None)


def is_rematerialized(layer: Layer) -> bool:
    return layer._remat_mode is not None


def lambda_output_shape(layer: keras.layers.Lambda) -> Any:
    return layer._output_shape


# Keras: variables and optimizers.


def stored_value(variable: keras.Variable) -> Tensor | None:
    """Its value outside any scope, and not cast to a running layer's dtype."""
    return variable._value


def is_seed_state(variable: keras.Variable) -> bool:
    return variable.name == "seed_generator_state"


def learning_rate_source(optimizer: keras.Optimizer) -> Any:
    """The schedule itself, if it has one. The public property gives its value."""
    return optimizer._learning_rate


def optimizer_config(optimizer: keras.Optimizer) -> dict[str, Any]:
    """Without its name and its learning rate, whose schedule may have no config."""
    plain = object.__new__(type(optimizer))
    vars(plain).update(vars(optimizer), _learning_rate=None)
    config = plain.get_config()
    return {k: v for k, v in config.items() if k not in ("name", "learning_rate")}


def unknown_to_optimizer(model: keras.Model) -> list[keras.Variable]:
    """The trainable weights that were frozen when the model's optimizer was built."""
    optimizer = getattr(model, "optimizer", None)
    if optimizer is None or not optimizer.built:
        return []
    known = set(map(id, optimizer._trainable_variables))
    return [weight for weight in model.trainable_weights if id(weight) not in known]


def weight_decay_exclusions(optimizer: keras.Optimizer) -> tuple[str | None, bool]:
    """The pattern of names that it spares, and whether it also spares a `var_list`."""
    blank = keras.optimizers.SGD()
    blank.exclude_from_weight_decay()
    # An optimizer has these attributes only after that call.
    settings = vars(blank) | vars(optimizer)
    pattern = settings["_exclude_from_weight_decay_pattern"]
    return pattern and pattern.pattern, bool(settings["_exclude_from_weight_decay"])


def optimizer_values(jax_state: Any) -> list[Tensor]:
    """The values of `optimizer.variables` in the state of JAX's `train_step`."""
    return jax_state[2]


def gradient(function: Callable[[Any], Tensor], values: Any) -> Any:
    """A scalar function's gradient by a tensor or a list. Keras 3.15 lacks `grad`."""
    if hasattr(keras.ops, "grad"):
        return keras.ops.grad(function)(values)
    if keras.backend.backend() == "jax":
        import jax

        return jax.grad(function)(values)
    if keras.backend.backend() == "torch":
        raise NotImplementedError(
            "On the torch backend this takes gradients with Keras 3.16 or later. "
            "Upgrade Keras, or use the TensorFlow or the JAX backend."
        )
    values = keras.tree.map_structure(tf.convert_to_tensor, values)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(values)
        result = function(values)
    return tape.gradient(result, values, unconnected_gradients="zero")


# TensorFlow.


def backend_has_threads() -> bool:
    """Whether TensorFlow or JAX, as Keras's backend, has started its thread pools."""
    if keras.backend.backend() == "jax":
        import jax

        return jax._src.xla_bridge.backends_are_initialized()
    if keras.backend.backend() != "tensorflow":
        return False
    context = tf.executing_eagerly.__globals__["context_safe"]()
    return context is not None and context._initialized


def in_xla() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None


def in_control_flow() -> bool:
    """Whether the body of a loop or a branch is being traced."""
    graph = tf.compat.v1.get_default_graph()
    return bool(graph.building_function and graph.is_control_flow_graph)


def enclosing_functions() -> list[bool]:
    """For each function that is being traced, from the inside: is it tf.data's?"""
    graph, found = tf.compat.v1.get_default_graph(), []
    while graph.building_function:
        if not graph.is_control_flow_graph:
            found.append(graph.name.startswith("Dataset_"))
        graph = graph.outer_graph
    return found


def sources_read_once(dataset: Any) -> list[Any]:
    """The datasets that this one was made from, unless it repeats them."""
    return [] if "Repeat" in type(dataset).__name__ else dataset._inputs()


def function_attributes() -> tuple[type, str]:
    """The class of `tf.function`s, and where they keep their graphs' attributes."""
    return type(tf.function(print)), "_attributes"


def for_one_device(attributes: dict[str, Any]) -> dict[str, Any]:
    """Changes a dataset function's attributes, so it is not placed or optimized.

    tf.data takes this attribute to rule out several devices. On a CPU it means no more.
    """
    is_of_dataset = "_tf_data_function" in attributes
    return {"experimental_ints_on_device": True} if is_of_dataset else attributes


def eager_switch() -> tuple[type, str]:
    """The class of `tf.function`s, and its property that has one run as Python."""
    return type(tf.function(print)), "_run_functions_eagerly"


def is_recording(op_library: Any) -> bool:
    """Whether a gradient tape is active: the test that each of its ops makes."""
    return op_library._execute.must_record_gradient()
