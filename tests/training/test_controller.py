import itertools

import keras
import numpy as np
import pytest
from scipy import stats

from keras_hidden.training._shared._controller import Controller

ALL = np.array(list(itertools.product(range(3), range(2), range(3), range(2))))


@pytest.fixture
def controller():
    controller = Controller((3, 2), 2, seed=0)
    controller.set_weights([5 * weight for weight in controller.get_weights()])
    return controller


def test_samples_follow_the_stated_probabilities(controller):
    chances = np.exp(np.asarray(controller.log_probabilities(ALL), "float64"))
    assert chances.sum() == pytest.approx(1, abs=1e-5)
    choices = np.asarray(controller.sample(np.random.default_rng(0).random((20000, 4))))
    counts = (choices[:, None] == ALL).all(2).sum(0)
    assert stats.chisquare(counts, 20000 * chances / chances.sum()).pvalue > 0.01


@pytest.mark.parametrize("advantage", [1.0, -1.0])
def test_ppo_moves_a_sequence_with_its_advantage_until_the_ratio_is_clipped(
    controller, advantage
):
    before, optimizer = (
        controller.log_probabilities(ALL[:1]),
        keras.optimizers.SGD(1e-3),
    )
    for _ in range(30):
        controller.improve(optimizer, ALL[:1], np.array([advantage]), before)
    ratio = np.exp(controller.log_probabilities(ALL[:1]) - before)[0]
    assert 0.2 <= advantage * (ratio - 1) < 0.25


def test_reinforce_has_the_gradient_of_the_formula():
    controller = Controller([4], 2, recurrent=False)
    (gradient,) = controller.gradients(np.array([[0, 3]]), np.array([[2.0, -1.0]]))
    expected = 2 * (np.eye(4)[0] - 0.25) - (np.eye(4)[3] - 0.25)
    np.testing.assert_allclose(gradient, -expected, atol=1e-5)
