import functools

import numpy as np

from keras_hidden.layers import DropBlock, LayerScale, StochasticDepth
from tests.contract.kinds import LayerCase


def whole_examples(layer, x, y):
    kept = y.any(axis=(1, 2), keepdims=True)
    np.testing.assert_allclose(y, x * kept / 0.5, rtol=1e-6)
    assert kept.any()


def rescaled_by_the_kept_share(layer, x, y):
    kept = y != 0
    np.testing.assert_allclose(y, x * kept / kept.mean(), rtol=1e-5)
    assert 0.1 < 1 - kept.mean() < 0.35


def scaled_by_channel(layer, x, y):
    np.testing.assert_allclose(y, 0.1 * x, rtol=1e-6)
    layer.set_weights([np.array([1.0, -2.0, 3.0])])
    np.testing.assert_allclose(layer(x), x * [1, -2, 3], rtol=1e-6)


CASES = [
    LayerCase(
        export="layers.StochasticDepth",
        make=functools.partial(StochasticDepth, 0.5),
        shape=(5, 3),
        reference=whole_examples,
        random=True,
        free_axes=(0, 1),
        masks=True,
        refusals=[
            (lambda: StochasticDepth(1.0), "below 1.*rate=1.0"),
            (lambda: StochasticDepth(0.1)([np.ones((2, 3))] * 2), r"shortcut \+"),
            (lambda: StochasticDepth.by_depth(1.5, 4), "rate=1.5"),
            (lambda: StochasticDepth.by_depth(0.1, 0), "1 to 10000.*num_blocks=0"),
        ],
    ),
    LayerCase(
        export="layers.DropBlock",
        make=functools.partial(DropBlock, 0.25, (3, 2)),
        shape=(6, 5, 8),
        reference=rescaled_by_the_kept_share,
        random=True,
        free_axes=(0, 1, 2),
        channels_first={"data_format": "channels_first"},
        refusals=[
            (lambda: DropBlock(7, 0.1), "below 1.*rate=7"),
            (lambda: DropBlock(0.1, 0), "1 to 1024.*block_size=0"),
            (lambda: DropBlock(0.1, share_channels="no"), "share_channels='no'"),
            (lambda: DropBlock(0.1)(np.ones((2, 3))), "rank 3 to 5"),
            (lambda: DropBlock(0.1, (2, 2))(np.ones((2, 3, 4))), r"size=\(2, 2\)"),
        ],
    ),
    LayerCase(
        export="layers.DropBlock",
        variant="sequences",
        make=functools.partial(DropBlock, 0.25, 2, share_channels=True),
        shape=(24, 3),
        reference=rescaled_by_the_kept_share,
        random=True,
        free_axes=(0,),
        masks=True,
        refusals=[(lambda: DropBlock(0.1, 2.5), "block_size=2.5")],
    ),
    LayerCase(
        export="layers.LayerScale",
        make=functools.partial(LayerScale, 0.1),
        shape=(5, 3),
        reference=scaled_by_channel,
        free_axes=(0,),
        channels_first={"axis": 1},
        masks=True,
        refusals=[
            (lambda: LayerScale(768), "initial_value=768.*read from the input"),
            (lambda: LayerScale(axis=0), "axis=0"),
            (lambda: LayerScale().build((None, 4, None)), "known size"),
        ],
    ),
]
