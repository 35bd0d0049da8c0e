"""The branches of the exported models: each layer's case of the contract, and more.

Most layers do nothing at inference. The further branches are for those that do, with
the options and the inputs that take another way through their code.
"""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

import keras
import numpy as np

from keras_hidden import augment as A
from keras_hidden import layers
from tests.contract import cases, kinds
from tests.support import normal, pixels


@dataclasses.dataclass
class Feed:
    """An input. `make` takes the shape of a batch and a `seed`."""

    make: Callable
    shape: tuple[int, ...]
    # The axes of `shape` that the model does not know.
    free: tuple[int, ...] = ()

    def batch(self, count):
        """Free axes grow with the count, so that their sizes are not built in."""
        sides = [side + count * (i in self.free) for i, side in enumerate(self.shape)]
        return self.make(count, *sides, seed=count)

    def input(self, name):
        shape = [None if i in self.free else side for i, side in enumerate(self.shape)]
        return keras.Input(shape, dtype=self.batch(1).dtype.name, name=name)


@dataclasses.dataclass
class Branch:
    name: str
    make: Callable
    feeds: Sequence[Feed]
    # Whether its weights leave their first values, many of which are 0 or 1.
    is_trained: bool = True


def floats(*shape, seed):
    return pixels(*shape, seed=seed).astype("float32")


def ids(*shape, seed):
    return (pixels(*shape, seed=seed) % 4).astype("int32")


def places(*shape, seed):
    """Keypoints or boxes. Some lie outside a crop, and the last is padding."""
    starts = np.random.default_rng(seed).uniform(0, 7, (*shape[:-1], 2))
    values = np.concatenate([starts, starts + 2], -1)[..., : shape[-1]]
    values[:, -1] = -1
    return values.astype("float32")


def padded_words(*shape, seed):
    words = ids(*shape, seed=seed) + 1
    words[0, -2:] = 0
    return words


def after_padding(make, width):
    embedding = keras.layers.Embedding(5, width, mask_zero=True)
    return lambda words: make()(embedding(words))


def graph_norm_of_a_list():
    return lambda inputs: layers.GraphNorm()(list(inputs))


def of_the_contract():
    for case in cases.ALL:
        if isinstance(case, kinds.MixerCase):
            yield Branch(case.id, case.make, [Feed(floats, (4, 4, 3)), Feed(ids, ())])
        elif isinstance(case, kinds.LayerCase):
            yield Branch(case.id, case.new, [Feed(case.data, case.shape)])


def with_padding(name, make):
    feeds = [Feed(padded_words, (5,))]
    return Branch(f"{name} with a mask", partial(after_padding, make, 4), feeds)


PHOTO = Feed(pixels, (6, 9, 3))
ANY_PHOTO = Feed(pixels, (6, 9, 3), free=(0, 1))
MAPS = Feed(normal, (4, 3), free=(0,))
TARGETS = ("image", "boxes", "keypoints")

BRANCHES = [
    *of_the_contract(),
    Branch("uint8 mirror", partial(A.RandomCrop, 12, 3, border="reflect"), [PHOTO]),
    Branch("resizing of any size", partial(A.Resize, 5), [ANY_PHOTO]),
    Branch(
        "uint8 padding, with a mask",
        partial(A.Resize, 9, fit="pad", roles=("image", "mask"), mask_fill=255),
        [PHOTO, Feed(pixels, (6, 9))],
    ),
    Branch(
        "crop of any size, with any number of targets",
        partial(A.RandomCrop, 5, roles=TARGETS, bounding_box_format="xyxy"),
        [ANY_PHOTO, Feed(places, (3, 4), free=(0,)), Feed(places, (3, 2), free=(0,))],
    ),
    Branch(
        "uint8 volume",
        partial(A.RandomCrop, 4, 1, roles="volume"),
        [Feed(pixels, (2, 5, 6, 1))],
    ),
    Branch("strided block", partial(layers.FixupBlock, 4, 2, strides=2), [MAPS]),
    Branch("new GraphNorm", layers.GraphNorm, [MAPS], is_trained=False),
    Branch(
        "new BatchInstanceNormalization",
        layers.BatchInstanceNormalization,
        [MAPS],
        is_trained=False,
    ),
    Branch("list of nodes", graph_norm_of_a_list, [Feed(normal, (4,)), Feed(ids, ())]),
    with_padding("SwitchableNormalization", layers.SwitchableNormalization),
    with_padding("LSTM", partial(layers.LSTM, 4, normalization="batch")),
]
