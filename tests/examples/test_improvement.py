import re
import runpy

import numpy as np
import pytest

from tests.support import ROOT, normal

pytestmark = pytest.mark.slow


def test_both_searches_are_tested_on_a_table(tmp_path, monkeypatch, capsys):
    script = ROOT / "examples/experiments/improvement.py"
    monkeypatch.syspath_prepend(script.parent)
    x, path = normal(400, 6), tmp_path / "table.csv"
    np.savetxt(path, np.c_[x, x[:, 0] > 1], delimiter=",", header="names")
    sizes = ["--trials", "6", "--seeds", "1", "--epochs", "1"]
    places = ["--data", str(path), "--directory", str(tmp_path)]
    runpy.run_path(script)["main"](["mammography", "--random", *sizes, *places])
    tested = capsys.readouterr().out.partition("On the test set:")[2]
    rows = re.findall(r"^(\w+) +(0\.\d+)", tested, re.M)
    assert [name for name, _ in rows[:3]] == ["baseline", "improve", "random"]
    # Keras's area under the curve, and scikit-learn's average precision.
    assert float(rows[0][1]) == pytest.approx(float(rows[3][1]), abs=0.05)


def test_the_benchmark_gives_a_ratio_and_a_peak_for_each_run():
    benchmark = runpy.run_path(ROOT / "examples/benchmarks/comparison.py")
    assert benchmark["time_ratio"]("Dense net, noise", seeds=1, epochs=1) > 0
    peaks = benchmark["peaks"](seeds=1)
    assert len(peaks) == 10 and peaks == sorted(peaks) and peaks[0] > 100
