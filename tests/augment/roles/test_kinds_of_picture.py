"""Clips, volumes, series, and images of 16 bits or many channels."""

import itertools

import numpy as np
import pytest
from scipy import ndimage

from keras_hidden import augment
from tests.contract import cases, kinds
from tests.support import normal, pixels

LAYERS = [
    case
    for case in cases.ALL
    if isinstance(case, kinds.LayerCase | kinds.MixerCase)
    and case.export.startswith("augment.")
    and case.export != "augment.SpecAugment"
]


@pytest.mark.slow
@pytest.mark.parametrize("case", LAYERS, ids=lambda case: case.id)
def test_a_clip_gets_the_draw_of_an_image_in_all_its_frames(case):
    is_mixer = isinstance(case, kinds.MixerCase)
    images = pixels(6, *(case.shape[:2] if not is_mixer else (8, 8)), 3)
    images = images.astype("float32")
    labels, clips = np.arange(6) % 4, np.stack([images] * 3, 1)
    expected = case.make(roles=("image", "label"), seed=0)(images, labels)
    result = case.make(roles=("video", "label"), seed=0)(clips, labels)
    for frame in range(3):
        np.testing.assert_allclose(
            np.array(result[0])[:, frame], expected[0], atol=1e-3
        )
    np.testing.assert_array_equal(result[1], expected[1])


def test_a_clip_without_roles_is_refused():
    with pytest.raises(ValueError, match='"video", "label"'):
        augment.RandomFlip()(pixels(5, 8, 8, 3), np.array(1))


def test_volumes_are_mirrored_along_all_three_axes():
    volume = normal(2, 3, 4, 1)
    result = augment.RandomFlip("all", roles="volume", seed=0)(np.stack([volume] * 64))
    steps = itertools.product((1, -1), repeat=3)
    expected = {volume[::a, ::b, ::c].tobytes() for a, b, c in steps}
    assert {one.tobytes() for one in np.array(result)} == expected


@pytest.mark.parametrize(
    ("axis", "plane"), [("depth", (1, 2)), ("height", (0, 2)), ("width", (0, 1))]
)
def test_a_volume_turns_as_in_scipy(axis, plane):
    volume = normal(9, 9, 9, 1)
    turned = augment.RandomAffine((30, 30), axes=[axis], roles="volume")(volume)
    expected = [
        ndimage.rotate(volume, d, plane, reshape=False, order=1) for d in (30, -30)
    ]
    inner = np.s_[2:7, 2:7, 2:7]
    assert any(np.allclose(turned[inner], one[inner], atol=1e-4) for one in expected)
    exact = augment.RandomQuarterTurn([1], axes=[axis], roles="volume")(volume)
    assert any(np.array_equal(exact, np.rot90(volume, k, plane)) for k in (1, -1))


RAMP = np.tile(np.arange(1, 101, dtype="float32")[:, None], (64, 1, 3))


def test_series_are_cropped_and_stretched_in_time_alone():
    cropped = np.array(augment.RandomCrop(40, roles="series", seed=0)(RAMP))
    assert cropped.shape == (64, 40, 3) and (np.diff(cropped, axis=1) == 1).all()
    assert len(set(cropped[:, 0, 0])) > 20
    layer = augment.RandomResizedCrop(100, area=0.5, roles="series")
    np.testing.assert_allclose(np.diff(layer(RAMP), axis=1)[:, 1:-1], 0.5, atol=1e-3)


def test_cutout_zeroes_one_run_of_steps_with_all_their_features():
    covered = np.array(augment.Cutout(10, roles="series", seed=0)(RAMP)) == 0
    assert (covered == covered[..., :1]).all()
    for steps in map(np.flatnonzero, covered[..., 0]):
        assert 5 <= len(steps) == np.ptp(steps) + 1 <= 10


def test_cut_mix_pastes_a_run_of_steps_and_weighs_the_labels_by_it():
    series = np.ones((8, 50, 2), "float32") * np.arange(8).reshape(8, 1, 1)
    layer = augment.CutMix(num_classes=8, roles=("series", "label"), seed=0)
    mixed, labels = map(np.array, layer(series, np.arange(8)))
    assert (mixed != series).any() and (mixed == mixed[..., :1]).all()
    shares = [np.bincount(one.astype(int).ravel(), minlength=8) / 100 for one in mixed]
    np.testing.assert_allclose(labels, shares, atol=1e-6)


def test_spec_augment_draws_its_widths_uniformly():
    layer = augment.SpecAugment(
        9, 4, time_masks=1, frequency_masks=1, roles="series", seed=0
    )
    covered = np.array(layer(np.ones((2000, 30, 12), "float32"))) == 0
    for axis, widest in ((2, 9), (1, 4)):
        shares = np.bincount(covered.all(axis).sum(1)) / 2000
        np.testing.assert_allclose(shares, [1 / (widest + 1)] * (widest + 1), atol=0.03)


PRECISE = {
    "flip": augment.RandomFlip,
    "crop": lambda **o: augment.RandomCrop(8, 2, **o),
    "resized crop": lambda **o: augment.RandomResizedCrop(8, **o),
    "affine": lambda **o: augment.RandomAffine(30, **o),
    "perspective": augment.RandomPerspective,
    "elastic": augment.RandomElastic,
    "jitter": lambda **o: augment.ColorJitter(0.4, 0.4, **o),
    "blur": augment.GaussianBlur,
    "sharpness": augment.RandomSharpness,
    "cutout": lambda **o: augment.Cutout(4, **o),
    "erasing": augment.RandomErasing,
    "noise": lambda **o: augment.GaussianNoise(3, **o),
    "salt": augment.SaltAndPepper,
    "pairing": augment.SamplePairing,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PRECISE)
def test_16_bits_in_13_bands_are_as_exact_as_floats(name):
    images = np.random.default_rng(0).integers(0, 2**16, (4, 12, 12, 13), "uint16")
    result = PRECISE[name](roles="image", seed=0)(images)
    as_floats = PRECISE[name](roles="image", seed=0, value_range=(0, 65535))
    assert result.dtype == "uint16"
    np.testing.assert_allclose(result, as_floats(images.astype("float64")), atol=1)
    assert len(np.unique(np.array(result) % 257)) > 200
