"""A few steps of each experiment, on generated data whose classes are easy to learn."""

import argparse
import gzip
import math
import runpy
import struct
import sys

import keras
import numpy as np
import pytest
from PIL import Image

from tests.support import ROOT, pixels

FOLDER = ROOT / "examples/experiments"
sys.path.append(str(FOLDER))

import corruptions  # noqa: E402
import data_sets  # noqa: E402
import protocol  # noqa: E402
import recipes  # noqa: E402
import report  # noqa: E402

TRAINING = "--epochs 2 --width 8 --learning-rates 0.02"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, y = tmp_path_factory.mktemp("data"), np.arange(1050) % 2
    # Stripes, across or down, outlast flips, crops and any normalization.
    across = np.tile(np.arange(16)[:, None] // 2 % 2, 16)
    x = 128 * np.array([across, across.T], "uint8")[y] + pixels(1050, 16, 16) // 2
    # A tenth of the test labels are wrong, so a net that has learned scores 90%.
    arrays = {"x_train": x, "y_train": y, "x_test": x[:40]}
    np.savez(folder / "partial", **arrays)
    arrays["y_test"] = y[:40] ^ (np.arange(40) < 4)
    np.savez(folder / "images", **arrays)
    np.savez(folder / "floats", **arrays | {"x_train": x / 255})
    np.savez(folder / "sizes", **arrays | {"x_test": x[:40, 1:]})
    kinds = ("HUM\tWho is", "LOC\tWhere is")
    lines = [f"{kinds[n % 2]} w{n} ?\n" for n in range(1090)]
    (folder / "trec_train.tsv").write_text("".join(lines[:1050]))
    (folder / "trec_test.tsv").write_text("".join(lines[1050:]))
    return folder


@pytest.fixture
def experiment(files, tmp_path, monkeypatch, capsys):
    """Runs a script. Gives the results of its last protocol, and its table's rows."""
    found, run_protocol = [None], protocol.run

    def recorded(*arguments, **keywords):
        # XLA would take longer to compile than these runs take in all.
        found.append(run_protocol(*arguments, **keywords | {"xla": False}))
        return found[-1]

    def run(script, options, data="images.npz"):
        directory = tmp_path / "runs"
        arguments = ["--data", str(files / data), "--directory", str(directory)]
        arguments += f"--examples 1000 --held-out 50 --seeds 1 {options}".split()
        runpy.run_path(FOLDER / f"{script}.py")["main"](arguments)
        text = (directory / "results.md").read_text("utf-8")
        assert capsys.readouterr().out.endswith(text)
        with Image.open(directory / "plot.png") as plot:
            assert len(plot.getcolors()) > 20
        return found[-1], text

    monkeypatch.setattr(protocol, "run", recorded)
    return run


def figure(text, row, column=0):
    """A mean from the first row that starts with these words, and has no accuracy."""
    rows = [line for line in text.splitlines() if line.startswith(f"| {row} | ")]
    cells = next(one for one in rows if "%" not in one).removeprefix(f"| {row} | ")
    return float(cells.split("|")[column].split()[0])


def assert_all_learned(results, methods, accuracy=0.9):
    means = {name: outcome.mean for name, outcome in results.comparison.items()}
    assert means == pytest.approx(dict.fromkeys(methods.split(), accuracy), abs=0.03)


def last_runs(results):
    return {name: outcome.runs[-1] for name, outcome in results.comparison.items()}


@pytest.mark.slow
def test_init_histograms(experiment):
    _, text = experiment("init_histograms", "--width 200 --depth 4 --seeds 2")
    # Near 0 a tanh is linear, and each naive layer keeps a third of the variance.
    assert figure(text, "Naive | activation", 2) == pytest.approx(3**-1.5, rel=0.25)
    # Gradients lose at least that on their way down.
    assert figure(text, "Naive | gradient", 2) > 3**1.5
    assert figure(text, "Xavier | activation", 2) > 0.5


@pytest.mark.slow
def test_init_deep(experiment):
    results, text = experiment("init_deep", f"{TRAINING} --depth 6 --width 32")
    assert figure(text, "LSUV") == pytest.approx(1, abs=0.15)
    assert figure(text, "He") > 2 * figure(text, "Xavier")
    assert results.comparison["LSUV"].mean == pytest.approx(0.9)


@pytest.mark.slow
def test_init_residual(experiment):
    results, text = experiment("init_residual", f"{TRAINING} --depth 2 --seeds 2")
    assert figure(text, "Fixup") == pytest.approx(math.log(2), abs=1e-3)
    assert figure(text, "He") > 1
    assert results.comparison["Fixup"].mean == pytest.approx(0.9)


@pytest.mark.slow
def test_lstm_normalization(experiment):
    results, _ = experiment("lstm_normalization", f"{TRAINING} --methods Layer")
    assert_all_learned(results, "None Layer")
    for run in last_runs(results).values():
        assert run.measures["mean_loss"] == pytest.approx(np.mean(run.history["loss"]))
        assert run.measures["early"] == run.history["val_accuracy"][0]


@pytest.mark.slow
def test_lstm_dropout(experiment):
    options = f"{TRAINING} --rates 0.9 --methods semeniuta"
    results, _ = experiment("lstm_dropout", options, data=".")
    assert_all_learned(results, "none semeniuta", accuracy=1)
    losses = {n: np.mean(run.history["loss"]) for n, run in last_runs(results).items()}
    assert losses["semeniuta"] > losses["none"]


@pytest.mark.slow
def test_batch_size(experiment):
    options = "--learning-rates 0.1 --methods Renorm --batch-sizes 20 10"
    results, text = experiment("batch_size", f"{TRAINING} {options}")
    assert_all_learned(results, "Batch Renorm")
    assert "\nRenorm 20 " in text and "\nRenorm 10 " in text


@pytest.mark.slow
def test_mc_uncertainty(experiment):
    results, _ = experiment("mc_uncertainty", f"{TRAINING} --samples 4 --examples 500")
    assert_all_learned(results, "None MC-Dropout MC-DropConnect")
    plain, *sampled = (run.measures for run in last_runs(results).values())
    assert plain["wrong"] == 0
    for measures in sampled:
        assert measures["wrong"] > 0 and measures["sampled_accuracy"] == 0.9
        assert sum(measures["wrong_shares"]) == pytest.approx(100)


@pytest.mark.slow
def test_curriculum_dropout(experiment):
    results, _ = experiment("curriculum_dropout", f"{TRAINING} --rates 0.3")
    assert_all_learned(results, "None Dropout Anti-curriculum Curriculum")
    rates = {n: r.history.get("dropout_rate") for n, r in last_runs(results).items()}
    # Each epoch logs the last of its 20 steps.
    rising = 0.3 - 0.3 * np.exp(-np.arange(40) / 4)
    assert rates["Dropout"] == pytest.approx([0.3] * 2)
    assert rates["Curriculum"] == pytest.approx(rising[19::20])
    assert rates["Anti-curriculum"] == pytest.approx(rising[::-1][19::20])


@pytest.mark.slow
def test_augmentations(experiment):
    methods = "UncertaintySampling(ops=['Invert']) CutMix+Cutout(size=4)"
    results, _ = experiment("augmentations", f"{TRAINING} --methods {methods}")
    assert_all_learned(results, f"Baseline {methods}")
    plain, _, mixed = last_runs(results).values()
    assert mixed.history["loss"][-1] > 2 * plain.history["loss"][-1]
    assert 0.6 < plain.measures["corrupted"] <= 0.9


@pytest.mark.slow
def test_semi_supervised(experiment):
    options = f"{TRAINING} --methods UDA --examples 500 --held-out 500 --epochs 4"
    results, _ = experiment("semi_supervised", options)
    assert_all_learned(results, "Baseline UDA")
    assert last_runs(results)["UDA"].history["consistency"][-1] > 0


def linear(method):
    scale = keras.layers.Rescaling(1 / 64, -2)
    stack = [keras.Input((16, 16, 1)), scale, keras.layers.Flatten()]
    return keras.Sequential([*stack, keras.layers.Dense(2)])


@pytest.mark.slow
def test_validation_chooses_the_rate_and_a_directory_gains_seeds(files, tmp_path):
    data = data_sets.CIFAR_10.load(files / "images.npz", 1000, 50)

    def run(seeds, epochs=1):
        options = argparse.Namespace(methods=["a", "b"], learning_rates=[1e-9, 0.02])
        vars(options).update(examples=1000, directory=tmp_path)
        vars(options).update(seeds=seeds, epochs=epochs)
        return protocol.run(options, data, linear, batch_size=50, curves=False)

    first = run(seeds=1)
    assert first.chosen == {name: {"learning_rate": 0.02} for name in "ab"}
    # All validation labels are right.
    assert first.tried["b"][1] == ({"learning_rate": 0.02}, 1)
    second = run(seeds=2)
    assert_all_learned(second, "a b")
    assert len(list(tmp_path.glob("*/run-*"))) == 4 + 4
    for name, outcome in second.comparison.items():
        assert outcome.runs[0].seconds == first.comparison[name].runs[0].seconds
    with pytest.raises(SystemExit, match="epochs is 1"):
        run(seeds=2, epochs=2)


def test_a_method_without_a_drop_rate_tries_as_many_settings():
    options = argparse.Namespace(learning_rates=[0.1, 1], rates=[0.3, 0.5])
    assert len(protocol.grid(options, drops=True)) == 4
    plain = protocol.grid(options, drops=False)
    assert [one["learning_rate"] for one in plain] == [0.1, 0.06, 1, 0.6]


def test_a_cell_has_the_mean_and_the_deviation():
    assert report.spread([0.4, 0.41, 0.42], ".1%") == "41.0% ± 1.0%"
    assert report.spread([1, np.nan], ".1f") == "not finite in 1 of 2"


def test_idx_files_and_keras_give_the_same_disjoint_parts(tmp_path, monkeypatch):
    x, y = pixels(12, 3, 5), np.arange(12, dtype="uint8")
    for kind, array in {"images-idx3-ubyte": x, "labels-idx1-ubyte": y}.items():
        head = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        raw = head + array.tobytes()
        (tmp_path / f"train-{kind}.gz").write_bytes(gzip.compress(raw))
        (tmp_path / f"t10k-{kind}").write_bytes(raw)
    monkeypatch.setattr("keras.datasets.fashion_mnist.load_data", lambda: [(x, y)] * 2)
    read = data_sets.FASHION_MNIST.load(tmp_path, 8, 4)
    np.testing.assert_equal(read, data_sets.FASHION_MNIST.load(None, 8, 4))
    assert sorted([*read.train.y, *read.validation.y]) == list(y)
    np.testing.assert_array_equal(read.train.x[..., 0], x[read.train.y])


def test_no_question_is_in_two_parts(tmp_path):
    lines = [f"C{n}:fine What is w{n} ?\n" for n in range(5)]
    (tmp_path / "train_5500.label").write_text("".join(lines * 2))
    (tmp_path / "TREC_10.label").write_text(lines[0])
    read = data_sets.TREC.load(tmp_path, 2, 2)
    assert sorted(label for part in read for label in part.y) == [0, 1, 2, 3, 4]
    assert list(read.test.x[0, -5:]) == [0, 2, 3, 1, 4]
    with pytest.raises(ValueError, match="the 4 training examples"):
        data_sets.TREC.load(tmp_path, 3, 2)
    with pytest.raises(ValueError, match=r"train_5500\.label"):
        data_sets.TREC.load(None, 2, 2)


@pytest.mark.parametrize("channels", [1, 3])
def test_each_corruption_damages_an_image_and_leaves_it_recognizable(channels):
    ramp = np.linspace(40, 200, 16)[None, :, None, None]
    images = (ramp + pixels(2, 16, 16, channels) // 8).astype("uint8")
    again = corruptions.corrupt(images)
    for name, copy in corruptions.corrupt(images).items():
        assert (copy.shape, copy.dtype) == (images.shape, images.dtype)
        assert 0.7 < np.corrcoef(copy.ravel(), images.ravel())[0, 1] < 0.999, name
        np.testing.assert_array_equal(copy, again[name])


def test_every_augmentation_layer_can_be_named(files):
    parts = data_sets.CIFAR_10.load(files / "images.npz", 100, 50)
    for name in recipes.LAYERS:
        recipe = recipes.Recipe(recipes.parse(name), parts, epochs=8)
        assert type(recipe.technique(None, None)[0]).__name__ == name
        recipe.check(None)
    assert recipes.parse("AutoAugment+Cutout(size=2)") == [
        ("AutoAugment", {}),
        ("Cutout", {"size": 2}),
    ]


@pytest.mark.parametrize(
    "text", ["Cutuot", "Cutout(2)", "Cutout(size=n)", "Cutout+", "GMCEM+ISDA"]
)
def test_a_bad_name_is_refused(text):
    with pytest.raises(ValueError, match=r"no augmentation|do not nest"):
        recipes.parse(text)


@pytest.mark.parametrize(
    ("script", "options", "message"),
    [
        ("augmentations", "--methods Baseline Cutout(sise=2)", "sise"),
        ("augmentations", "--methods RandAugment(magnitude=99)", "magnitude"),
        ("augmentations", "--methods ISDA(foo=1)", "foo"),
        ("augmentations", "--methods Baseline(magnitude=3)", "takes no keywords"),
        ("augmentations", "--methods RandomCrop(size=2)", "shape (2, 2, 1)"),
        ("batch_size", "--batch-sizes 1001", "larger than --examples"),
        ("batch_size", "--batch-sizes 2 --width 6", "multiple of the 4 groups"),
        ("mc_uncertainty", "--samples 1", "at least 2"),
        ("mc_uncertainty", "--rates 1", "between 0 and 1"),
        ("init_deep", "--examples 1001", "more than the 1050 training examples"),
        ("init_deep", "--seeds 0", "at least 1"),
        ("init_deep", "--methods Naive", "invalid choice"),
        ("init_deep", "--data absent", "No such file"),
        ("init_deep", "--data trec_test.tsv", "neither an .npz file nor a folder"),
        ("init_deep", "--data partial.npz", "lacks y_test"),
        ("init_deep", "--data sizes.npz", "but the test images (15, 16, 1)"),
        ("init_deep", "--data floats.npz", "must be uint8"),
    ],
)
def test_a_script_refuses_before_it_writes(
    experiment, files, tmp_path, monkeypatch, capsys, script, options, message
):
    monkeypatch.chdir(files)
    with pytest.raises(SystemExit):
        experiment(script, options)
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()
