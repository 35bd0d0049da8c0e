"""A few steps of each experiment, on generated data whose classes are easy to learn."""

import json
import math
import runpy

import numpy as np
import pytest
from PIL import Image

from tests.support import ROOT, pixels

pytestmark = pytest.mark.slow
FOLDER = ROOT / "examples/experiments"
TRAINING = "--epochs 10 --width 8 --learning-rates 0.02"


@pytest.fixture
def experiment(tmp_path, monkeypatch, capsys):
    """Runs a script, and resumes it without its last run. Gives the runs by method."""
    monkeypatch.syspath_prepend(FOLDER)
    y = np.arange(200) % 2
    # Stripes, across or down, outlast flips, crops and any normalization.
    across = np.tile(np.arange(16)[:, None] // 2 % 2, 16)
    x = 128 * np.array([across, across.T], "uint8")[y] + pixels(200, 16, 16) // 2
    noisy = y[:40] ^ (np.arange(40) < 4)
    np.savez(tmp_path / "images", x_train=x, y_train=y, x_test=x[:40], y_test=noisy)
    kinds = ("HUM\tWho is", "LOC\tWhere is")
    lines = [f"{kinds[n % 2]} w{n} ?\n" for n in range(240)]
    (tmp_path / "trec_train.tsv").write_text("".join(lines[:200]))
    (tmp_path / "trec_test.tsv").write_text("".join(lines[200:]))
    directory = tmp_path / "runs"

    def run(script, options, data="images.npz"):
        main = runpy.run_path(FOLDER / f"{script}.py")["main"]
        arguments = ["--data", str(tmp_path / data), "--directory", str(directory)]
        arguments += f"--examples 100 --held-out 50 --seeds 2 {options}".split()
        main(arguments)
        printed = capsys.readouterr().out
        assert " ± " in printed
        assert printed == (directory / "results.md").read_text("utf-8")
        with Image.open(directory / "plot.png") as plot:
            assert len(plot.getcolors()) > 20

        paths = sorted(directory.glob("*.run.json"), key=lambda p: p.stat().st_mtime_ns)
        records = [json.loads(path.read_text()) for path in paths]
        paths[-1].unlink()
        main(arguments)
        resumed = capsys.readouterr()
        assert resumed.err.count(" seed ") == 1
        # The model is new this time, so nothing was left over from the run before.
        assert paths[-1].read_text() == json.dumps(records[-1])
        assert resumed.out == printed

        with pytest.raises(SystemExit):
            main([*arguments, "--examples", "99"])
        assert "examples is 100, and this one's is 99" in capsys.readouterr().err
        runs = {}
        for record in records:
            runs.setdefault(record["method"], []).append(record["result"])
        assert all(results[0] != results[-1] for results in runs.values())
        return {method: results[-1] for method, results in runs.items()}

    return run


def assert_all_learned(runs, count):
    assert len(runs) == count
    assert {
        name: run["validation"] for name, run in runs.items() if run["validation"] < 90
    } == {}


def test_init_histograms(experiment):
    runs = experiment("init_histograms", "--width 200 --depth 4")
    naive, xavier = (runs[name]["activation"] for name in ("Naive", "Xavier"))
    # Near 0 a tanh is linear, and each naive layer keeps a third of the variance.
    assert naive[3] / naive[2] == pytest.approx(3**-0.5, rel=0.15)
    assert xavier[3] / xavier[2] > 0.8
    gradients = runs["Naive"]["gradient"]
    assert gradients[2] / gradients[3] == pytest.approx(3**-0.5, rel=0.15)


def test_init_deep(experiment):
    runs = experiment("init_deep", f"{TRAINING} --depth 10 --width 32 --epochs 20")
    assert runs["LSUV"]["scale"] == pytest.approx(1, abs=0.1)
    assert runs["He"]["scale"] > 2 * runs["Xavier"]["scale"]
    assert runs["LSUV"]["validation"] > 90


def test_init_residual(experiment):
    runs = experiment("init_residual", f"{TRAINING} --depth 6")
    assert runs["Fixup"]["first_loss"] == pytest.approx(math.log(2))
    assert runs["He"]["first_loss"] > 1 and runs["Fixup"]["validation"] > 90


def test_lstm_normalization(experiment):
    runs = experiment("lstm_normalization", f"{TRAINING} --methods Batch None")
    assert_all_learned(runs, 2)
    assert runs["Batch"]["mean_loss"] != runs["None"]["mean_loss"]


def test_lstm_dropout(experiment):
    options = f"{TRAINING} --rates 0.9 --methods semeniuta none"
    runs = experiment("lstm_dropout", options, data=".")
    assert_all_learned(runs, 2)
    losses = {name: np.mean(run["history"]["loss"]) for name, run in runs.items()}
    assert losses["semeniuta"] > losses["none"]


def test_batch_size(experiment):
    options = "--learning-rates 0.1 --methods Renorm Batch"
    assert_all_learned(experiment("batch_size", f"{TRAINING} {options}"), 4)


def test_mc_uncertainty(experiment):
    options = "--epochs 4 --samples 4 --learning-rates 1e20 0.02"  # The first diverges.
    runs = experiment("mc_uncertainty", f"{TRAINING} {options}")
    assert_all_learned(runs, 3)
    assert runs["None"]["wrong"] == 0
    for name in ("MC-Dropout", "MC-DropConnect"):
        assert runs[name]["wrong"] > 0 and runs[name]["test"] == 90
        assert sum(runs[name]["wrong_shares"]) == pytest.approx(100)


def test_curriculum_dropout(experiment):
    runs = experiment("curriculum_dropout", f"{TRAINING} --rates 0.3")
    assert_all_learned(runs, 4)
    rates = {name: run["history"]["dropout_rate"] for name, run in runs.items()}
    assert rates["None"] == [0] * 20 and rates["Dropout"] == pytest.approx([0.3] * 20)
    assert rates["Curriculum"] == pytest.approx(0.3 - 0.3 * np.exp(-np.arange(20) / 2))
    assert rates["Anti-curriculum"] == pytest.approx(rates["Curriculum"][::-1])


def test_augmentations(experiment):
    methods = "UncertaintySampling(ops=['Invert']) CutMix+Cutout(size=4) Baseline"
    runs = experiment("augmentations", f"{TRAINING} --seeds 2 --methods {methods}")
    assert_all_learned(runs, 3)
    losses = {name: run["history"]["loss"][-1] for name, run in runs.items()}
    assert losses["CutMix+Cutout(size=4)"] > 2 * losses["Baseline"]
    assert 60 < runs["Baseline"]["corrupted"] <= runs["Baseline"]["test"]
