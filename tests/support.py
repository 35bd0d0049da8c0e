"""Helpers for tests of any package."""

import contextlib
import os
import pathlib
import socket
import subprocess
import sys

import keras
import numpy as np
import tensorflow as tf

ROOT = pathlib.Path(__file__).parent.parent


def python(
    *arguments, cwd=ROOT, executable=sys.executable, timeout=None, **environment
):
    """Runs a new interpreter, and returns what it printed."""
    if environment.get("KERAS_BACKEND") == "jax":
        # These tests spend their time compiling, and run each graph a few times.
        environment.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    result = subprocess.run(
        [executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result.stdout


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for one in sockets:
            one.bind(("127.0.0.1", 0))
        return [one.getsockname()[1] for one in sockets]


def traced(function, specs, xla, variables=()):
    """The function as the backend traces it. On JAX that always means XLA."""
    if keras.backend.backend() == "tensorflow":
        return tf.function(function, specs, jit_compile=xla, autograph=False)
    import jax

    @jax.jit
    def pure(values, arguments):
        with keras.StatelessScope(zip(variables, values, strict=True)) as scope:
            return function(*arguments), list(map(scope.get_current_value, variables))

    def call(*arguments):
        result, values = pure([variable.value for variable in variables], arguments)
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        return result

    return call


def normal(*shape, scale=1.0, mean=0.0, seed=0):
    return np.random.default_rng(seed).normal(mean, scale, shape).astype("float32")


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype="uint8")


def assert_same_arrays(first, second):
    assert len(first) == len(second)
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a, b)


def op_types(graph_or_dataset):
    """Those of all nodes, the functions' included."""
    if isinstance(graph_or_dataset, tf.data.Dataset):
        serialized = graph_or_dataset._as_serialized_graph().numpy()
        graph = tf.compat.v1.GraphDef.FromString(serialized)
    else:
        graph = graph_or_dataset.as_graph_def()
    inner = (node for function in graph.library.function for node in function.node_def)
    return {node.op for node in (*graph.node, *inner)}


KERAS_VERSION = tuple(map(int, keras.__version__.split(".")[:2]))
