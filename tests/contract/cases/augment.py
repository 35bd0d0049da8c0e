import functools

import numpy as np

from keras_hidden import augment
from keras_hidden.augment import Policy, PolicySchedule
from tests.augment import pillow
from tests.contract.kinds import LayerCase, ValueCase
from tests.support import pixels

INVERT = Policy([[("Invert", 1.0, None)]])
MIXED = Policy([[("Invert", 1.0, None)], [("Posterize", 1.0, 9)], [("ShearX", 1.0, 9)]])


def one_of_the_ops(candidates):
    def check(layer, x, y):
        for image, result in zip(x.astype("uint8"), y, strict=True):
            assert pillow.explain(image, result, candidates)

    return check


def one_of_the_images(alternatives):
    def check(layer, x, y):
        for image, result in zip(x, y, strict=True):
            assert any(np.array_equal(result, one) for one in alternatives(image))
        assert not np.array_equal(x, y)

    return check


def windows(image):
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)], constant_values=127.5)
    return [padded[i : i + 10, j : j + 10] for i in range(5) for j in range(9)]


def holes(image):
    for row, column in np.ndindex(image.shape[:2]):
        result = image.copy()
        result[max(row - 2, 0) : row + 2, max(column - 2, 0) : column + 2] = 127.5
        yield result


def all_of_the_images(alternatives):
    """A larger batch of one image must show every one of them."""

    def check(layer, x, y):
        one_of_the_images(alternatives)(layer, x, y)
        results = np.array(layer(np.stack([x[0]] * 48), training=True))
        assert {one.tobytes() for one in results} == {
            one.tobytes() for one in alternatives(x[0])
        }

    return check


def group(kind, **options):
    return kind([augment.RandomFlip("vertical"), augment.RandomFlip()], **options)


case = functools.partial(
    LayerCase,
    shape=(12, 16, 3),
    data=lambda *shape, seed: pixels(*shape, seed=seed).astype("float32"),
    random=True,
    free_axes=(0, 1),
    channels_first={"data_format": "channels_first"},
)

CASES = [
    case(
        export="augment.RandAugment",
        make=functools.partial(augment.RandAugment, 1, 12),
        reference=one_of_the_ops(pillow.rand_augment_candidates(12 / 30, (12, 16))),
        refusals=[
            (lambda: augment.RandAugment(magnitude=31), "0 to 30.*magnitude=31"),
            (lambda: augment.RandAugment(num_ops=1.5), "num_ops=1.5"),
            (lambda: augment.RandAugment(ops=["rotate"]), "Did you mean 'Rotate'"),
            (lambda: augment.RandAugment(ops="Rotate"), "ops='Rotate'"),
            (lambda: augment.RandAugment(ops=["Cutout"]), "no magnitudes for Cutout"),
            (lambda: augment.RandAugment(interpolation="cubic"), "'cubic'"),
            (lambda: augment.RandAugment(value_range=(1, 0)), r"value_range=\(1, 0\)"),
            (lambda: augment.RandAugment(probability=2), "probability=2"),
            (lambda: augment.RandAugment(seed=0.5), "seed=0.5"),
            (lambda: augment.RandAugment(factor=0.5), "factor"),
        ],
    ),
    case(
        export="augment.TrivialAugment",
        make=functools.partial(augment.TrivialAugment, ops=["Solarize"]),
        reference=one_of_the_ops(
            [("Solarize", 256 - 256 * m // 30) for m in range(31)]
        ),
        refusals=[(lambda: augment.TrivialAugment(mapping="tpu"), "mapping='tpu'")],
    ),
    case(
        export="augment.AutoAugment",
        make=functools.partial(augment.AutoAugment, MIXED),
        reference=one_of_the_ops(
            [("Invert", None), ("Posterize", 4), ("ShearX", 0.3), ("ShearX", -0.3)]
        ),
        refusals=[
            (lambda: augment.AutoAugment("cifar"), "Did you mean 'cifar10'"),
            (lambda: augment.AutoAugment("mine.json"), r"Policy.load\(path\)"),
        ],
    ),
    case(
        export="augment.Cutout",
        make=functools.partial(augment.Cutout, 4),
        reference=one_of_the_images(holes),
        refusals=[(lambda: augment.Cutout(0.5), "pixels.*size=0.5")],
    ),
    case(
        export="augment.RandomFlip",
        make=augment.RandomFlip,
        reference=all_of_the_images(lambda x: [x, x[:, ::-1]]),
        refusals=[(lambda: augment.RandomFlip("both"), "mode='both'")],
    ),
    case(
        export="augment.RandomCrop",
        make=functools.partial(augment.RandomCrop, 10, 1),
        reference=one_of_the_images(windows),
        refusals=[
            (lambda: augment.RandomCrop(8, -1), "padding=-1"),
            (lambda: augment.RandomCrop(8)(pixels(7, 9, 3)), "too small.*7 pixels"),
        ],
    ),
    case(
        export="augment.Compose",
        make=functools.partial(group, augment.Compose),
        reference=all_of_the_images(lambda x: [x, x[::-1], x[:, ::-1], x[::-1, ::-1]]),
        refusals=[
            (lambda: augment.Compose([]), "at least one"),
            (lambda: augment.Compose([augment.RandomFlip]), "nothing else"),
        ],
    ),
    case(
        export="augment.OneOf",
        make=functools.partial(group, augment.OneOf),
        reference=all_of_the_images(lambda x: [x, x[::-1], x[:, ::-1]]),
        refusals=[(lambda: augment.OneOf(augment.RandomFlip()), "a list")],
    ),
]


def is_invert(policy):
    assert policy.sub_policies == ((("Invert", 1.0, None),),)


def is_invert_then_mixed(schedule):
    assert [len(policy.sub_policies) for policy in schedule] == [1, 3]
    is_invert(schedule[0])


CASES += [
    ValueCase(
        export="augment.Policy",
        make=lambda: INVERT,
        reference=is_invert,
        refusals=[(lambda: Policy([[("Rotate", 1.0, 10)]]), "0 to 9.*magnitude=10")],
    ),
    ValueCase(
        export="augment.PolicySchedule",
        make=lambda: PolicySchedule([INVERT, MIXED]),
        reference=is_invert_then_mixed,
        refusals=[(lambda: PolicySchedule(["cifar10"]), "one Policy per epoch")],
    ),
]
