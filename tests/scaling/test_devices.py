"""What a GPU needs, checked without one.

A second CPU stands for the default device, and TensorFlow's registry says which ops a
GPU has kernels for.
"""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels  # noqa: TID251

import keras_hidden as kh
from keras_hidden import augment as A
from keras_hidden._core import devices
from tests.support import op_types, pixels

IMAGES = pixels(8, 8, 8, 3)
INVERT = A.Policy([[("Invert", 1.0, None)]])


@pytest.fixture(scope="module")
def served():
    """A worker of the service has one device, so it refuses state on another."""
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    worker = service.WorkerServer(
        service.WorkerConfig(dispatcher.target.split("//")[1])
    )
    distribute = service.distribute("parallel_epochs", dispatcher.target)
    yield lambda data: np.concatenate(list(data.apply(distribute)))
    del worker


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["device", "strategy"])
def test_what_tf_data_reads_is_on_the_cpu(served, strategy, scope):
    with tf.device("CPU:1") if scope == "device" else strategy.scope():
        layer = A.Compose([A.AutoAugment(INVERT), A.FancyPCA(0, covariance="imagenet")])
        stream = layer.stream(IMAGES)
    batches = tf.data.Dataset.from_tensor_slices(IMAGES).batch(4)
    np.testing.assert_array_equal(served(stream), 255 - IMAGES)
    np.testing.assert_array_equal(served(batches.map(layer)), 255 - IMAGES)


def test_a_stream_follows_changes_to_weights_on_another_device():
    with tf.device("CPU:1"):
        auto, pca = A.AutoAugment("svhn"), A.FancyPCA(1, covariance=np.eye(3))
    inverted, shifted = auto.stream(IMAGES), pca.stream(IMAGES)
    auto.policy = INVERT
    np.testing.assert_array_equal(next(iter(inverted)), 255 - IMAGES)
    pca.adapt(IMAGES * np.uint8([1, 0, 0]), verbose=0)
    changed = np.array(next(iter(shifted))) != IMAGES
    assert changed.any((0, 1, 2)).tolist() == [True, False, False]


def test_a_users_function_in_a_stream_may_read_another_device():
    with tf.device("CPU:1"):
        added = tf.Variable(1.0)
    stream = A.Lambda(lambda images: images + added).stream(IMAGES // 2)
    np.testing.assert_array_equal(next(iter(stream)), IMAGES // 2 + 1)


def test_xla_on_another_device_draws_as_a_direct_call_and_never_repeats_one():
    zeros = np.zeros((4, 6), "float32")
    with tf.device("CPU:1"):
        layer = A.GaussianNoise(1.0, seed=0)
        first = tf.function(layer, jit_compile=True, autograph=False)(
            tf.constant(zeros)
        )
    np.testing.assert_allclose(first, A.GaussianNoise(1.0, seed=0)(zeros), atol=1e-5)
    in_map = tf.function(layer, jit_compile=True, autograph=False)
    (second,) = tf.data.Dataset.from_tensors(zeros).map(in_map)
    assert np.abs(first - second).max() > 0.1


@pytest.mark.parametrize("form", ["auto", "xla"])
def test_a_direct_call_runs_on_the_cpu(form, monkeypatch):
    monkeypatch.setenv("KERAS_HIDDEN_KERNELS", form)
    with tf.device("CPU:1"):
        images = tf.identity(IMAGES)
        results = [A.RandomFlip()(images), A.kernels.invert(images)]
    assert [one.device[-5:] for one in results] == ["CPU:0"] * 2


def runs_on_a_gpu(op):
    """Whether it has a kernel that leaves its result in the GPU's memory."""
    for kernel in kernels.get_registered_kernels_for_op(op.type).kernel:
        fits = all(
            op.get_attr(rule.name) in map(tf.as_dtype, rule.allowed_values.list.type)
            for rule in kernel.constraint
        )
        if kernel.device_type == "GPU" and fits:
            return op.op_def.output_arg[0].name not in kernel.host_memory_arg
    return False


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="It has no GPU kernels")
@pytest.mark.parametrize(
    "make",
    [
        lambda: kh.layers.ScheduledDropout(0.5),
        lambda: kh.layers.DropBlock(0.5, 3),
        lambda: kh.layers.MaxPoolingDropout2D(2, rate=0.5),
        lambda: kh.layers.DropConnect(keras.layers.Dense(64), 0.5),
        lambda: kh.layers.Shakeout(keras.layers.Dense(64), 0.5),
        lambda: A.GaussianNoise(0.1),
        lambda: A.SaltAndPepper(value_range=(0, 1)),
    ],
)
def test_masks_and_noise_stay_on_a_gpu_without_xla(make):
    layer, spec = make(), tf.TensorSpec((64, 16, 16, 64))
    model = keras.Sequential([keras.Input(spec.shape[1:]), layer])
    step = tf.function(lambda x: model(x, training=True), autograph=False)
    large = [
        op
        for op in step.get_concrete_function(spec).graph.get_operations()
        if op.inputs
        and op.outputs
        and (op.outputs[0].shape.num_elements() or 0) > 2**16
    ]
    assert large and [op.type for op in large if not runs_on_a_gpu(op)] == []


@pytest.mark.parametrize("form", ["looped", "batched"])
def test_a_model_without_xla_asks_for_it_and_does_not_demand_it(form, monkeypatch):
    monkeypatch.setenv("KERAS_HIDDEN_KERNELS", form)
    layer = A.Compose([A.RandomFlip(), A.RandomErasing(), A.PolicyOp("Rotate", 20)])
    model = keras.Sequential([keras.Input((8, 8, 3), dtype="uint8"), layer])
    step = tf.function(lambda x: model(x, training=True), autograph=False)
    graph = step.get_concrete_function(tf.TensorSpec((None, 8, 8, 3), "uint8")).graph
    functions = graph.as_graph_def().library.function
    assert not any(one.attr["_XlaMustCompile"].b for one in functions)
    assert any(node.attr["_XlaCompile"].b for one in functions for node in one.node_def)
    if form == "batched":
        # A GPU has no lists of uint8 tensors.
        lists = [
            node.attr["element_dtype"].type
            for one in functions
            for node in one.node_def
            if node.op == "TensorListSetItem"
        ]
        assert tf.uint8 not in lists and "XlaDynamicUpdateSlice" not in op_types(graph)


@pytest.mark.parametrize(
    ("grows", "variable", "shares"),
    [(False, "", False), (True, "", True), (False, "true", True)],
)
def test_a_translator_gets_a_gpu_only_if_tensorflow_shares_it(
    grows, variable, shares, monkeypatch
):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    monkeypatch.setattr(tf.config.experimental, "get_memory_growth", lambda _: grows)
    monkeypatch.setenv("TF_FORCE_GPU_ALLOW_GROWTH", variable)
    assert devices.shares_gpu_memory() == shares
