import runpy

import numpy as np
import pytest

from tests.support import ROOT, normal, pixels, python

pytestmark = pytest.mark.slow


def run(script, *arguments):
    runpy.run_path(ROOT / "examples" / script)["main"](list(map(str, arguments)))


def figures(text, column=2):
    rows = [line.split("|") for line in text.splitlines() if line.startswith("| ")]
    return [float(row[column]) for row in rows[1:]]


def test_the_smote_example_finds_a_class_that_stands_apart(tmp_path, capsys):
    y = np.arange(600) < 30
    table = np.c_[normal(600, 2) + 6 * y[:, None], y]
    np.savetxt(tmp_path / "table.csv", table, delimiter=",", header="a,b,label")
    run(
        "smote_mammography.py",
        "--data",
        tmp_path / "table.csv",
        "--seeds",
        1,
        "--epochs",
        9,
    )
    assert figures(capsys.readouterr().out) == pytest.approx([1] * 4, abs=0.05)


def test_the_text_example_runs_all_three_methods(tmp_path):
    file = tmp_path / "questions"
    file.write_text("HUM:ind Who is the king ?\nLOC:city Where is the house ?\n" * 8)
    output = python(
        "examples/text_augmentation_trec.py",
        *("--data", file, file, "--seeds", 1, "--variants", 1),
        *("--translators", "google/flan-t5-small", "google/flan-t5-small"),
        *(
            "--prefixes",
            "translate English to German: ",
            "translate German to English: ",
        ),
    )
    assert figures(output) == [100] * 3


def test_the_experiment_runs_a_few_steps_of_each_method(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples/experiments")
    x, y = pixels(20, 8, 8, 3), np.arange(20) % 2
    np.savez(tmp_path / "data.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    options = ["--epochs", 2, "--search-epochs", 3, "--trials", 2, "--seeds", 1]
    run(
        "experiments/learned_augmentation.py", "--data", tmp_path / "data.npz", *options
    )
    table, by_seed = capsys.readouterr().out.split("By seed")
    assert by_seed.count("%") == 5 and "failed" not in table


def test_the_benchmarks_run_and_diagonal_isda_stays_under_2_gb(capsys):
    run("benchmarks/tabular.py", "--rows", 20_000, "--rounds", 1)
    assert min(figures(capsys.readouterr().out, 5)) > 0
    output = python("examples/benchmarks/training.py", "--turns", 1, "--trials", 5)
    assert "MB at trial 5" in output
    assert int(output.split("a peak of ")[1].split()[0].replace(",", "")) < 2000
