import functools

import numpy as np

from keras_hidden.layers import FixupBlock, ScalarBias, ScalarMultiplier
from tests.contract.kinds import LayerCase


def applies(operation):
    def check(layer, x, y):
        np.testing.assert_array_equal(y, x)
        layer.set_weights([np.array(3.0)])
        np.testing.assert_allclose(layer(x), operation(x), atol=1e-6)

    return check


def starts_as_its_shortcut(layer, x, y):
    projected = x[:, ::2, ::2] @ layer.shortcut.kernel.numpy()[0, 0]
    np.testing.assert_allclose(y, np.maximum(projected, 0), atol=1e-5)


CASES = [
    LayerCase(
        export="layers.ScalarBias",
        make=ScalarBias,
        shape=(5, 3),
        reference=applies(lambda x: x + 3),
        free_axes=(0, 1),
        masks=True,
        refusals=[(lambda: ScalarBias(learning_rate_multiplier=0), "multiplier=0")],
    ),
    LayerCase(
        export="layers.ScalarMultiplier",
        make=functools.partial(ScalarMultiplier, learning_rate_multiplier=0.1),
        shape=(5, 3),
        reference=applies(lambda x: 1.2 * x),
        free_axes=(0, 1),
        masks=True,
        refusals=[
            (lambda: ScalarMultiplier(learning_rate_multiplier=-1), "multiplier=-1")
        ],
    ),
    LayerCase(
        export="layers.FixupBlock",
        make=functools.partial(FixupBlock, 4, 16, strides=2),
        shape=(5, 6, 3),
        reference=starts_as_its_shortcut,
        free_axes=(0, 1),
        channels_first={"data_format": "channels_first"},
        refusals=[
            (lambda: FixupBlock(4, 0), "num_branches=0"),
            (lambda: FixupBlock(4, 10**400), "1 to 1000000.*num_branches="),
            (lambda: FixupBlock(10**9, 1), "1 to 65536.*filters="),
            (lambda: FixupBlock(4, 1, kernel_size=10**6), "1 to 1024.*kernel_size="),
            (lambda: FixupBlock(4, 1, strides=2**40), "1 to 1024.*strides="),
            (lambda: FixupBlock(2**16, 1).build((None, 4, 4, 3)), "no kernel has more"),
            (lambda: FixupBlock(3, 1, bottleneck=True), "from 4 to.*filters=3"),
            (lambda: FixupBlock(4, 1, strides=2)(np.ones((2, 4))), "strides=2"),
            (lambda: FixupBlock(4, 1)(np.ones(4)), "rank 2 to 5"),
        ],
    ),
]
