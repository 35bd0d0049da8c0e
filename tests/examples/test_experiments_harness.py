"""The protocol that all experiments share."""

import gzip
import runpy
import struct
import sys

import numpy as np
import pytest
from scipy import stats

from tests.support import ROOT, pixels

sys.path.append(str(ROOT / "examples/experiments"))

from harness import corruptions, data, recipes, report
from harness.study import Outcome, Study


@pytest.fixture
def study(tmp_path):
    x, y = pixels(30, 4, 4), np.arange(30) % 3
    np.savez(tmp_path / "data", x_train=x, y_train=y, x_test=x[:6], y_test=y[:6])
    np.savez(tmp_path / "other", x_train=~x, y_train=y, x_test=x[:6], y_test=y[:6])
    np.savez(tmp_path / "floats", x_train=x / 255, y_train=y, x_test=x, y_test=y)
    np.savez(tmp_path / "sizes", x_train=x, y_train=y, x_test=x[:, 1:], y_test=y)
    np.savez(tmp_path / "partial", x_train=x, y_train=y)
    (tmp_path / "text").write_text("no arrays")

    def make(*arguments, name="toy", file="data.npz", directory="runs"):
        paths = ["--data", tmp_path / file, "--directory", tmp_path / directory]
        return Study(
            *(name, "", [*map(str, [*paths, *arguments])], data.CIFAR_10, ["a", "b"]),
            seeds=3,
            examples=20,
            held_out=10,
            learning_rates=[0.1, 0.2],
            rates=[0.3, 0.5],
        )

    return make


def test_validation_chooses_the_setting_and_every_seed_counts(study):
    def train(method, setting, seed):
        rate = setting["learning_rate"]
        return {"validation": rate, "test": seed - rate}

    made = study()
    assert len(made.grid()) == len(made.grid(drops=True)) == 4
    outcome = made.compare({"a": made.grid()}, train)["a"]
    assert outcome.setting == {"learning_rate": 0.2}
    np.testing.assert_allclose(outcome["test"], [-0.2, 0.8, 1.8])


def test_a_stopped_study_goes_on_and_may_gain_seeds(study):
    calls = []

    def train(method, setting, seed):
        calls.append(seed)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return {"validation": 1, "test": seed}

    with pytest.raises(KeyboardInterrupt):
        study().compare({"a": [{}]}, train)
    outcome = study("--seeds", 4).compare({"a": [{}]}, train)["a"]
    assert calls == [0, 1, 2, 2, 3] and list(outcome["test"]) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (["--examples", 10], {}, "examples is 20, and this one's is 10"),
        ([], {"file": "other.npz"}, "another experiment: its data is"),
        ([], {"name": "another"}, "is 'toy', and this one's is 'another'"),
        ([], {"directory": "."}, "but no experiment"),
        (["--examples", 21], {}, "more than the 30 training examples"),
        (["--seeds", 0], {}, "at least 1"),
        (["--rates", 1], {}, "between 0 and 1"),
        (["--methods", "c"], {}, "invalid choice"),
        ([], {"file": "absent"}, "No such file"),
        ([], {"file": "text"}, "neither an .npz file nor a folder"),
        ([], {"file": "partial.npz"}, "lacks x_test, y_test"),
        ([], {"file": "sizes.npz"}, "but the test images (3, 4, 1)"),
        ([], {"file": "floats.npz"}, "must be uint8"),
    ],
)
def test_what_is_refused(study, capsys, arguments, keywords, message):
    study()
    with pytest.raises(SystemExit):
        study(*arguments, **keywords)
    assert message in capsys.readouterr().err


def test_idx_files_and_keras_give_the_same_disjoint_parts(tmp_path, monkeypatch):
    x, y = pixels(12, 3, 5), np.arange(12, dtype="uint8")
    for kind, array in {"images-idx3-ubyte": x, "labels-idx1-ubyte": y}.items():
        head = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        raw = head + array.tobytes()
        (tmp_path / f"train-{kind}.gz").write_bytes(gzip.compress(raw))
        (tmp_path / f"t10k-{kind}").write_bytes(raw)
    monkeypatch.setattr("keras.datasets.fashion_mnist.load_data", lambda: [(x, y)] * 2)
    read = data.FASHION_MNIST.load(tmp_path, 8, 4)
    assert read.digest() == data.FASHION_MNIST.load(None, 8, 4).digest()
    assert sorted([*read.train.y, *read.validation.y]) == list(y)
    np.testing.assert_array_equal(read.train.x[..., 0], x[read.train.y])


def test_no_question_is_in_two_parts(tmp_path):
    lines = [f"C{n}:fine What is w{n} ?\n" for n in range(5)]
    (tmp_path / "train_5500.label").write_text("".join(lines * 2))
    (tmp_path / "TREC_10.label").write_text(lines[0])
    read = data.TREC.load(tmp_path, 2, 2)
    assert sorted(label for part in read for label in part.y) == [0, 1, 2, 3, 4]
    assert list(read.test.x[0, -5:]) == [0, 2, 3, 1, 4]
    with pytest.raises(ValueError, match="the 4 training examples"):
        data.TREC.load(tmp_path, 3, 2)
    with pytest.raises(ValueError, match=r"train_5500\.label"):
        data.TREC.load(None, 2, 2)


def test_verdicts_follow_welch():
    scores = {"a": [50, 51, 53], "b": [49, 52, 50.5, 48], "c": [40, 41, 42]}
    outcomes = {k: Outcome({}, [{"test": s} for s in v], []) for k, v in scores.items()}
    low, high = stats.ttest_ind(
        scores["a"], scores["b"], equal_var=False
    ).confidence_interval()
    pairs = [("a", "b"), ("a", "c"), ("c", "a"), ("a", "not run")]
    rows = report.differences(outcomes, pairs).splitlines()[2:]
    verdicts = [row.split(" | ")[1] for row in rows]
    assert verdicts == ["within noise", "higher", "lower"]
    assert f"{low:+.1f} to {high:+.1f}" in rows[0]
    assert report.spread(outcomes["c"]["test"]) == "41.0 ± 1.0"
    assert report.spread(np.array([1, np.nan])) == "not finite in 1 of 2"


@pytest.mark.parametrize("channels", [1, 3])
def test_each_corruption_damages_an_image_and_leaves_it_recognizable(channels):
    ramp = np.linspace(40, 200, 16)[None, :, None, None]
    images = (ramp + pixels(2, 16, 16, channels) // 8).astype("uint8")
    again = corruptions.corrupt(images)
    for name, copy in corruptions.corrupt(images).items():
        assert (copy.shape, copy.dtype) == (images.shape, images.dtype)
        assert 0.7 < np.corrcoef(copy.ravel(), images.ravel())[0, 1] < 0.999, name
        np.testing.assert_array_equal(copy, again[name])


def test_every_augmentation_layer_can_be_named(study):
    parts = study().data
    for name in recipes.LAYERS:
        recipe = recipes.Recipe(recipes.parse(name), parts, epochs=8)
        assert type(recipe.augmentation(None, 0).layers[-1]).__name__ == name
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
        ("batch_size", "--batch-sizes 21", "larger than --examples"),
        ("batch_size", "--batch-sizes 2 --width 6", "multiple of the 4 groups"),
        ("mc_uncertainty", "--samples 1", "at least 2"),
    ],
)
def test_a_script_refuses_before_it_writes(
    study, tmp_path, capsys, script, options, message
):
    main = runpy.run_path(ROOT / f"examples/experiments/{script}.py")["main"]
    paths = ["--data", str(tmp_path / "data.npz"), "--directory", str(tmp_path / "new")]
    with pytest.raises(SystemExit):
        main([*paths, "--examples", "20", "--held-out", "10", *options.split()])
    assert message in capsys.readouterr().err
    assert not (tmp_path / "new").exists()
