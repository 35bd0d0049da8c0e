import runpy

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


def test_the_score_counts_a_named_mistake_its_line_and_no_false_alarm(monkeypatch):
    script = ROOT / "examples/experiments/diagnosis/score.py"
    monkeypatch.syspath_prepend(script.parent)
    main = runpy.run_path(script)["main"]
    totals = main(["--only", "labels_one_and_two", "logistic_regression"])
    expected = {"named": 1, "false alarms": 0, "comments": 0, "lines": 1, "helping": 1}
    assert totals == expected


def test_the_benchmark_measures_the_language_model():
    measure = runpy.run_path(ROOT / "examples/benchmarks/diagnosis.py")["measure"]
    name, time, memory = measure("Language model", False).strip("| ").split(" | ")
    assert name == "Language model, new" and time.endswith(" s")
    assert int(memory.removesuffix(" MB").replace(",", "")) > 100
