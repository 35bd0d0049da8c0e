"""The native form beside XLA: the same results, and each in its own places."""

import importlib.util
import os
import types

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_hidden import augment as A
from keras_hidden.augment._native import _library
from keras_hidden.augment.kernels import _form
from tests.augment.kernels.test_forms import BUDGET
from tests.support import op_types, pixels

needs_kernels = pytest.mark.skipif(
    not _library.load().ops, reason="they were not built"
)

# Each layer, and by how many levels its forms may differ.
LAYERS = {
    "rand": (lambda: A.RandAugment(3, 20, probability=0.9, seed=0), 0),
    "bilinear": (lambda: A.TrivialAugment(interpolation="bilinear", seed=0), 1),
    "jitter": (lambda: A.ColorJitter(0.4, 0.4, 0.4, 0.5, probability=0.8, seed=0), 1),
    "auto": (lambda: A.AutoAugment("imagenet", seed=0), 0),
    "budget": (lambda: A.AutoAugment(BUDGET, seed=0), 0),
    "resized_crop": (lambda: A.RandomResizedCrop((9, 40), seed=0), 1),
    "no_try_fits": (
        lambda: A.RandomResizedCrop(9, area=(0.7, 1), ratio=(2, 3), seed=0),
        1,
    ),
    "pad": (lambda: A.Resize((10, 10), fit="pad"), 1),
    "crop": (lambda: A.RandomCrop(20, 5, seed=0), 0),
    "flip": (lambda: A.RandomFlip("horizontal_and_vertical", seed=0), 0),
    "affine": (lambda: A.RandomAffine(40, zoom=0.3, probability=0.8, seed=0), 1),
    "sharpness": (lambda: A.RandomSharpness(probability=0.5, seed=0), 0),
    "cutout": (lambda: A.Cutout(8, seed=0), 0),
    "erasing": (lambda: A.RandomErasing(probability=0.7, seed=0), 0),
    "mixing": (lambda: A.OneOf([A.MixUp(0.8, 7), A.CutMix(1.0, 7)], seed=0), 1),
    "normalize": (A.Normalize, 0),
    "perspective": (lambda: A.RandomPerspective(probability=0.8, seed=0), 1),
    "elastic": (lambda: A.RandomElastic(1, border="reflect", seed=0), 1),
    "blur": (lambda: A.GaussianBlur((0, 7), probability=0.8, seed=0), 1),
    "noise": (lambda: A.GaussianNoise(20, probability=0.8, seed=0), 1),
    "salt": (lambda: A.SaltAndPepper(0.3, salt_share=0.2, seed=0), 0),
    "pca": (lambda: A.FancyPCA(1, covariance="imagenet", probability=0.8, seed=0), 1),
    "aug_mix": (lambda: A.AugMix(8, probability=0.8, seed=0), 1),
}

IN_FLOATS = ("blur", "noise", "pca")


def native_ops(graph):
    return {name for name in op_types(graph) if name.startswith("KerasHidden")}


def in_form(form, monkeypatch, function):
    monkeypatch.setenv(_form.VARIABLE, form)
    return tf.nest.map_structure(np.asarray, function())


@needs_kernels
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("name", LAYERS)
def test_one_seed_gives_the_same_results_in_every_form(name, dtype, monkeypatch):
    make, levels = LAYERS[name]
    data = {"images": pixels(64, 19, 27, 3).astype(dtype), "labels": np.arange(64) % 7}
    if dtype == "float32":
        data["images"] = data["images"] * np.float32(0.99)
    elif name in ("rand", "crop", "affine", "pad"):
        data["segmentation_masks"] = pixels(64, 19, 27, seed=1).astype("int32") * 99
    native, portable, xla = (
        in_form(form, monkeypatch, lambda: make()(data))
        for form in ("native", "portable", "xla")
    )
    for key, result in native.items():
        np.testing.assert_array_equal(result, portable[key])
        assert result.dtype == xla[key].dtype
        if name in IN_FLOATS and dtype == "float32":
            # The inverse error function magnifies rounding in the rarest draws.
            assert np.quantile(abs(1.0 * result - xla[key]), 0.9999) <= 0.01
            levels = 1 if name == "noise" else 0.01
        tolerance = {"images": max(levels, 1e-3), "labels": 1e-5}.get(key, 0)
        np.testing.assert_allclose(1.0 * result, xla[key], atol=tolerance)
    assert not np.array_equal(native["images"], data["images"])


@needs_kernels
@pytest.mark.parametrize("name", LAYERS)
def test_tf_data_gets_native_ops_and_no_xla(name, monkeypatch):
    monkeypatch.delenv(_form.VARIABLE, raising=False)
    stream = LAYERS[name][0]().stream((pixels(4, 19, 27, 3), np.arange(4)))
    assert native_ops(stream)
    assert b"_XlaMustCompile" not in stream._as_serialized_graph().numpy()


def test_a_model_a_function_and_an_export_hold_no_native_op(tmp_path):
    layer = A.Compose([A.Resize(6), A.RandomFlip(), A.Normalize()])
    x = pixels(2, 8, 8, 3).astype("float32")
    model = keras.Sequential([keras.Input((8, 8, 3)), layer])
    function = tf.function(lambda x: layer(x, training=False), autograph=False)
    data = tf.data.Dataset.from_tensors(x)
    # The function is first traced inside tf.data, and then used outside it.
    assert not native_ops(data.map(function)) | native_ops(data.map(model))
    assert not native_ops(function.get_concrete_function(tf.constant(x)).graph)
    model.export(tmp_path / "exported", verbose=False)
    assert b"KerasHidden" not in (tmp_path / "exported/saved_model.pb").read_bytes()


def test_gradients_flow_through_a_direct_call_and_through_one_in_tf_data():
    layer, x = A.Normalize(0.5, 0.25), tf.ones((1, 2, 2, 3)) * 99

    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        return tape.gradient(y, x)

    with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as forward:
        y = layer(x)
    mapped = tf.data.Dataset.from_tensors(x).map(gradient).get_single_element()
    for result in (gradient(x), forward.jvp(y), mapped):
        np.testing.assert_allclose(result, 1 / (255 * 0.25), rtol=1e-6)


@needs_kernels
def test_the_callers_tensor_is_never_changed():
    images = pixels(8, 224, 224, 3)
    tensor = tf.constant(images)
    A.Compose([A.RandomFlip(), A.RandAugment(), A.RandomErasing()])(tensor)
    np.testing.assert_array_equal(tensor, images)


@needs_kernels
@pytest.mark.parametrize(("setting", "form"), [("portable",) * 2, ("looped", "xla")])
def test_form_names_the_setting_that_forced_it(setting, form, monkeypatch):
    monkeypatch.setenv(_form.VARIABLE, setting)
    assert A.kernels.form() == f"{form}: KERAS_HIDDEN_KERNELS is {setting!r}"


def test_without_the_library_xla_serves_and_says_why(monkeypatch):
    monkeypatch.delenv(_form.VARIABLE, raising=False)
    missing = _library.Library(problem="they are missing")
    monkeypatch.setattr(_library, "load", lambda: missing)
    image = pixels(4, 4, 3)
    np.testing.assert_array_equal(A.kernels.invert(image), 255 - image)
    assert A.kernels.form() == "xla: they are missing"
    monkeypatch.setenv(_form.VARIABLE, "native")
    with pytest.raises(RuntimeError, match="'native', but they are missing"):
        A.kernels.invert(image)


def test_a_damaged_library_is_a_reason_and_no_error(tmp_path, monkeypatch):
    (tmp_path / "kernels.so").write_bytes(b"not a library")
    spec = types.SimpleNamespace(origin=str(tmp_path / "kernels.so"))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: spec)
    library, problem = _library.load.__wrapped__()
    assert library is None and "cannot be loaded" in problem and "kernels.so" in problem


@pytest.mark.skipif("CI" not in os.environ, reason="elsewhere there may be no compiler")
def test_the_install_has_built_the_kernels():
    assert _library.load().problem == ""


VOLUMES = {
    "affine": lambda: A.RandomAffine(30, zoom=0.2, probability=0.7),
    "slices": lambda: A.RandomAffine(30, axes=["depth"]),
    "elastic": lambda: A.RandomElastic(1, cells=2),
    "flip": lambda: A.RandomFlip("all"),
    "crop": lambda: A.RandomCrop(5),
}


@needs_kernels
@pytest.mark.parametrize("name", VOLUMES)
def test_volumes_and_their_masks_are_the_same_in_every_form(name, monkeypatch):
    data = np.float32(pixels(8, 6, 7, 9, 1)), pixels(8, 6, 7, 9, seed=1)

    def augment():
        return A.Compose([VOLUMES[name]()], roles=("volume", "mask"), seed=0)(data)

    native, xla = (in_form(form, monkeypatch, augment) for form in ("native", "xla"))
    np.testing.assert_allclose(native[0], xla[0], atol=0.01)
    np.testing.assert_array_equal(native[1], xla[1])


@needs_kernels
@pytest.mark.parametrize("kind", ["series", "image"])
def test_spec_augment_is_the_same_in_every_form(kind, monkeypatch):
    data = 1 + np.float32(pixels(16, 30, 12, *[2] * (kind == "image")))

    def augment():
        return A.SpecAugment(9, 4, roles=kind, probability=0.7, seed=0)(data)

    native, xla = (in_form(form, monkeypatch, augment) for form in ("native", "xla"))
    np.testing.assert_array_equal(native, xla)
    assert 0.1 < np.mean(native == 0) < 0.6


@pytest.mark.parametrize("warp", [lambda: A.RandomAffine(30), A.RandomPerspective])
def test_a_flip_and_a_warp_in_one_pass_give_what_two_passes_give(warp):
    data = pixels(32, 19, 27, 3), pixels(32, 19, 27, seed=1)
    flip, options = A.RandomFlip("all", probability=0.8), {"roles": ("image", "mask")}
    options |= {"probability": 0.8, "seed": 0}
    fused = A.Compose([flip, warp()], **options)(data)
    # A group around the flip keeps it apart, and draws nothing of its own.
    apart = A.Compose([A.Compose([flip]), warp()], **options)(data)
    np.testing.assert_allclose(np.float32(fused[0]), apart[0], atol=1)
    np.testing.assert_array_equal(fused[1], apart[1])
