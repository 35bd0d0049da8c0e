import itertools
import math

import numpy as np
import pytest
import tensorflow as tf

from keras_hidden.layers import DropBlock


def dropped(shape, rate, block_size, **options):
    layer = DropBlock(rate, block_size, seed=0, **options)
    return np.asarray(layer(np.ones(shape, "float32"), training=True)) == 0


def windows(lengths, sides):
    """The index of each place where a block fits, in a batch with channels last."""
    starts = (range(n - side + 1) for n, side in zip(lengths, sides, strict=True))
    for corner in itertools.product(*starts):
        ends = np.add(corner, sides)
        yield (slice(None), *map(slice, corner, ends))


@pytest.mark.parametrize(
    ("lengths", "block_size", "sides"),
    [
        ((9, 8), 3, (3, 3)),
        ((9, 8), 4, (4, 4)),
        ((9, 8), (7, 2), (7, 2)),
        ((5, 5), 1, (1, 1)),
        ((3, 9), 5, (3, 5)),
        ((3, 2), 7, (3, 2)),
        ((20,), 6, (6,)),
        ((4, 5, 4), 2, (2, 2, 2)),
    ],
)
def test_whole_blocks_drop_at_the_papers_rate(lengths, block_size, sides):
    mask = dropped((100, *lengths, 100), 0.2, block_size)

    places = list(windows(lengths, sides))
    gamma = 0.2 * math.prod(lengths) / (math.prod(sides) * len(places))
    covering, in_a_block = np.zeros((1, *lengths)), np.zeros_like(mask)
    axes = tuple(range(1, len(lengths) + 1))
    for place in places:
        covering[place] += 1
        in_a_block[place] |= mask[place].all(axes, keepdims=True)
    np.testing.assert_array_equal(mask, in_a_block)
    expected = 1 - (1 - gamma) ** covering[0]
    np.testing.assert_allclose(mask.mean((0, -1)), expected, atol=0.02)


def test_channels_and_examples_draw_independently():
    mask = dropped((2000, 1, 2000), 0.1, 1)[:, 0]
    for rows in (mask[:100], mask.T[:100]):
        assert np.abs(np.corrcoef(rows) - np.eye(100)).max() < 0.13
        assert rows.mean(1).std() == pytest.approx(math.sqrt(0.09 / 2000), rel=0.25)
    squares = mask.reshape(1000, 2, 1000, 2).sum((1, 3))
    assert np.mean(squares == 4) == pytest.approx(0.1**4, rel=0.4)


def test_shared_channels_lose_the_same_blocks():
    mask = dropped((4000, 3, 3, 4), 0.2, 3, share_channels=True)
    np.testing.assert_array_equal(mask.all(-1), mask.any(-1))
    assert mask.mean() == pytest.approx(0.2, abs=0.025)


@pytest.mark.parametrize("xla", [False, True])
def test_a_map_of_unknown_size_may_be_smaller_than_the_block(xla):
    layer, x = DropBlock(0.3, 4, seed=0), np.ones((8, 2, 9, 5), "float32")
    layer.build((None, None, None, 5))
    spec = tf.TensorSpec((None, None, None, 5))
    step = tf.function(lambda x: layer(x, training=True), [spec], jit_compile=xla)
    np.testing.assert_array_equal(step(x) == 0, dropped(x.shape, 0.3, 4))


def test_the_ends_of_the_range_drop_nothing_and_everything():
    x = np.full((50, 4, 4, 50), 3.0, "float32")
    np.testing.assert_array_equal(DropBlock(0.0, 2)(x, training=True), x)
    np.testing.assert_array_equal(DropBlock(1 - 1e-7, 4)(x, training=True), 0)


@pytest.mark.slow
@pytest.mark.parametrize("lengths", [(10, 12), (3, 3), (6, 5, 6)])
def test_it_drops_and_rescales_as_torchvision_does(lengths):
    import torch
    import torchvision

    torch.manual_seed(0)
    x = np.ones((200, 100, *lengths), "float32")
    function = getattr(torchvision.ops, f"drop_block{len(lengths)}d")
    theirs = function(torch.from_numpy(x), 0.2, 5).numpy()
    layer = DropBlock(0.2, 5, data_format="channels_first", seed=0)

    ours = np.asarray(layer(x, training=True))

    shares = [np.mean(y == 0, axis=(0, 1)) for y in (ours, theirs)]
    np.testing.assert_allclose(*shares, atol=0.02)
    assert ours.max() == pytest.approx(theirs.max(), rel=0.015)
