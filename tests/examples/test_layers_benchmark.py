import pytest

from tests.support import python


@pytest.mark.slow
def test_it_reports_the_ratio_of_the_times_that_it_measured():
    output = python("examples/benchmarks/layers.py", "--only", "DropC", "--rounds", 1)
    rows = [line.strip("| ").split(" | ") for line in output.splitlines()]
    rows = [row for row in rows if "Drop" in row[0]]
    assert len(rows) == 1
    for _, ours, stock, ratio in rows:
        assert float(ratio) == pytest.approx(float(ours) / float(stock), rel=0.1)
