import functools

import numpy as np

import keras_hidden as kh
from tests.contract.kinds import LayerCase
from tests.layers.normalization import formulas as formulas
from tests.support import normal


def case(name, refusals, **options):
    """A refusal is the layer's options, its input's shape if any, and the pattern."""
    make = functools.partial(getattr(kh.layers, name), **options)

    def refused(given, shape):
        layer = make(**given)
        return shape and layer(np.ones(shape))

    def reference(layer, x, y):
        np.testing.assert_allclose(y, formulas.BY_LAYER[name](x), atol=1e-5)

    refusals = [
        *refusals,
        ({"axis": 0}, None, "1 if first.*axis=0"),
        ({"axis": [1, 2]}, None, r"one axis.*axis=\[1, 2\]"),
        ({"axis": 3}, (2, 3, 4), r"\(2, 3, 4\).*axis=3"),
        ({"epsilon": 0}, None, "epsilon=0"),
    ]
    return LayerCase(
        export=f"layers.{name}",
        make=make,
        shape=(5, 4),
        data=functools.partial(normal, scale=2.0, mean=1.0),
        reference=reference,
        free_axes=(0,),
        channels_first={"axis": 1},
        masks=True,
        refusals=[
            (functools.partial(refused, given, shape), message)
            for given, shape, message in refusals
        ],
    )


CASES = [
    case(
        "InstanceNormalization",
        [({}, (2, 3), "rank 3.*LayerNormalization"), ({"scale": 2}, None, "scale=2")],
    ),
    case(
        "MeanOnlyBatchNormalization",
        [({"scale": True}, None, "left out.*scale=True")],
    ),
    case(
        "BatchRenormalization",
        [
            ({"r_max": 0.5}, None, "at least 1.*r_max=0.5"),
            ({"d_max": -1}, None, "d_max=-1"),
            ({"warmup_steps": 9}, None, "r_max_step=0.*warmup_steps=9"),
        ],
        warmup_steps=0,
        r_max_step=0,
        d_max_step=0,
    ),
    case(
        "BatchInstanceNormalization",
        [({}, (2, 3), "rank 3.*SwitchableNormalization")],
    ),
    case(
        "SwitchableNormalization",
        [({"momentum": 99}, None, "0 to 1.*momentum=99")],
    ),
    case("ScaleNorm", []),
    case("GraphNorm", [({}, (2, 3), r"graph_ids.*shape=\(2, 3\)")]),
]
