"""Runs both sides of the rows of docs/migration.md, and compares what comes out."""

import functools
import re

import keras
import numpy as np
import pytest
from PIL import Image
from scipy import stats
from sklearn.datasets import load_sample_image

from keras_hidden import augment
from tests.docs.pages import DOCS, sections

pytestmark = pytest.mark.slow

COUNT, SIDE = 400, 48
# What the letters in the rows stand for.
VALUES = {
    **{"h": 20, "w": 30, "size": 33, "x": 0.3, "y": 0.1, "f": 0.2, "p": 0.3},
    **{"low": 5, "high": 40, "shear": 10, "scale": (0.5, 1), "ratio": (0.5, 1.5)},
    **{"b": 0.4, "c": 0.3, "s": 0.5, "hue": 0.1, "sigma": (0.5, 2), "threshold": 128},
    **{"alpha": 0.5, "num_classes": 2, "num_ops": 2, "magnitude": 15, "severity": 1},
    **{"weights": [0.8, 0.2], "text": "rand-m9-mstd0.5-inc1"},
}
ROWS = {
    (library, row[1]): (row[2], row[3])
    for library, anchor in [
        ("keras", "from-kerass-own-layers"),
        ("torchvision", "from-torchvision"),
        ("timm", "from-timm"),
    ]
    for row in re.finditer(
        r"^\| `(.*?)` \| (≈ )?`(.*?)` \|", sections(DOCS / "migration.md")[anchor], re.M
    )
}
# For the rows under ≈: the range of our mean change of a pixel, over the other's.
STRENGTHS = {
    ("keras", "RandomBrightness(f)"): (0.7, 1.3),
    ("keras", "RandomErasing(scale=f)"): (1, 1.4),
    ("keras", "RandomShear(x)"): (0.5, 0.9),
    ("keras", "CutMix()"): (0.5, 0.9),
    ("keras", "AugMix(factor=0.3)"): (0.1, 0.9),
    ("keras", "RandAugment(factor=0.5)"): (0.1, 0.9),
    ("torchvision", "AugMix(severity, all_ops=False)"): (1.5, 2.7),
}


@functools.cache
def photograph():
    whole = Image.fromarray(load_sample_image("china.jpg"))
    return np.array(whole.resize((SIDE, SIDE), box=(0, 0, 427, 427)))


def is_mixer(code):
    return re.search("MixUp|CutMix|Mixup", code)


def data(code):
    """A mixer gets black images too, and only the photographs are looked at."""
    labels = np.arange(COUNT) % 2 if is_mixer(code) else np.zeros(COUNT, int)
    return np.where(labels[:, None, None, None], 0, photograph()), labels


def made(code, module, **names):
    offered = {name: getattr(module, name) for name in dir(module)}
    return eval(code, offered | VALUES | names)


def mixed(code, mix, batch_size):
    """The photographs that have got a black partner."""
    (images, labels), results = (part[:batch_size] for part in data(code)), []
    while len(results) < COUNT:
        batch = np.array(mix(images.copy(), labels))[::2]
        results += [one for one in batch if np.abs(one - photograph()).max() > 1]
    return np.array(results)


def ours(code, library):
    members = [augment.PolicyOp("Invert"), augment.RandomFlip("vertical")]
    layer = made(code, augment, layers=members)
    images, labels = data(code)
    images = images.astype("float32" if library == "keras" else "uint8")
    if is_mixer(code):
        return mixed(code, lambda x, y: layer(x.astype("float32"), y)[0], COUNT)
    return np.array(layer(images, labels)[0])


def of_keras(code):
    layer, images = made(code, keras.layers), data(code)[0].astype("float32")
    if is_mixer(code):
        return mixed(code, lambda x, y: layer(x.astype("float32")), COUNT)
    # Some draw once for a batch.
    step = {"RandomCrop": 1, "AugMix": 40, "RandAugment": 40}.get(
        code.split("(")[0], COUNT
    )
    batches = np.split(images, COUNT // step)
    return np.concatenate([layer(batch, training=True) for batch in batches])


def on_tensors(code, transform):
    import torch

    def call(images, *labels):
        tensor = torch.from_numpy(images).movedim(-1, -3).float() / 255
        result = transform(tensor, *map(torch.from_numpy, labels))
        return (result[0] if labels else result).movedim(-3, -1).numpy() * 255

    if is_mixer(code):
        # These draw once for a batch.
        return mixed(code, call, 2)
    return np.array([call(image) for image in data(code)[0]])


def on_pillow(transform):
    return np.array([transform(Image.fromarray(photograph())) for _ in range(COUNT)])


def of_torchvision(code):
    from torchvision.transforms import v2

    transform = made(code, v2, layers=[v2.RandomInvert(1), v2.RandomVerticalFlip()])
    return (
        on_tensors(code, transform)
        if is_mixer(code) or "Erasing" in code
        else on_pillow(transform)
    )


def of_timm(code):
    import timm.data

    transform = made(code, timm.data)
    return (
        on_tensors(code, transform)
        if is_mixer(code) or "Erasing" in code
        else on_pillow(transform)
    )


def summaries(images):
    """For each image, in levels: colours, contrast, detail, and where it is bright."""
    images = images.astype("float32")
    grey = images.mean(-1)
    down, across = np.meshgrid(
        *(np.linspace(-1, 1, n) for n in grey.shape[1:]), indexing="ij"
    )
    return {
        "red": images[..., 0].mean((1, 2)),
        "blue": images[..., 2].mean((1, 2)),
        "saturation": np.ptp(images, axis=-1).mean((1, 2)),
        "contrast": grey.std((1, 2)),
        "detail": np.abs(np.diff(grey)).mean((1, 2)),
        "down": (grey * down).mean((1, 2)),
        "across": (grey * across).mean((1, 2)),
        "diagonal": (grey * down * across).mean((1, 2)),
    }


def differences(first, second):
    """The summaries whose distributions are farther apart than chance and rounding."""
    first, second = summaries(first), summaries(second)
    return [
        name
        for name, values in first.items()
        if stats.wasserstein_distance(values, second[name]) > 0.22 * values.std() + 0.6
    ]


def seed_torch():
    import torch

    torch.manual_seed(0)


@pytest.mark.parametrize(("library", "code"), ROWS)
def test_a_row_holds(library, code):
    seed_torch()
    is_near, own_code = ROWS[library, code]
    run = {"keras": of_keras, "torchvision": of_torchvision, "timm": of_timm}[library]
    theirs, own = run(code), ours(own_code, library)
    assert own.shape[1:] == theirs.shape[1:]
    if is_near:
        changes = [
            np.abs(one - photograph().astype("float32")).mean() for one in (own, theirs)
        ]
        low, high = STRENGTHS[library, code]
        assert low < changes[0] / changes[1] < high
    else:
        assert differences(own, theirs) == []


def test_every_row_is_read():
    text = "".join(
        text
        for anchor, text in sections(DOCS / "migration.md").items()
        if anchor in ("from-kerass-own-layers", "from-torchvision", "from-timm")
    )
    assert len(re.findall(r"^\| ", text, re.M)) == len(ROWS) + 3


@pytest.mark.parametrize(
    ("code", "wrong"),
    [
        ("RandomAffine((low, high))", "RandomAffine((low, high), fill_value=0)"),
        ("RandAugment(2, 9)", "RandAugment(2, 18, fill_value=0)"),
        ("MixUp(num_classes=2)", "MixUp(0.2, 2)"),
    ],
)
def test_a_wrong_port_is_noticed(code, wrong):
    seed_torch()
    assert differences(ours(wrong, "torchvision"), of_torchvision(code))


@pytest.mark.parametrize(
    "text",
    ["rand-m9-mstd0.5-inc1", "rand-m7-n3-mstd101", "rand-m15-n1-p0.9-mmax20-inc1"],
)
def test_from_timm_leaves_as_many_images_untouched_and_changes_as_much(text):
    import timm.data

    transform = timm.data.rand_augment_transform(text, {"interpolation": Image.BICUBIC})
    theirs = np.concatenate([on_pillow(transform) for _ in range(10)])
    own = np.array(
        augment.RandAugment.from_timm(text)(np.stack([photograph()] * len(theirs)))
    )
    changes = [
        np.abs(one - photograph().astype(int)).mean((1, 2, 3)) for one in (own, theirs)
    ]
    assert np.mean(changes[0] == 0) == pytest.approx(np.mean(changes[1] == 0), abs=0.03)
    assert stats.wasserstein_distance(*changes) < 0.06 * changes[1].std()
    assert differences(own, theirs) == []
