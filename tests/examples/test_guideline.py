import dataclasses
import runpy

import numpy as np
import pytest
from sklearn.datasets import load_digits

from tests.support import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, capsys):
    """Runs one row on digits. Gives accuracy, loss and calibration error, twice."""

    def run(problem, rows, noise=0, epochs=None):
        x, y = load_digits(return_X_y=True)
        x = np.clip(15 * x + np.random.default_rng(0).normal(0, noise, x.shape), 0, 255)
        parts = {"x_train": x[rows], "y_train": y[rows]}
        np.savez(tmp_path / "data", **parts, x_test=x[1400:], y_test=y[1400:])
        example = runpy.run_path(ROOT / "examples/guideline.py")
        if epochs:
            row = example["ROWS"][problem]
            example["ROWS"][problem] = dataclasses.replace(row, epochs=epochs)
        example["main"](["--data", str(tmp_path / "data.npz"), "--problems", problem])
        line = capsys.readouterr().out.splitlines()[-1]
        assert problem in line and "Not found" not in line
        cells = line.strip("| ").replace("%", "").split(" | ")[1:]
        return [[float(figure) for figure in cell.split(",")] for cell in cells]

    return run


@pytest.mark.parametrize("problem", ["vanishing_signal", "slow_learning"])
@pytest.mark.long
def test_a_net_that_is_stuck_near_chance_comes_to_read_most_digits(run, problem):
    before, after = run(problem, np.arange(7000) % 1400)
    assert before[0] < 35 and after[0] > 70


@pytest.mark.parametrize("problem", ["overfitting", "overconfident"])
@pytest.mark.long
def test_a_net_that_learns_noise_by_heart_gets_a_lower_test_loss(run, problem):
    before, after = run(problem, np.arange(700), noise=120, epochs=25)
    assert after[1] < 0.95 * before[1] and after[0] > before[0] - 5


def test_the_line_for_too_little_data_takes_effect_and_does_no_harm(run):
    before, after = run("too_little_data", np.arange(700), noise=120, epochs=25)
    assert after != before and after[0] > before[0] - 5
