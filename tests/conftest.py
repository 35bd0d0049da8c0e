import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import hypothesis
import keras
import pytest
import tensorflow as tf

# Tracing makes many objects that live long, and by default each is scanned often.
gc.set_threshold(100_000, 20, 100)

pytest.register_assert_rewrite("tests.contract.cases", "tests.augment.pillow")

hypothesis.settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=60
)
hypothesis.settings.load_profile("quick")

# A GPU's TF32 is coarser than the tests' tolerances.
tf.config.experimental.enable_tensor_float_32_execution(False)

# This must come before TensorFlow's first op.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0],
    [tf.config.LogicalDeviceConfiguration()] * 2,
)


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="session")
def strategy():
    """Two replicas. A second strategy in one process would break collectives."""
    if keras.backend.backend() != "tensorflow":
        pytest.skip("tf.distribute needs the TensorFlow backend")
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
