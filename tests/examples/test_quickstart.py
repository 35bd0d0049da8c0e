import keras
import numpy as np
import pytest
import quickstart
from PIL import Image

from examples import quickstart_data
from tests.augment.files.making import exif, save
from tests.support import pixels


def load(path, train_size=None):
    return quickstart_data.load(path, train_size, size=8, seed=0)


def dark_and_bright(count):
    labels = np.arange(count) % 2
    return pixels(count, 8, 8, 3) // 4 + 190 * labels[:, None, None, None], labels


def test_the_digits_are_100_balanced_images_and_all_others_are_held_out():
    data, test = load(None)
    assert data.images.shape == (100, 16, 16, 1)
    assert np.bincount(data.labels).tolist() == [10] * 10
    assert len(test.labels) == 1797 - 100


def test_an_npz_may_have_grey_floats_and_any_labels(tmp_path):
    images, labels = dark_and_bright(20)
    names = np.array(["cat", "dog"])[labels]
    np.savez(tmp_path / "a.npz", x_train=images[..., 0] / 255, y_train=names)
    data, test = load(tmp_path / "a.npz")
    assert (data.images.shape, test.images.shape) == ((16, 8, 8, 1), (4, 8, 8, 1))
    np.testing.assert_array_equal(data.images.min((1, 2, 3)) >= 190, data.labels)


@pytest.mark.parametrize("parts", [[""], ["train", "test"]], ids=["flat", "split"])
def test_a_folder_has_a_folder_per_class(tmp_path, parts):
    for part in parts:
        for index, (image, label) in enumerate(zip(*dark_and_bright(10), strict=True)):
            folder = tmp_path / part / ["dark", "light"][label]
            folder.mkdir(parents=True, exist_ok=True)
            keras.utils.save_img(folder / f"{index}.png", image, scale=False)
    splits = load(tmp_path)
    assert sum(len(split.labels) for split in splits) == 10 * len(parts)
    for split in splits:
        np.testing.assert_array_equal(split.images.min((1, 2, 3)) >= 190, split.labels)


def test_a_folder_is_read_upright_in_any_format_and_without_aliasing(tmp_path):
    stripes = np.tile(np.uint8([0, 0, 255, 0, 0]), (320, 64))
    half = np.uint8(255) * (np.arange(80) < 40) * np.ones((60, 1), "uint8")
    for index in range(5):
        save(tmp_path / f"stripes/{index}.tif", stripes)
        save(tmp_path / f"turned/{index}.webp", half, exif=exif(6), lossless=True)
    data, _ = load(tmp_path)
    np.testing.assert_allclose(data.images[data.labels == 0].mean(), 51, atol=1)
    turned = data.images[data.labels == 1]
    assert turned[:, :3].min() == 255 and turned[:, 5:].max() == 0


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": pixels(4, 8, 8)}, "needs x_train and y_train"),
        ({"x_train": pixels(4, 64), "y_train": np.arange(4)}, r"shape \(4, 64\)"),
        ({"x_train": pixels(4, 8, 8), "y_train": np.arange(3)}, "differ in length"),
        ({"x_train": -np.ones((4, 8, 8)), "y_train": np.arange(4)}, "must lie in"),
    ],
)
def test_a_wrong_npz_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "a.npz")


@pytest.mark.slow
def test_it_prints_the_comparison_and_saves_its_plot(tmp_path, monkeypatch, capsys):
    # The classes are mirror images of each other, so flips leave nothing to learn.
    labels = np.arange(200) % 2
    is_lit = (np.arange(8) < 4)[:, None] == labels[:, None, None, None]
    images = pixels(200, 8, 8, 1) // 4 + 190 * is_lit
    np.savez(tmp_path / "a.npz", x_train=images, y_train=labels)
    arguments = ["examples/quickstart.py", "--data", tmp_path / "a.npz", "--seed", 1]
    arguments += ["--train-size", 40, "--steps", 40, "--output", tmp_path / "plot.png"]
    monkeypatch.setattr("sys.argv", list(map(str, arguments)))
    quickstart.main()
    output = capsys.readouterr().out
    assert "40 training images, 160 held out." in output
    table = output[output.index("Technique") :].splitlines()[1:5]
    scores = {row.split()[0]: float(row.split()[1]) for row in table}
    assert scores.pop("Flip") < 0.9
    assert scores == {"baseline": 1, "RandAugment": 1, "Dropout": 1}
    assert np.ptp(Image.open(tmp_path / "plot.png")) == 255
