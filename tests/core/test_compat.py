"""Each assumption about the private parts of Keras and TensorFlow, by name."""

import inspect
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

from keras_hidden._core import compat, devices
from keras_hidden.augment._native import _library
from tests.support import python


def test_every_function_of_compat_has_a_test_here():
    tests = [name for name in dir(sys.modules[__name__]) if name.startswith("test_")]
    for name, _ in inspect.getmembers(compat, inspect.isfunction):
        assert any(test.startswith(f"test_{name}_") for test in tests), name


def test_all_layers_lists_the_root_first_and_a_shared_layer_once():
    shared = layers.Dense(1)
    inner = keras.Sequential([layers.TimeDistributed(shared)])
    outer = keras.Sequential([inner, shared])
    found = compat.all_layers(outer)
    assert found[0] is outer
    assert len(found) == 4 and shared in found


def test_running_layers_lists_the_calls_from_the_inside_out():
    seen = []

    def note(x):
        seen.append(compat.running_layers())
        return x

    inner = layers.Activation(note)
    outer = layers.Dense(1, inner)
    outer(ops.ones((1, 1)))
    assert seen[-1] == [inner, outer]
    assert compat.running_layers() == []


def test_in_control_flow_tells_a_loop_from_the_function_around_it():
    seen = [compat.in_control_flow()]

    def note(x):
        seen.append(compat.in_control_flow())
        return x

    tf.function(lambda x: tf.map_fn(note, note(x)), autograph=False)(tf.ones(2))
    assert seen == [False, False, True]


class Holder(keras.Layer):
    def __init__(self, size=2, **kwargs):
        super().__init__(**kwargs)
        self.count = self.add_weight((), trainable=False)
        self.scale = self.add_weight((size,))
        self.inner = [keras.Sequential([layers.Dense(size)])]


def test_direct_layers_leave_out_those_further_in():
    holder = Holder()
    assert compat.direct_layers(holder) == holder.inner


def test_own_attributes_hold_a_layer_only_where_its_class_has_put_it():
    inputs = keras.Input((1,))
    model = keras.Model(inputs, layers.Dense(1)(inputs))
    for owner, expected in [(Holder(), ["inner"]), (model, [])]:
        attributes = compat.own_attributes(owner)
        holding = [
            name
            for name, value in attributes.items()
            if isinstance(value, list | tuple | dict)
            and any(isinstance(x, keras.Layer) for x in keras.tree.flatten(value))
        ]
        assert holding == expected and "built" not in attributes


def test_own_weights_are_the_trainable_ones_and_then_the_rest():
    holder = Holder()
    holder.inner[0].build((None, 1))
    assert list(map(id, compat.own_weights(holder))) == [
        id(holder.scale),
        id(holder.count),
    ]


def test_has_own_build_is_false_for_the_one_of_the_base_classes():
    found = [Holder(), keras.Model(), layers.Dense(1), keras.Sequential()]
    assert list(map(compat.has_own_build, found)) == [False, False, True, True]


def test_track_sets_the_order_of_sublayers_before_any_attribute_does():
    holder, first, second = keras.Layer(), layers.Dense(1), layers.Dense(1)
    compat.track(holder, first)
    holder.both = [second, first]
    assert compat.direct_layers(holder) == [first, second]


def test_copy_records_gives_the_arguments_and_the_build_config():
    holder, other = Holder(7), keras.Layer()
    holder.inner[0].build((None, 3))
    holder.build((None, 3))
    compat.copy_records(holder, other)
    assert other.get_config()["size"] == 7
    assert other.built and other.get_build_config() == {"input_shape": (None, 3)}


def test_unlocked_lets_a_built_layer_track_a_metric_for_a_while():
    dense = layers.Dense(1)
    dense.build((None, 1))
    with compat.unlocked(dense):
        dense.mean = keras.metrics.Mean()
    assert dense.metrics == [dense.mean]
    with pytest.raises(ValueError, match="already built"):
        dense.other = keras.metrics.Mean()


def test_run_graph_hands_over_each_operation_with_its_arguments():
    inputs = keras.Input((1,))
    model = keras.Model(inputs, layers.Identity()(ops.negative(inputs)))
    result = compat.run_graph(model, np.ones((1, 1)), lambda step, x: step(x) * 2)
    assert float(result[0, 0]) == -4


def test_arguments_for_another_layer_lose_a_mask_that_it_does_not_take():
    norm, kwargs = layers.BatchNormalization(), {"mask": None, "training": True}
    assert compat.arguments_for(layers.Dense(1), norm, kwargs) == {"training": True}
    assert compat.arguments_for(norm, norm, kwargs) == kwargs


def test_become_changes_what_a_graph_computes_and_tracks():
    inputs, norm = keras.Input((1,)), layers.BatchNormalization()
    model = keras.Model(inputs, norm(inputs))
    compat.become(norm, layers.Dense(1, kernel_initializer="ones", name="dense"))
    assert float(model(np.full((1, 1), 3.0))[0, 0]) == 3
    assert [weight.name for weight in model.weights] == ["kernel", "bias"]
    assert model.get_config()["layers"][1]["class_name"] == "Dense"


def test_is_inside_layer_tells_the_outermost_call_and_leaves_no_context():
    seen = []

    class Asking(layers.Identity):
        def __call__(self, x):
            seen.append(compat.is_inside_layer(self))
            return x

    class Outer(layers.Layer):
        def build(self, shape):
            pass

        def call(self, x):
            return asking(x)

    asking, x = Asking(), ops.ones((1, 1))
    asking(x), Outer()(x), Asking()(x)
    assert seen == [False, True, False]


def test_producer_gives_the_operation_and_the_index_of_its_output():
    lstm = layers.LSTM(2, return_state=True)
    assert compat.producer(lstm(keras.Input((3, 1)))[2]) == (lstm, 2)


def test_symbolic_calls_keep_their_keyword_arguments():
    dropout, x = layers.Dropout(0.5), keras.Input((1,))
    dropout(x, training=True), dropout(x, training=False)
    assert [call["training"] for call in compat.symbolic_calls(dropout)] == [
        True,
        False,
    ]


def test_own_parameters_are_those_of_a_frozen_layer_too_but_no_statistics():
    norm = layers.BatchNormalization()
    model = keras.Sequential([keras.Input((1,)), norm])
    model.trainable = False
    assert [weight.name for weight in compat.own_parameters(norm)] == ["gamma", "beta"]
    assert compat.own_parameters(model) == []


def test_has_own_losses_counts_add_loss_and_no_regularizer():
    dense = layers.Dense(1, kernel_regularizer="l2")
    dense.build((None, 1))
    assert not compat.has_own_losses(dense)
    dense.add_loss(ops.ones(()))
    assert compat.has_own_losses(dense)


def test_call_state_has_all_that_a_call_writes():
    written, cell = set(), layers.LSTMCell(2, dropout=0.5, recurrent_dropout=0.5)
    layer, x = layers.RNN(cell, activity_regularizer="l2"), np.ones((1, 2, 3))
    layer(x, training=True)

    def record(self, name, value):
        written.add(name)
        object.__setattr__(self, name, value)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layers.LSTMCell, "__setattr__", record)
        layer(x, training=True)
    # These are true after any call, so threads can share them.
    written -= {"_called", "built"}
    assert written == set(compat.call_state(cell)) - set(compat.call_state(layer))
    assert layer.losses
    vars(layer).update(compat.call_state(layer))
    assert not layer.losses


def test_is_rematerialized_holds_for_a_layer_made_in_the_scope():
    with keras.RematScope("full"):
        inside = layers.Dense(1)
    assert compat.is_rematerialized(inside)
    assert not compat.is_rematerialized(layers.Dense(1))


def test_lambda_output_shape_is_the_argument():
    assert compat.lambda_output_shape(layers.Lambda(abs, output_shape=(7,))) == (7,)


def test_stored_value_ignores_scopes():
    variable = keras.Variable(1.0)
    with keras.StatelessScope([(variable, 2.0)]):
        assert float(compat.stored_value(variable)) == 1


def test_is_seed_state_finds_the_state_of_a_generator_alone():
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1), layers.Dropout(0.5)])
    (found,) = filter(compat.is_seed_state, model.variables)
    assert found is model.layers[1].seed_generator.state


def test_learning_rate_source_is_the_schedule():
    schedule = keras.optimizers.schedules.CosineDecay(0.1, 10)
    assert compat.learning_rate_source(keras.optimizers.SGD(schedule)) is schedule


def test_weight_decay_exclusions_tell_names_from_variables():
    weights = keras.Sequential([keras.Input((1,)), layers.Dense(1)]).weights

    def exclusions(**spared):
        optimizer = keras.optimizers.AdamW()
        if spared:
            optimizer.exclude_from_weight_decay(**spared)
        return compat.weight_decay_exclusions(optimizer)

    assert exclusions() == (None, False)
    assert exclusions(var_names=["bias"]) == ("bias", False)
    assert exclusions(var_list=weights[:1]) == (None, True)


@pytest.mark.slow
def test_optimizer_values_stand_third_in_the_state_of_a_jax_step():
    script = """
import keras, numpy as np
from keras_hidden._core import compat

class Model(keras.Sequential):
    def train_step(self, state, data):
        print([value.shape for value in compat.optimizer_values(state)])
        return super().train_step(state, data)

model = Model([keras.Input((3,)), keras.layers.Dense(2, use_bias=False)])
model.compile(keras.optimizers.SGD(momentum=0.9), "mse")
model.fit(np.ones((1, 3)), np.ones((1, 2)), verbose=0)
"""
    assert "[(), (), (3, 2)]" in python("-c", script, KERAS_BACKEND="jax")


@pytest.mark.parametrize("has_grad", [True, False])
def test_gradient_is_zero_by_an_unused_value(has_grad, monkeypatch):
    if not has_grad:
        monkeypatch.delattr(keras.ops, "grad", raising=False)
    found = compat.gradient(lambda x: x[0] ** 2, [ops.array(3.0), ops.array(1.0)])
    assert np.array(found).tolist() == [6, 0]


@pytest.mark.parametrize("is_compiled", [True, False])
def test_in_xla_follows_jit_compile(is_compiled):
    assert tf.function(compat.in_xla, jit_compile=is_compiled)().numpy() == is_compiled


def test_backend_has_threads_once_an_op_has_run():
    assert keras.ops.add(1, 1) == 2
    assert compat.backend_has_threads()


def test_enclosing_functions_mark_tf_data_and_skip_control_flow():
    seen = []

    def record():
        seen.append(compat.enclosing_functions())
        return 0

    def mapped(x):
        tf.function(record, autograph=False)()
        return tf.cond(x > 0, record, lambda: 0)

    tf.data.Dataset.range(1).map(mapped)
    assert seen == [[False, True], [True]]


def test_compiled_loss_is_all_that_compute_loss_reads():
    model, other = keras.Sequential(), keras.Sequential()
    other.compile("sgd", "mae")
    model.compile("sgd", "mse")
    vars(model).update(compat.compiled_loss(other))
    assert model.compute_loss(None, ops.zeros((1, 1)), ops.full((1, 1), 3.0)) == 3


def test_compile_arguments_are_the_objects_that_were_given():
    model, metric = keras.Sequential(), keras.metrics.AUC()
    model.compile("sgd", "mse", metrics=[metric])
    assert compat.compile_arguments(model)["metrics"][0] is metric


def test_sources_read_once_stop_at_a_repeat():
    data = tf.data.Dataset.range(3)
    assert compat.sources_read_once(data.take(1)) == [data]
    assert compat.sources_read_once(data.repeat(2)) == []


def test_eager_switch_decides_whether_a_function_is_traced(monkeypatch):
    monkeypatch.setattr(*compat.eager_switch(), True)
    assert tf.function(lambda: tf.executing_eagerly())() is True


def test_is_recording_sees_a_gradient_tape():
    if (library := _library.load().ops) is None:
        pytest.skip("the native kernels were not built")
    with tf.GradientTape():
        assert compat.is_recording(library)
    assert not compat.is_recording(library)


def test_optimizer_config_needs_none_of_the_schedule():
    schedule = keras.optimizers.schedules.LearningRateSchedule()
    optimizer = keras.optimizers.SGD(schedule, momentum=0.5)
    expected = keras.optimizers.SGD(momentum=0.5).get_config()
    del expected["name"], expected["learning_rate"]
    assert compat.optimizer_config(optimizer) == expected


def test_unknown_to_optimizer_are_the_weights_unfrozen_since_its_build():
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1), layers.Dense(1)])
    model.compile("sgd", "mse")
    model.optimizer.build(model.layers[1].weights)
    found = compat.unknown_to_optimizer(model)
    assert list(map(id, found)) == list(map(id, model.layers[0].weights))


def test_metric_direction_says_which_way_is_better():
    assert compat.metric_direction(keras.metrics.AUC()) == "up"
    assert compat.metric_direction(keras.metrics.MeanAbsoluteError()) == "down"
    assert compat.metric_direction(keras.metrics.Mean()) is None


def test_function_attributes_are_those_of_its_graph():
    kind, name = compat.function_attributes()
    function = tf.function(print, experimental_attributes={"_noinline": True})
    assert type(function) is kind and getattr(function, name) == {"_noinline": True}


def test_for_one_device_keeps_a_datasets_function_from_any_other():
    with tf.device("CPU:1"):
        elsewhere = tf.Variable(3, dtype="int64")

    def mapped():
        return tf.data.Dataset.range(1).map(lambda x: (x + elsewhere, x))

    assert next(iter(mapped()))[0] == 3
    with devices.datasets_for_the_host():
        on_host = tf.data.Dataset.range(3).map(lambda x: (x + 1, x))
        refused = mapped()
    assert [int(x) for x, _ in on_host] == [1, 2, 3]
    with pytest.raises(tf.errors.OpError, match="ReadVariableOp"):
        next(iter(refused))
