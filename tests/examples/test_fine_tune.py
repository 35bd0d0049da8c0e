"""A few steps of the fine-tuning example, from small presets and on generated files."""

import re
import runpy
import sys

import keras
import numpy as np
import pytest

from tests.augment.files.making import save
from tests.real_models import models
from tests.support import ROOT, pixels

main = runpy.run_path(ROOT / "examples/fine_tune.py")["main"]


@pytest.fixture
def photos(tmp_path):
    for index, image in enumerate(pixels(10, 40, 48, 3) // 4):
        save(tmp_path / f"photos/dark/{index}.jpg", image)
        save(tmp_path / f"photos/light/{index}.jpg", image + 190)
    return tmp_path / "photos"


def small_resnet():
    hub = models.hub()
    backbone = hub.models.ResNetBackbone(
        input_conv_filters=[64],
        input_conv_kernel_sizes=[3],
        stackwise_num_filters=[64],
        stackwise_num_blocks=[1],
        stackwise_num_strides=[1],
        block_type="basic_block",
    )
    converter = hub.layers.ResNetImageConverter((32, 32), scale=1 / 127.5, offset=-1)
    preprocessor = hub.models.ResNetImageClassifierPreprocessor(converter)
    return hub.models.ResNetImageClassifier(backbone, 3, preprocessor=preprocessor)


def run(model, photos, *options):
    """Fine-tunes the model as a preset, and loads what was saved."""
    preset, output = photos.parent / "preset", photos.parent / "new/model.keras"
    model.save_to_preset(preset)
    paths = ["--data", photos, "--preset", preset, "--output", output]
    main([*map(str, paths), "--head-epochs", "2", "--epochs", "1", *options])
    return keras.saving.load_model(output)


def weights(model, name):
    return [weight.numpy() for weight in model.backbone.weights if weight.name == name]


@pytest.mark.slow
@pytest.mark.parametrize("is_plain", [False, True], ids=["recipe", "plain"])
def test_it_trains_the_base_and_saves_a_model_of_raw_pixels(photos, is_plain, capsys):
    before = small_resnet()
    without = ["--without", "RandAugment", "freeze_batch_norm"] if is_plain else []
    after = run(before, photos, "--size", "16", *without)

    printed = capsys.readouterr().out
    assert "16 training images, 4 held out." in printed
    assert re.findall(r"(.*): held-out accuracy", printed) == ["Head", "Whole model"]
    assert "Its classes: dark, light." in printed
    assert isinstance(after, type(before))
    x = pixels(2, 16, 16, 3)
    np.testing.assert_allclose(after.predict(x), after(x / 127.5 - 1), atol=1e-5)
    np.testing.assert_allclose(after.predict(x).sum(1), [1, 1], atol=1e-5)

    def changed(name):
        pairs = zip(weights(before, name), weights(after, name), strict=True)
        return {not np.array_equal(*pair) for pair in pairs}

    assert changed("kernel") == {True}
    assert changed("moving_mean") == changed("gamma") == {is_plain}


@pytest.mark.slow
def test_a_transformer_trains_at_its_own_size_and_no_other(photos, capsys):
    model = models.vit()[0]
    assert run(model, photos).predict(pixels(1, 24, 24, 3)).shape == (1, 2)
    with pytest.raises(SystemExit):
        run(model, photos, "--size", "32")
    assert "takes only --size 16, not 32" in capsys.readouterr().err


def test_without_keras_hub_it_says_what_to_install(photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    with pytest.raises(SystemExit, match="pip install keras-hub"):
        main(["--data", str(photos)])


@pytest.mark.parametrize(
    ("folder", "options", "message"),
    [
        ("dark", [], "needs a folder for each of its classes"),
        ("missing", [], "missing"),
        (".", ["--held-out", "20"], "20"),
        (".", ["--output", "model.h5"], "must end in .keras"),
    ],
)
def test_mistakes_are_named_before_training(photos, folder, options, message, capsys):
    with pytest.raises(SystemExit):
        main(["--data", str(photos / folder), *options])
    assert message in capsys.readouterr().err.split("error:")[1]
