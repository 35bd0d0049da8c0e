import runpy

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_the_trec_example_reads_both_formats_and_plots(tmp_path, capsys):
    train, test, image = (tmp_path / name for name in ("train", "test", "plot.png"))
    train.write_text("HUM:ind Who is it ?\nLOC:city Where is it ?\n" * 4)
    test.write_text("HUM\tWho was that ?\nLOC\tWhere ?\n")
    main = runpy.run_path(ROOT / "examples/mc_dropout_trec.py")["main"]
    main(list(map(str, ["--data", train, test, "--epochs", 1, "--plot", image])))
    assert "| 30 MC samples | " in capsys.readouterr().out
    assert image.stat().st_size


@pytest.mark.slow
def test_the_calibration_example_keeps_the_accuracy_and_the_coverage(capsys):
    main = runpy.run_path(ROOT / "examples/calibration.py")["main"]
    main(["--epochs=1", "--samples=2", "--splits=20", "--seeds=1"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[-5:]]
    assert rows[0][1] == rows[-1][1]
    assert float(rows[-1][4]) == pytest.approx(0.9, abs=0.03)


@pytest.mark.slow
def test_the_benchmark_counts_one_trace_and_one_compile(capsys):
    runpy.run_path(ROOT / "examples/benchmarks/uncertainty.py")["compare"]([5])
    ours, loop = (row.split(" | ") for row in capsys.readouterr().out.splitlines()[2:])
    assert ours[4:6] == ["1", "1"]
    assert loop[5] == "2"
