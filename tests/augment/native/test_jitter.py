"""The native colour jitter. test_sanitizers.py runs this module again."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.augment import references
from tests.augment.native.test_ops import OPS, batches, both, floats, sizes
from tests.support import pixels

pytestmark = pytest.mark.skipif(OPS is None, reason="the kernels were not built")

factors = st.floats(0, 2, width=32)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@given(sizes, st.sampled_from([1, 3]), st.permutations(range(4)), st.data())
def test_jitters_in_any_order_follow_their_formulas(dtype, size, channels, kinds, data):
    levels = pixels(*size, channels)
    wanted, amounts = np.broadcast_to(levels, (*size, 3)), []
    for kind in kinds:
        alone = [1, 1, 1, 0]
        alone[kind] = data.draw(
            st.floats(-0.5, 0.5, width=32) if kind == 3 else factors
        )
        wanted = references.jitter(wanted, *alone)
        amounts.append(alone[kind])
    black, scale = (0, 1) if dtype == "uint8" else (-1, 2 / 255)
    images = (np.stack([levels, levels]) * scale + black).astype(dtype)
    arguments = (kinds, [amounts] * 2, [True, False], [black, black + 255 * scale])
    changed, kept = both(OPS.keras_hidden_jitter, images, *arguments)
    np.testing.assert_array_equal(kept, images[1])
    tolerance = 0.002 + 0.5 * (dtype == "uint8")
    np.testing.assert_allclose(
        (changed - black) / scale, wanted[..., :channels], atol=tolerance
    )


@given(batches(channels=(1, 3)), st.lists(st.integers(0, 3), max_size=4), st.data())
def test_any_amounts_and_any_range_give_images(images, kinds, data):
    amounts, chosen = floats(data, len(images), len(kinds)), np.ones(len(images), bool)
    arguments = (np.int32(kinds), amounts, chosen, floats(data, 2))
    assert both(OPS.keras_hidden_jitter, images, *arguments).shape == images.shape
